"""One append: what it must satisfy, what it asks of the model, and what it changes."""

from collections.abc import Sequence

import numpy as np

from tcn_model import InputError, Model
from tcn_model.arrays import Floats
from tcn_model.engine.stepper import Advance
from tcn_model.inputs import overflow_error, overflowed
from tcn_model.streams.detector import Detector
from tcn_model.streams.events import Event
from tcn_service.limits import (
    MOST_PROBABILITIES,
    MOST_RECENT_EVENTS,
    MOST_RECOMPUTED_STEPS,
    MOST_TRACE_POINTS,
)
from tcn_service.problems import Conflict, NotFound, Overloaded, Problem
from tcn_service.replies import Reply
from tcn_service.streams.chunks import Chunk
from tcn_service.streams.detectors import detector_for
from tcn_service.streams.holes import after_break, breaks_history, choose_hole, gaps
from tcn_service.streams.state import EVENT_BYTES, Commit, Hole, LastAppend, StreamKey, StreamState
from tcn_service.streams.wording import reply_to

_NO_OFFSETS = range(0)


class Append:
    """A chunk that has been checked against its stream's state."""

    __slots__ = (
        "_answered",
        "_cache",
        "_ended",
        "_hole",
        "_points",
        "_traced",
        "_wanted",
        "advance",
        "chunk",
        "key",
        "replaces",
        "state",
    )

    def __init__(
        self, key: StreamKey, chunk: Chunk, state: StreamState, hole: Hole | None = None
    ) -> None:
        model, steps, before = chunk.model, chunk.steps, state.offset
        self.replaces: StreamState | None = None  # the stream before a break in its history
        self._ended: Sequence[Event] = ()
        if hole and breaks_history(hole, state):
            self.replaces = state
            state, self._ended = after_break(model, state, hole)
        elif hole:
            steps = np.concatenate([gaps(model, hole.end - hole.start), steps])
        self.key, self.chunk, self.state, self._hole = key, chunk, state, hole

        start, origin, hop = state.offset, state.origin, state.options.hop
        end = start + len(steps)
        self._answered = end // hop > before // hop or not chunk.heeds_hop
        self._traced = self._points = _NO_OFFSETS
        wanted: Sequence[int] = (end,) if self._answered else ()
        if chunk.every:
            self._traced = chunk.traced(end)
            most = min(MOST_TRACE_POINTS, _most_answers(model, state, end))
            if len(self._traced) > most:
                raise Problem(
                    f"every: expected at most {most} trace points from one chunk, "
                    f"got {len(self._traced)}; raise `every`, or send shorter chunks"
                )
            wanted = _union(self._traced, wanted)
        if state.last.recent:
            self._points = self._detector().points(start, end)
            if len(self._points) > (most := _most_answers(model, state, end)):
                raise Problem(
                    f"events: expected a chunk that needs at most {most} answers, "
                    f"got one that needs {len(self._points)}; send shorter chunks"
                )
            wanted = _union(self._points, wanted)
        self._wanted = wanted
        if origin:  # to the model, a stream begins where its history does
            wanted = [offset - origin for offset in wanted]
        self._cache = state.take_cache(model.engine)
        self.advance = Advance(self._cache.key, start - origin, state.history, steps, wanted)

    def commit(self, values: Floats, watch: bytes) -> Commit | Problem:
        """`values` is the model's answer to `advance`, and `watch` is that of its input checks."""
        state, steps, hole = self.state, self.advance.steps, self._hole
        digest = self.chunk.digest(hole.end if hole else state.offset)
        last = LastAppend(digest, values[-1].tobytes() if self._answered else b"", b"", watch)
        last.hole = hole
        if not self._answered:
            last.earlier_answer = state.last.answer or state.last.earlier_answer
        if self._traced:
            last.trace = self._rows(values, self._traced).tobytes()
            last.unreserved = len(last.trace)
        if recent := state.last.recent:
            rows, most = self._rows(values, self._points), self.chunk.most_events
            try:
                update = self._detector().step(state.last.open_events, self._points, rows, most)
            except InputError as error:
                return Problem(str(error))
            last.open_events, last.recent = update[0], recent
            if events := (*self._ended, *update[1]):
                last.events, last.recent = events, recent.followed_by(events)
                last.unreserved += EVENT_BYTES * max(0, len(events) - MOST_RECENT_EVENTS)
        return Commit(self.key, state, steps, last, self._cache)

    def _detector(self) -> Detector:
        state = self.state
        state.detector = state.detector or detector_for(self.chunk.model, state.options)
        assert state.detector, "only a stream with events on has recent ones"
        return state.detector

    def _rows(self, values: Floats, offsets: range) -> Floats:
        if len(offsets) == len(values):
            return values
        return values[np.searchsorted(self._wanted, offsets)]


def admit(key: StreamKey, chunk: Chunk, state: StreamState | None) -> Append | Reply | Problem:
    """The append to make; or, for a repeat of the last one, its reply; or the reason to refuse."""
    if state is None or (chunk.epoch and chunk.epoch != state.epoch):
        return not_open(chunk.stream)
    if state.version != chunk.model.version:
        return Overloaded(
            f"stream {chunk.stream!r} came to be on version {state.version} while this chunk was "
            f"being read for {chunk.model.version}; send it again"
        )
    if chunk.offset is not None and chunk.offset != state.offset:
        if chunk.digest(chunk.offset) == state.last.digest:
            return reply_to(chunk, state)
        if chunk.offset < state.offset or not chunk.hole:
            return _misplaced(chunk.stream, chunk.offset, state.offset)
    try:
        hole = choose_hole(chunk, state) if chunk.hole else None
        return Append(key, chunk, state, hole)
    except Problem as problem:
        return problem.with_traceback(None)


def advance(model: Model, appends: Sequence[Append]) -> list[Commit | Problem]:
    """The scheduler's work on appends to one model. It changes no stream's state."""
    advances = [append.advance for append in appends]
    rows = sum([len(one.wanted) for one in advances])
    if rows * len(model.classes) > MOST_PROBABILITIES and (half := len(appends) // 2):
        return advance(model, appends[:half]) + advance(model, appends[half:])
    answers = model.engine.advance(advances)
    watches = model.checks.advance(
        [append.state.last.watch for append in appends],
        [one.steps for one in advances],
        [one.span for one in advances],
    )
    if not (bad := set(overflowed(answers))):
        return list(map(Append.commit, appends, answers, watches))
    return [
        Problem(str(overflow_error(append.chunk.place)))
        if at in bad
        else append.commit(answers[at], watches[at])
        for at, append in enumerate(appends)
    ]


def not_open(stream: str) -> NotFound:
    return NotFound(
        f"stream {stream!r:.140} is not open: it has expired, was closed or never began; "
        "open or resume it with PUT"
    )


def _misplaced(stream: str, offset: int, expected: int) -> Conflict:
    advice = "; if the steps between are lost, say so with `hole`" if offset > expected else ""
    return Conflict(
        f"offset: expected {expected}, where stream {stream!r} stands, got {offset}{advice}",
        expected_offset=expected,
    )


def _most_answers(model: Model, state: StreamState, end: int) -> int:
    """That one chunk may ask for."""
    most, window = MOST_PROBABILITIES // len(model.classes), state.history.window
    if model.spec.readout == "pooled" and end - state.origin > window:
        return max(1, min(most, MOST_RECOMPUTED_STEPS // window))
    return most


def _union(offsets: range, others: Sequence[int]) -> Sequence[int]:
    return offsets if all(map(offsets.__contains__, others)) else sorted({*offsets, *others})
