"""What is stored for a stream.

A stream is its options, its offset, its last raw steps and what its last append left. Activations
are not stored: whichever process has the stream next rebuilds them from those steps.
"""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tcn_model.arrays import Steps
from tcn_model.engine.engine import Engine
from tcn_model.engine.history import History
from tcn_model.streams.detector import Detector
from tcn_model.streams.events import Event, EventOptions, OpenEvents
from tcn_service.limits import MOST_RECENT_EVENTS
from tcn_service.replies import Reply

StreamKey = tuple[str, str]  # the model's name, and the stream's id after any owner

EVENT_BYTES = 100  # what an event counts for in a stream's size


@dataclass(frozen=True, slots=True)
class Options:
    """As the client stated them, so that they mean the same on another version of the model."""

    hop: int = 1
    events: EventOptions | bool | None = None
    min_confidence: float | None = None
    sample_rate: float | None = None


class RecentEvents(NamedTuple):
    """Every event that became known after the offset `since`."""

    since: int
    events: tuple[Event, ...] = ()

    def followed_by(self, news: Sequence[Event]) -> "RecentEvents":
        events = *self.events, *news
        if len(events) <= MOST_RECENT_EVENTS:
            return RecentEvents(self.since, events)
        return RecentEvents(events[-MOST_RECENT_EVENTS - 1].offset, events[-MOST_RECENT_EVENTS:])


@dataclass(frozen=True)
class Hole:
    """Steps that a device lost."""

    start: int
    end: int
    taken_as: Literal["gaps", "restart"]


@dataclass(slots=True)
class LastAppend:
    """Enough to recognise a repeat and word its reply again, and all else that appends change."""

    digest: bytes = b""
    answer: bytes = b""  # float32 [classes]; empty between hops
    trace: bytes = b""  # float32 [points, classes]
    watch: bytes = b""  # the input checks' state
    earlier_answer: bytes = b""  # without `answer`: the last one that was worked out
    recent: RecentEvents | None = None  # None if events are off
    open_events: OpenEvents = ()
    events: Sequence[Event] = ()
    hole: Hole | None = None
    reply: Reply | None = None  # after a move: as the earlier version worded it
    unreserved: int = 0  # the bytes of a trace, and of more events than the stream has room for


class Cache:
    """A claim on a stream's activations in an engine, which drops them when the claim goes."""

    __slots__ = ("engine", "key")

    def __init__(self, engine: Engine) -> None:
        self.engine = weakref.ref(engine)  # idle streams must not keep an old model loaded
        self.key = object()

    def __del__(self) -> None:
        if engine := self.engine():
            engine.forget(self.key)


@dataclass(slots=True)
class StreamState:
    epoch: str  # drawn at each open, since an id can be closed and opened again
    version: str
    options: Options
    offset: int
    history: History
    reserved: int  # bytes for a full window and a reply, so that a plain append always fits
    last: LastAppend = field(default_factory=LastAppend)
    origin: int = 0  # the offset from which its history runs unbroken
    moves: int = 0  # to other versions; a move alone changes a stream and not its offset
    expires_at: float = 0  # seconds since 1970; the store sets it
    # These two are never stored, so a state read from elsewhere has neither.
    cache: Cache | None = None
    detector: Detector | None = None

    @property
    def start(self) -> int:
        start = self.offset - self.history.window
        return start if start > self.origin else self.origin

    @property
    def size(self) -> int:
        return self.reserved + self.last.unreserved

    def take_cache(self, engine: Engine) -> Cache:
        """Only a commit that is applied gives it back, so any failure drops it."""
        cache, self.cache = self.cache, None
        return cache if cache and cache.engine() is engine else Cache(engine)


def origin_of(history: History, offset: int) -> int:
    """For a history that ends at `offset`. Once it is full, what came before it doesn't matter."""
    return offset - len(history) if len(history) < history.window else 0


@dataclass(slots=True)
class Commit:
    """Steps to append, if the stream is still as `state` says."""

    key: StreamKey
    state: StreamState
    steps: Steps
    last: LastAppend
    cache: Cache | None = None

    @property
    def growth(self) -> int:
        return self.last.unreserved - self.state.last.unreserved

    def apply(self) -> None:
        state = self.state
        state.history.extend(self.steps)
        state.offset += len(self.steps)
        state.last, state.cache = self.last, self.cache
