"""What is stored for a stream.

A stream is its options, its offset, its last raw steps and its last append. Activations are not
stored: whichever process has the stream next rebuilds them from those steps.
"""

import weakref
from dataclasses import dataclass, field

from tcn_model.arrays import Steps
from tcn_model.runtime.engine import Engine
from tcn_model.runtime.history import History

StreamKey = tuple[str, str]  # the model's name, and the stream's id after any owner


@dataclass(slots=True)
class LastAppend:
    """Enough to recognise a repeat, and to word its reply again."""

    digest: bytes = b""
    answer: bytes = b""  # float32 [classes]; empty between hops
    trace: bytes = b""  # float32 [points, classes]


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
    hop: int
    offset: int
    history: History
    reserved: int  # bytes for a full window and an answer, so that a plain append always fits
    last: LastAppend = field(default_factory=LastAppend)
    expires_at: float = 0  # seconds since 1970; the store sets it
    cache: Cache | None = None  # never stored, so a state read from elsewhere has none

    @property
    def size(self) -> int:
        return self.reserved + len(self.last.trace)

    def take_cache(self, engine: Engine) -> Cache:
        """Only a commit that is applied gives it back, so any failure drops it."""
        cache, self.cache = self.cache, None
        return cache if cache and cache.engine() is engine else Cache(engine)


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
        return len(self.last.trace) - len(self.state.last.trace)

    def apply(self) -> None:
        state = self.state
        state.history.extend(self.steps)
        state.offset += len(self.steps)
        state.last, state.cache = self.last, self.cache
