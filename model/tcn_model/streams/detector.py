"""Turns probabilities into events that start and end: the one detector for streams and batches.

An event begins where its class reaches `on`, and is confirmed once the class has stayed at or above
`off` for `min_steps`. It then lasts until the class has been below `off` for over `hold_steps`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import numpy as np

from tcn_model.arrays import Array, Floats, Indices, Records
from tcn_model.compiled import compiled_with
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
Finding = tuple[int, int, int, int, int, float]  # offset, type, class, start, end and peak

# One class's rule, and how far its event has come.
TRACKER = np.dtype(
    [
        ("column", "i8"),
        ("on", "f8"),
        ("off", "f8"),
        ("min_steps", "i8"),
        ("hold_steps", "i8"),
        ("phase", "i8"),
        ("start", "i8"),
        ("below_since", "i8"),  # the first step of the dip that it is in, or 0
        ("peak", "f8"),
    ]
)
NO_TRACKERS = np.zeros(0, TRACKER)
IDLE, _TOO_SHORT, _CONFIRMED = range(3)
_TYPES: tuple[Literal["end"], Literal["start"]] = "end", "start"  # in the order that they are told
_END, _START = range(2)
UNLIMITED = 2**62


@compiled_with(allocates=True, releases_gil=True)
def scan(
    trackers: Records, offsets: Indices, probabilities: Floats, hop: int, most: int
) -> list[Finding]:
    """Move trackers through the answers at multiples of `hop`. It stops once past `most` events.

    An answer stands for the steps since the one before it.
    """
    found = []
    for tracker in trackers:
        column = tracker.column
        for at, offset in enumerate(offsets):
            value = np.float64(probabilities[at, column])
            if (tracker.phase == IDLE and value < tracker.on) or offset % hop:
                continue
            if tracker.phase == IDLE:
                tracker.phase, tracker.start, tracker.peak = _TOO_SHORT, offset - hop, value
            if value >= tracker.off:
                tracker.peak, tracker.below_since = max(tracker.peak, value), 0
                if tracker.phase == _TOO_SHORT and offset - tracker.start >= tracker.min_steps:
                    tracker.phase = _CONFIRMED
                    found.append((offset, _START, column, tracker.start, 0, tracker.peak))
            elif tracker.phase == _TOO_SHORT:
                tracker.phase = IDLE
            else:
                since = tracker.below_since = tracker.below_since or offset - hop
                if offset - since > tracker.hold_steps:
                    tracker.phase, tracker.below_since = IDLE, 0
                    found.append((offset, _END, column, tracker.start, since, tracker.peak))
            if len(found) > most:
                return found
    return found


def as_events(classes: Sequence[str], findings: Iterable[Finding], delay: int) -> list[Event]:
    """Word findings in the steps that they are about. Each became known `delay` steps later."""
    return [
        Event(_TYPES[kind], classes[column], start, end or None, offset + delay, peak)
        for offset, kind, column, start, end, peak in sorted(findings)
    ]


def open_events(classes: Sequence[str], trackers: Records) -> OpenEvents:
    return tuple(
        [
            OpenEvent(classes[column], start, peak, phase == _CONFIRMED, below_since or None)
            for column, _, _, _, _, phase, start, below_since, peak in trackers.tolist()
            if phase != IDLE
        ]
    )


def too_many_events(most: int) -> InputError:
    return InputError(
        f"events: expected at most {most:,} at once, got more; "
        "send fewer steps, raise `min_steps` or `hold_steps`, or turn `events` off"
    )


class Detector:
    """Holds rules and no state, so any number of streams and threads may share one."""

    def __init__(
        self, classes: Sequence[str], rules: Mapping[str, EventRule], hop: int = 1, delay: int = 0
    ) -> None:
        self.rules = {label: rules[label] for label in classes if label in rules}
        self.hop, self.delay = hop, delay
        self._classes = classes
        self._columns = [column for column, label in enumerate(classes) if label in rules]

    def trackers(self, state: OpenEvents = ()) -> Array:
        """A tracker for each class that raises events, with these under way."""
        under_way = {
            one.label: (_TOO_SHORT + one.confirmed, one.start, one.below_since or 0, one.peak)
            for one in state
        }
        idle = IDLE, 0, 0, 0.0
        rows = [
            (column, rule.on, rule.off, rule.min_steps, rule.hold_steps, *under_way.get(name, idle))
            for column, (name, rule) in zip(self._columns, self.rules.items(), strict=True)
        ]
        return np.array(rows, TRACKER)

    def points(self, offset: int, end: int) -> range:
        """The offsets whose probabilities it needs, as a stream goes from `offset` to `end`."""
        return range(offset - offset % self.hop + self.hop, end + 1, self.hop)

    def step(
        self, state: OpenEvents, points: range, probabilities: Floats, most: int | None = None
    ) -> Update:
        """Take in [points, classes]. More than `most` events are an InputError."""
        trackers, offsets = self.trackers(state), np.arange(points.start, points.stop, points.step)
        most = UNLIMITED if most is None else most
        found = scan(
            trackers, offsets, np.require(probabilities, np.float32, ["C", "W"]), self.hop, most
        )
        if len(found) > most:
            raise too_many_events(most)
        return open_events(self._classes, trackers), as_events(self._classes, found, self.delay)

    def events(self, probabilities: Floats, most: int | None = None) -> Sequence[Event]:
        """A whole sequence's events. One that is under way at its end has only its start."""
        settled = probabilities[: max(0, len(probabilities) - self.delay)]
        return self.step((), self.points(0, len(settled) * self.hop), settled, most)[1]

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
    return Detector(spec.classes, rules, 1 if per_step else hop, spec.delay)
