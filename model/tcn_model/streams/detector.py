"""Turns probabilities into events that start and end: the one detector for streams and batches.

An event begins where its class reaches `on`, and is confirmed once the class has stayed at or above
`off` for `min_steps`. It then lasts until the class has been below `off` for over `hold_steps`.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from tcn_model.arrays import Floats
from tcn_model.errors import InputError
from tcn_model.spec import EventRule, ModelSpec
from tcn_model.streams.events import (
    Event,
    EventOptions,
    OpenEvent,
    OpenEvents,
    choose_rules,
    listed,
)

Update = tuple[OpenEvents, Sequence[Event]]

_ALL_ROWS = np.array([0])  # for reduceat, which is quicker than min and max on a small chunk


class Detector:
    """Holds rules and no state, so any number of streams and threads may share one."""

    def __init__(self, classes: Sequence[str], rules: Mapping[str, EventRule], hop: int = 1):
        self.rules = {label: rules[label] for label in classes if label in rules}
        self.hop = hop
        self._watched = [
            (column, label, rules[label].on, rules[label].off)
            for column, label in enumerate(classes)
            if label in rules
        ]

    def points(self, offset: int, end: int) -> range:
        """The offsets whose probabilities it needs, as a stream goes from `offset` to `end`."""
        return range(offset - offset % self.hop + self.hop, end + 1, self.hop)

    def step(
        self, state: OpenEvents, points: range, probabilities: Floats, most: int | None = None
    ) -> Update:
        """Take in [points, classes]. More than `most` events are an InputError."""
        if not points:
            return state, ()
        if len(points) == 1:
            lows = highs = probabilities[0].tolist()
        else:
            [lows] = np.minimum.reduceat(probabilities, _ALL_ROWS).tolist()
            [highs] = np.maximum.reduceat(probabilities, _ALL_ROWS).tolist()
        # Only a class in which something changes is scanned; its extremes tell which.
        still_open: list[OpenEvent] = []
        events: list[Event] = []
        taken = 0
        for column, label, on, off in self._watched:
            if taken < len(state) and state[taken].label == label:
                current = state[taken]
                taken += 1
                if lows[column] >= off and current.confirmed and current.below_since is None:
                    if highs[column] > current.peak:
                        current = OpenEvent(label, current.start, highs[column], True)
                    still_open.append(current)
                    continue
                scan = _Scan(label, self.rules[label], points, probabilities[:, column], current)
            elif highs[column] >= on:
                scan = _Scan(label, self.rules[label], points, probabilities[:, column], None)
            else:
                continue
            for event in scan.events():
                if len(events) == most:
                    raise InputError(
                        f"events: expected at most {most:,} at once, got more; "
                        "send fewer steps, raise `min_steps` or `hold_steps`, or turn `events` off"
                    )
                events.append(event)
            if scan.current:
                still_open.append(scan.current)
        if events:
            events.sort(key=attrgetter("offset", "type"))  # an end goes before the next start
        return tuple(still_open), events

    def events(self, probabilities: Floats, most: int | None = None) -> Sequence[Event]:
        """A whole sequence's events. One that is under way at its end has only its start."""
        return self.step((), self.points(0, len(probabilities) * self.hop), probabilities, most)[1]

    def restore(self, open_events: Iterable[OpenEvent], offset: int) -> OpenEvents:
        """The state that a client sent back, if a stream at this offset can be in it."""
        by_label: dict[str, OpenEvent] = {}
        for index, event in enumerate(open_events):
            if event.label not in self.rules or event.label in by_label:
                problem = f"each of {listed(self.rules)} at most once, got {event.label!r}"
            elif event.start >= offset:
                problem = f"a start before the offset, {offset}, got {event.start}"
            elif event.below_since is None or (
                event.confirmed and event.start < event.below_since < offset
            ):
                by_label[event.label] = event
                continue
            else:
                problem = "`below_since` only between a confirmed event's start and the offset"
            raise InputError(f"open_events[{index}]: expected {problem}")
        return tuple(by_label[label] for label in self.rules if label in by_label)


def choose_detector(
    spec: ModelSpec, asked: EventOptions | bool | None, hop: int = 1
) -> Detector | None:
    """The detector that a user asked for, or with None the model's default. None is "off".

    A per-step model's detector takes every step, and any other's each multiple of `hop`.
    """
    per_step = spec.readout == "per_step"
    if asked is False or (asked is None and not (per_step and spec.events)):
        return None
    rules = choose_rules(spec, asked if isinstance(asked, EventOptions) else EventOptions())
    return Detector(spec.classes, rules, 1 if per_step else hop)


class _Scan:
    """One class through one chunk. It searches for the next change, and visits no step between."""

    def __init__(
        self, label: str, rule: EventRule, points: range, values: Floats, current: OpenEvent | None
    ) -> None:
        self.current = current
        self._label, self._rule, self._points = label, rule, points
        self._values = values.astype(np.float64)  # as a client would compare a reply's numbers
        self._on = (self._values >= rule.on).tobytes()
        self._held = (self._values >= rule.off).tobytes()
        self._at = 0

    def events(self) -> Iterator[Event]:
        while self._at < len(self._points):
            if self.current is None:
                event = self._begin()
            elif not self.current.confirmed:
                event = self._confirm(self.current)
            elif self.current.below_since is None:
                self._follow(self.current)
                continue
            else:
                event = self._wait_out_dip(self.current, self.current.below_since)
            if event:
                yield event

    def _begin(self) -> Event | None:
        self._at = self._find(self._on, b"\1")
        if self._at == len(self._points):
            return None
        return self._confirm(OpenEvent(self._label, self._first_step(self._at), 0.0, False))

    def _confirm(self, event: OpenEvent) -> Event | None:
        due = bisect_left(self._points, event.start + self._rule.min_steps, self._at)
        if (dip := self._held.find(0, self._at, due + 1)) >= 0:
            # Skip all the runs that are as hopeless, but not the last, which may go on.
            self.current, self._at = None, dip
            long_run = self._run_of(b"\1", self._rule.min_steps)
            self._at = long_run if long_run < len(self._points) else self._held.rfind(0) + 1
            return None
        peak, confirmed = self._peak_up_to(due + 1, event), due < len(self._points)
        self.current = OpenEvent(self._label, event.start, peak, confirmed)
        if not confirmed:
            return None
        return Event("start", self._label, event.start, None, self._points[due], peak)

    def _follow(self, event: OpenEvent) -> None:
        """Go to the dip that ends the event, or else to the one that the chunk ends in."""
        dip = self._run_of(b"\0", self._rule.hold_steps + 1)
        if dip == len(self._points):
            dip = self._held.rfind(1) + 1
        since = self._first_step(dip) if dip < len(self._points) else None
        self.current = OpenEvent(
            self._label, event.start, self._peak_up_to(dip, event), True, since
        )

    def _wait_out_dip(self, event: OpenEvent, since: int) -> Event | None:
        due = bisect_right(self._points, since + self._rule.hold_steps, self._at)
        if (rise := self._held.find(1, self._at, due + 1)) >= 0:
            self.current, self._at = replace(event, below_since=None), rise
            return None
        self._at = due + 1
        if due == len(self._points):
            return None
        self.current = None
        return Event("end", self._label, event.start, since, self._points[due], event.peak)

    def _find(self, flags: bytes, wanted: bytes) -> int:
        found = flags.find(wanted, self._at)
        return found if found >= 0 else len(flags)

    def _run_of(self, flag: bytes, steps: int) -> int:
        """Where the class is next held, or not held, for this many steps on end."""
        length = -(-steps // self._points.step)
        return self._find(self._held, flag * min(length, len(self._held) + 1))

    def _peak_up_to(self, stop: int, event: OpenEvent) -> float:
        start, self._at = self._at, stop
        return float(self._values[start:stop].max(initial=event.peak))

    def _first_step(self, index: int) -> int:
        """A point stands for the steps since the one before it."""
        return self._points[index] - self._points.step
