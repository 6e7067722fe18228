"""Opens a stream, resumes one, or takes one to another version of its model."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tcn_model import InputError, Model
from tcn_model.arrays import Steps
from tcn_model.streams.events import OpenEvent
from tcn_model.streams.options import StreamOptions
from tcn_service.limits import MOST_RECENT_EVENTS
from tcn_service.problems import Conflict, Problem
from tcn_service.streams.replies import last_reply
from tcn_service.streams.state import EVENT_BYTES, Notes, RecentEvents, Saved, Stream


@dataclass(frozen=True)
class Opening:
    """What a client states about a stream. None is what it leaves to us."""

    options: StreamOptions = StreamOptions()  # noqa: RUF009 (it is frozen)
    version: str | None = None
    start: int | None = None
    offset: int | None = None
    history: Steps | None = None
    open_events: Sequence[OpenEvent] | None = None

    def begin(self, key: str, model: Model, max_window: int) -> Saved:
        table, options, offset = model.table, self.options, self.offset or 0
        window = table.choose_window(options.window)
        if window > max(max_window, model.spec.window):
            raise Problem(f"window: expected at most {max_window} steps, got {window}")
        history = self._checked_history(model, offset, window)
        standing = table.begin(options, history, offset, self.start or 0)
        step_bytes = 4 * len(model.spec.channels) if model.spec.channels else 8
        reserved = window * step_bytes + 4 * len(model.classes) + table.checks.blank.nbytes
        stream = Stream(key, secrets.token_hex(12), model.version, options, reserved)
        if detector := table.detector(options.events, options.hop or 1):
            stream.recent = RecentEvents(offset)
            stream.reserved += EVENT_BYTES * (2 * MOST_RECENT_EVENTS + len(detector.rules))
            standing.open_events = detector.restore(self.open_events or (), offset)
        elif self.open_events:
            raise Problem("open_events: expected none, since events are off; add `events`")
        return Saved(stream, standing)

    def require_agreement(self, stream: str, model: Model, live: Saved) -> None:
        stated, held, standing = self.options, live.stream.options, live.standing
        window, detector = standing.window, model.table.detector
        framing, start = model.spec.framing, self.start
        if start is not None:
            start += framing.start(standing.offset - start, window)
        facts: list[tuple[str, Any, Any]] = [
            ("window", stated.window, window),
            ("hop", stated.hop, held.hop or 1),
            ("min_confidence", stated.min_confidence, held.min_confidence),
            ("sample_rate", stated.sample_rate, held.sample_rate),
            ("version", self.version, live.stream.version),
            ("offset", self.offset, standing.offset),
            ("start", start, standing.start),
        ]
        differences = [
            f"{name} {'unset' if true is None else true}, not {said}"
            for name, said, true in facts
            if said not in (None, true)
        ]
        rules = [
            one and one.rules
            for one in map(detector, (stated.events, held.events), (1, 1), strict=True)
        ]
        if stated.events is not None and rules[0] != rules[1]:
            differences.append("other rules for events")
        if self.open_events is not None and set(self.open_events) != set(standing.open_events):
            differences.append("other open_events")
        if self.history is not None:
            assert standing.steps is not None
            both = self.history, standing.steps
            if start is not None:
                both = self.history[start - (self.start or 0) :], standing.history
            if model.spec.vocabulary:  # a saved history doesn't tell unknown tokens apart
                both = both[0].clip(0), both[1].clip(0)
            if not np.array_equal(*both, equal_nan=True):
                differences.append("another history")
        if differences:
            raise Conflict(
                f"stream {stream!r} is already open with {differences[0]}; close it first",
                expected_offset=standing.offset,
            )

    def _checked_history(self, model: Model, offset: int, window: int) -> Steps:
        steps = model.reader.no_steps if self.history is None else self.history
        if self.start is None:
            count, reason = min(offset, window), f"window {window}"
        elif self.start <= offset:
            count, reason = offset - self.start, f"start {self.start}"
        else:
            raise Problem(f"start: expected at most the offset, {offset}, got {self.start}")
        if len(steps) != count:
            raise Problem(
                f"history: expected the last {count} steps, for offset {offset} and {reason}, "
                f"got {len(steps)}"
            )
        return steps


def moved(id_: str, stream: Stream, model: Model, max_window: int) -> Saved:
    """Resume a stream on another version, keeping its sockets, its events and its last reply."""
    old, was = stream.home.table, stream.saved()
    try:
        fresh = _opening_on(model, was).begin(stream.key, model, max_window)
    except InputError as error:
        raise Conflict(f"stream {id_!r} can't move to version {model.version}: {error}") from None
    notes = Notes(stream.last_digest())
    if notes.digest:
        notes = replace(notes, reply=last_reply(id_, old, was), unreserved=stream.notes.unreserved)
    new, standing = fresh
    new.epoch, new.moves, new.notes = stream.epoch, stream.moves + 1, notes
    new.recent = new.recent and (stream.recent or new.recent)
    standing.expires_at = was.standing.expires_at
    if old.spec.classes == model.classes:
        standing.answer = was.standing.answer
    return fresh


def _opening_on(model: Model, was: Saved) -> Opening:
    old, new, options, standing = (
        was.stream.home.table,
        model.table,
        was.stream.options,
        was.standing,
    )
    if old.spec.channels != new.spec.channels:
        raise InputError("that version takes other channels, or takes them in another order")
    if new.spec.readout != "pooled":
        options = options.model_copy(update={"window": None})
    steps = standing.history
    steps = steps[new.spec.framing.start(len(steps), new.choose_window(options.window)) :]
    if len(steps):
        steps = new.reader.read_from(old.reader, steps, "history")

    detector = new.detector(options.events, options.hop or 1)
    raised = detector.rules if detector else {}
    for event in standing.open_events:
        if event.confirmed and event.label not in raised:
            raise InputError(
                f"an event of {event.label!r} is under way, which that version could never end; "
                "try again once it has ended"
            )
    under_way = [event for event in standing.open_events if event.label in raised]
    return Opening(options, None, standing.offset - len(steps), standing.offset, steps, under_way)
