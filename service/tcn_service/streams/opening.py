"""Opening and resuming a stream."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcn_model import Model
from tcn_model.arrays import Steps
from tcn_model.engine.history import History
from tcn_model.streams.events import EventOptions, OpenEvent
from tcn_service.limits import MOST_RECENT_EVENTS
from tcn_service.problems import Conflict, Problem
from tcn_service.streams.detectors import detector_for
from tcn_service.streams.state import (
    EVENT_BYTES,
    LastAppend,
    Options,
    RecentEvents,
    StreamState,
    origin_of,
)


@dataclass(frozen=True)
class Opening:
    """What a client states about a stream. None is what it leaves to us."""

    window: int | None = None
    hop: int | None = None
    events: EventOptions | bool | None = None
    min_confidence: float | None = None
    sample_rate: float | None = None
    version: str | None = None
    start: int | None = None
    offset: int | None = None
    history: Steps | None = None
    open_events: Sequence[OpenEvent] | None = None

    def new_state(self, model: Model, max_window: int) -> StreamState:
        window, offset = model.choose_window(self.window), self.offset or 0
        if window > max(max_window, model.spec.window):
            raise Problem(f"window: expected at most {max_window} steps, got {window}")
        steps = self._checked_history(model, offset, window)[-window:]
        history = History(window, steps)
        options = Options(self.hop or 1, self.events, self.min_confidence, self.sample_rate)
        [watch] = model.checks.advance([b""], [steps], [window])
        last = LastAppend(watch=watch)
        reserved = history.most_bytes + len(model.classes) * np.dtype(np.float32).itemsize
        reserved += model.checks.most_bytes
        if detector := detector_for(model, options):
            last.recent = RecentEvents(offset)
            last.open_events = detector.restore(self.open_events or (), offset)
            reserved += EVENT_BYTES * (2 * MOST_RECENT_EVENTS + len(detector.rules))
        elif self.open_events:
            raise Problem("open_events: expected none, since events are off; add `events`")
        epoch, origin = secrets.token_hex(12), origin_of(history, offset)
        return StreamState(
            epoch,
            model.version,
            options,
            offset,
            history,
            reserved,
            last,
            origin,
            detector=detector,
        )

    def require_agreement(self, stream: str, model: Model, live: StreamState) -> None:
        options, window = live.options, live.history.window
        start = None if self.start is None else max(self.start, live.offset - window)
        facts: list[tuple[str, Any, Any]] = [
            ("window", self.window, window),
            ("hop", self.hop, options.hop),
            ("min_confidence", self.min_confidence, options.min_confidence),
            ("sample_rate", self.sample_rate, options.sample_rate),
            ("version", self.version, live.version),
            ("offset", self.offset, live.offset),
            ("start", start, live.start),
        ]
        differences = [
            f"{name} {'unset' if held is None else held}, not {stated}"
            for name, stated, held in facts
            if stated not in (None, held)
        ]
        if self.events is not None and _rules(model, Options(events=self.events)) != (
            _rules(model, options) if live.last.recent else None
        ):
            differences.append("other rules for events")
        if self.open_events is not None and set(self.open_events) != set(live.last.open_events):
            differences.append("other open_events")
        if self.history is not None and not np.array_equal(
            self.history if start is None else self.history[-window:],
            live.history.steps(),
            equal_nan=True,
        ):
            differences.append("another history")
        if differences:
            raise Conflict(
                f"stream {stream!r} is already open with {differences[0]}; close it first",
                expected_offset=live.offset,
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


def _rules(model: Model, options: Options) -> object:
    detector = detector_for(model, options)
    return detector and detector.rules
