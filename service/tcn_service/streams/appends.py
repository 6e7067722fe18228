"""One append: what it must satisfy, what it asks of the model, and what it replies."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tcn_model import Model
from tcn_model.arrays import Floats, Steps
from tcn_model.runtime.stepper import Advance
from tcn_service.limits import MOST_PROBABILITIES, MOST_RECOMPUTED_STEPS, MOST_TRACE_POINTS
from tcn_service.problems import Conflict, NotFound, Overloaded, Problem
from tcn_service.replies import Reply, answer, answer_by_step
from tcn_service.streams.state import Commit, LastAppend, StreamKey, StreamState


@dataclass(slots=True)
class Chunk:
    stream: str
    model: Model  # the stream's own version, which read the steps
    steps: Steps
    offset: int | None = None
    every: int | None = None
    epoch: str | None = None  # a socket holds to the stream that it attached to
    place: str = "steps"
    heeds_hop: bool = True  # some protocols have no reply without an answer


@dataclass(slots=True)
class Unreadable:
    """A chunk that was refused before it reached its stream."""

    stream: str | None
    problem: Problem


class Append:
    """A chunk that has been checked against its stream's state."""

    __slots__ = ("_answered", "_cache", "_points", "advance", "chunk", "state")

    def __init__(self, chunk: Chunk, state: StreamState) -> None:
        start, end = state.offset, state.offset + len(chunk.steps)
        self.chunk = chunk
        self.state = state
        self._cache = state.take_cache(chunk.model.engine)
        self._answered = end // state.hop > start // state.hop or not chunk.heeds_hop
        self._points = 0
        wanted: Sequence[int] = (end,) if self._answered else ()
        if chunk.every:
            traced = _multiples(chunk.every, start, end)
            self._points = len(traced)
            wanted = traced if end in traced else [*traced, *wanted]
        self.advance = Advance(self._cache.key, start, state.history, chunk.steps, wanted)

    def commit(self, key: StreamKey, values: Floats) -> Commit:
        """`values` is the model's answer to `advance`."""
        chunk, state = self.chunk, self.state
        last = LastAppend(
            _digest(chunk, state.offset),
            values[-1].tobytes() if self._answered else b"",
            values[: self._points].tobytes() if self._points else b"",
        )
        return Commit(key, state, chunk.steps, last, self._cache)


def admit(chunk: Chunk, state: StreamState | None) -> Append | Reply | Problem:
    """The append to make; or, for a repeat of the last one, its reply; or the reason to refuse."""
    model = chunk.model
    if state is None or chunk.epoch not in (None, state.epoch):
        return not_open(chunk.stream)
    if state.version != model.version:
        return Overloaded(
            f"stream {chunk.stream!r} was opened on version {state.version} while this chunk was "
            f"being read for {model.version}; send it again"
        )
    if chunk.offset is not None and chunk.offset != state.offset:
        if _digest(chunk, chunk.offset) == state.last.digest:
            return reply_to(chunk, state)
        return Conflict(
            f"offset: expected {state.offset}, where stream {chunk.stream!r} stands, "
            f"got {chunk.offset}",
            expected_offset=state.offset,
        )
    if chunk.every:
        end, window = state.offset + len(chunk.steps), state.history.window
        points = end // chunk.every - state.offset // chunk.every
        most = min(MOST_TRACE_POINTS, MOST_PROBABILITIES // len(model.classes))
        if model.spec.readout == "pooled" and end > window:
            most = max(1, min(most, MOST_RECOMPUTED_STEPS // window))
        if points > most:
            return Problem(
                f"every: expected at most {most} trace points from one chunk, got {points}; "
                "raise `every`, or send shorter chunks"
            )
    return Append(chunk, state)


def reply_to(chunk: Chunk, state: StreamState) -> Reply:
    """The reply to the chunk that was the stream's last."""
    reply = position(chunk.stream, state)
    if state.last.answer:
        reply |= answer(chunk.model, np.frombuffer(state.last.answer, np.float32))
    if chunk.every:
        offsets = _multiples(chunk.every, state.offset - len(chunk.steps), state.offset)
        trace = answer_by_step(chunk.model, np.frombuffer(state.last.trace, np.float32))
        reply["trace"] = {"offsets": list(offsets), **trace}
    return reply


def position(stream: str, state: StreamState) -> Reply:
    start = max(0, state.offset - state.history.window)
    return {"stream": stream, "version": state.version, "start": start, "offset": state.offset}


def not_open(stream: str) -> NotFound:
    return NotFound(
        f"stream {stream!r:.140} is not open: it has expired, was closed or never began; "
        "open or resume it with PUT"
    )


def _multiples(every: int, start: int, end: int) -> range:
    return range(start - start % every + every, end + 1, every)


def _digest(chunk: Chunk, offset: int) -> bytes:
    content = b"%d %d %d " % (offset, chunk.every or 0, chunk.heeds_hop) + chunk.steps.tobytes()
    return hashlib.sha256(content).digest()
