"""What a client knows of one stream: enough to put it back on a server that has lost it."""

from collections import deque
from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import orjson

from tcn_model.arrays import Array
from tcn_model.data.names import are_unnamed
from tcn_model.errors import InputError
from tcn_model.streams.options import StreamKeywords
from tcn_service.api.wire.schemas import ModelInfo
from tcn_service.client.encoding import (
    as_json,
    channel_order,
    is_float_array,
    is_frame,
    read_frame,
)

Reply = dict[str, Any]


class StreamOptions(StreamKeywords, total=False):
    """The options of the route that opens a stream, under the same names."""

    window: int | None


class Chunk(NamedTuple):
    """Steps that are ready to send: a copy of the caller's, in the order of their version."""

    steps: Array | list[Any]
    offset: int
    lost: int
    doubts: frozenset[int]  # the record's, before this chunk


class StreamRecord:
    """Holds what the server has acknowledged, and what it may have stored without saying so.

    It makes no requests. `columns` names the values in each step that the caller gives; they keep
    that order even if the stream comes to be on a version that has another.
    """

    def __init__(self, status: Reply, columns: Sequence[str] | None) -> None:
        self.take_options(status)
        self.offset: int = status["offset"]
        self.doubts: frozenset[int] = frozenset()  # the ends of chunks that got no answer
        self._open_events: list[Reply] = status.get("open_events", [])
        self._history = deque(status.get("history", ()))  # as the version takes them
        self.channels: Sequence[str] | None = status.get("channels")  # the version's
        self.columns = tuple(self.channels or ())
        self._names: Sequence[str] = self.columns  # what the caller calls each of `channels`
        self._order = list(range(len(self.columns)))  # and where each is among `columns`
        self.take_columns(columns)

    def take_columns(self, columns: Sequence[str] | None) -> None:
        if columns and self.channels:
            self._order = channel_order(columns, self._names, "channels")
            self.columns, given = tuple(columns), [columns[at] for at in self._order]
            self._rename(given if are_unnamed(self._names) else self._names)

    def take_options(self, status: Reply) -> None:
        self.version: str = status["version"]
        self._options = StreamOptions(
            window=None if status.get("is_default_window") else status["window"],
            hop=status["hop"],
            events=status.get("event_options"),
            min_confidence=status.get("min_confidence"),
            sample_rate=status.get("sample_rate"),
        )

    def begin(self, steps: Any, lost: int) -> Chunk:
        """Make a chunk of the caller's steps. It is in doubt until `accept` or `withdraw`."""
        if lost < 0:
            raise InputError(f"lost: expected a count of steps, got {lost}")
        chunk = Chunk(self._as_sent(steps), self.offset + lost, lost, self.doubts)
        self.doubts |= {chunk.offset + len(chunk.steps)}
        return chunk

    def accept(self, chunk: Chunk, reply: Reply) -> None:
        kept = reply["offset"] - reply["start"]  # the window, or less since a restart
        steps = chunk.steps[-kept:]
        steps = steps if isinstance(steps, list) else steps.tolist()
        if chunk.lost:
            gap = [None] * len(steps[0]) if isinstance(steps[0], list | dict) else None
            self._history.extend(repeat(gap, min(chunk.lost, kept)))
        self._history.extend(steps)
        while len(self._history) > kept:
            self._history.popleft()
        self.offset, self._open_events = reply["offset"], reply.get("open_events", [])
        self.doubts = frozenset()

    def withdraw(self, chunk: Chunk) -> None:
        """Forget a chunk that the server has certainly not stored."""
        self.doubts = chunk.doubts

    def move_to(self, model: ModelInfo) -> None:
        """Go on with another version, whose channels are found by name."""
        if (channels := model.channels) and self.channels:
            place = f"the stream can't go on with version {model.version}"
            order = channel_order(self._names, channels, place)
            rows = (_as_row(step, self.channels) for step in self._history)
            self._history = deque([row[at] for at in order] for row in rows)
            self._order = [self._order[at] for at in order]
            self._rename([self._names[at] for at in order] if are_unnamed(channels) else channels)
        self.version, self.channels = model.version, channels
        if model.readout != "pooled":
            self._options["window"] = None
        self._open_events = [one for one in self._open_events if one["label"] in model.classes]

    def opening(self) -> Reply:
        """Give the body that opens this stream again, just as it was acknowledged."""
        return {
            **self._options,
            "version": self.version,
            "start": self.offset - len(self._history),
            "offset": self.offset,
            "history": list(self._history),
            "open_events": self._open_events or None,
        }

    def _as_sent(self, steps: Any) -> Array | list[Any]:
        if is_float_array(steps) and steps.shape[1:] == (len(self.columns),):
            return steps.take(self._order, axis=1)  # type: ignore[no-any-return]
        if is_frame(steps):
            values, names = read_frame(steps, self.channels and self._names, "steps")
            self._rename(names)
            return values
        plain = orjson.loads(as_json({"steps": steps})).get("steps")
        if not isinstance(plain, list):
            raise InputError(f"steps: expected a list of steps, got {steps!r:.60}")
        if self._order == list(range(len(self.columns))):
            return plain
        return [self._arranged(step, f"steps[{at}]") for at, step in enumerate(plain)]

    def _arranged(self, step: Any, place: str) -> Any:
        if isinstance(step, dict):  # which the server reads by name
            return step
        if not isinstance(step, list) or len(step) != len(self.columns):
            raise InputError(
                f"{place}: expected {len(self.columns)} channel values, got {step!r:.60}"
            )
        return [step[at] for at in self._order]

    def _rename(self, names: Sequence[str]) -> None:
        self._names, renamed = names, dict(zip(self._order, names, strict=True))
        self.columns = tuple(renamed.get(at, name) for at, name in enumerate(self.columns))


def _as_row(step: Any, channels: Sequence[str]) -> list[Any]:
    if isinstance(step, dict):
        return [step[name] for name in channels]
    return step if isinstance(step, list) else [step]
