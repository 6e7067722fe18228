"""One append: what it must satisfy, what it asks of the model, and what it replies."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from tcn_model import Model
from tcn_model.arrays import Floats, Steps
from tcn_model.runtime.stepper import Advance
from tcn_service.limits import MOST_PROBABILITIES, MOST_RECOMPUTED_STEPS, MOST_TRACE_POINTS
from tcn_service.problems import Conflict, NotFound, Problem
from tcn_service.replies import Reply, answer, answer_by_step
from tcn_service.streams.store import Commit, StreamState


@dataclass(slots=True)
class Chunk:
    stream: str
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

    __slots__ = ("_answered", "_digest", "_state", "_traced", "advance", "chunk")

    def __init__(self, chunk: Chunk, state: StreamState) -> None:
        start, end = state.offset, state.offset + len(chunk.steps)
        self.chunk = chunk
        self._state = state
        self._digest = _digest(chunk, start)
        self._answered = end // state.hop > start // state.hop or not chunk.heeds_hop
        self._traced: Sequence[int] = ()
        wanted: Sequence[int] = (end,) if self._answered else ()
        if chunk.every:
            self._traced = range(start - start % chunk.every + chunk.every, end + 1, chunk.every)
            wanted = self._traced if end in self._traced else [*self._traced, *wanted]
        self.advance = Advance(state.epoch, start, state.history, chunk.steps, wanted)

    def commit(self, name: str, model: Model, values: Floats) -> Commit:
        """`values` is the model's answer to `advance`."""
        chunk, state, start = self.chunk, self._state, self.advance.offset
        reply = position(chunk.stream, state, start + len(chunk.steps))
        if self._answered:
            reply |= answer(model, values[-1])
        if chunk.every:
            trace = answer_by_step(model, values[: len(self._traced)])
            reply["trace"] = {"offsets": list(self._traced), **trace}
        return Commit((name, chunk.stream), state.epoch, start, chunk.steps, self._digest, reply)


def admit(model: Model, chunk: Chunk, state: StreamState | None) -> Append | Reply | Problem:
    """The append to make; or, for a repeat of the last one, its reply; or the reason to refuse."""
    if state is None or chunk.epoch not in (None, state.epoch):
        return not_open(chunk.stream)
    if chunk.offset is not None and chunk.offset != state.offset:
        if state.last_reply and _digest(chunk, chunk.offset) == state.last_digest:
            return state.last_reply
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


def position(stream: str, state: StreamState, offset: int) -> Reply:
    start = max(0, offset - state.history.window)
    return {"stream": stream, "version": state.version, "start": start, "offset": offset}


def not_open(stream: str) -> NotFound:
    return NotFound(
        f"stream {stream!r:.140} is not open: it has expired, was closed or never began; "
        "open or resume it with PUT"
    )


def _digest(chunk: Chunk, offset: int) -> bytes:
    content = b"%d %d %d " % (offset, chunk.every or 0, chunk.heeds_hop) + chunk.steps.tobytes()
    return hashlib.sha256(content).digest()
