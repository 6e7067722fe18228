"""Scores reported events against true ones, which are the unbroken stretches of a class's label.

A reported event belongs to the first true one of its class that it overlaps, and didn't begin long
before. So it finds at most one, and an alarm that is always on finds none.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from tcn_model.arrays import Array, Floats, Indices
from tcn_model.data.labels import Labels
from tcn_model.streams.detector import Detector
from tcn_model.streams.events import OpenEvents, cut_short

_EARLY_SHARE = 0.25  # of a true event's length; labels are seldom exact
_SLOW = 0.9


@dataclass(frozen=True)
class Delay:
    """Sums up delays, in steps after the first one of a change, so 0 is at once."""

    median: float
    mean: float
    slow: float  # nine in ten take no longer
    median_seconds: float | None

    @classmethod
    def of(cls, steps: Array, sample_rate: float | None) -> Self | None:
        if not len(steps):
            return None
        median, slow = np.quantile(steps, [0.5, _SLOW], method="inverted_cdf").tolist()
        return cls(median, float(steps.mean()), slow, median / sample_rate if sample_rate else None)


@dataclass(frozen=True, kw_only=True)
class EventCounts:
    count: int  # of true events
    found: int
    recall: float | None
    false_alarms: int  # reported events that belong to no true one
    repeats: int  # those that belong to one that was already found
    false_steps: int  # steps that reported events cover, and at which their class doesn't hold
    delay: Delay | None  # from a true event's start until it is reported


@dataclass(frozen=True, kw_only=True)
class EventScores(EventCounts):
    per_class: dict[str, EventCounts]


@dataclass(frozen=True, kw_only=True)
class Matches:
    """Says how one class's reported events fall on its true ones."""

    lengths: Indices  # of every true event
    found: Indices  # which of them
    delays: Indices  # for each that was found
    false_alarms: int
    repeats: int
    false_steps: int


class EventLog:
    """Runs a detector over recordings that are laid end to end, and keeps what it reports."""

    def __init__(self, detector: Detector, lengths: Sequence[int]) -> None:
        self._detector, self._lengths = detector, lengths
        self._recordings = zip(accumulate(lengths, initial=0), lengths, strict=False)
        self._first_step = self._length = 0
        self._points = range(0)  # those that remain of this recording
        self._state: OpenEvents = ()
        self._raised_at: dict[str, int] = {}
        self._spans: dict[str, list[tuple[int, int, int]]] = defaultdict(list)

    def add(self, probabilities: Floats) -> None:
        """Take the next [points, classes] probabilities, however they are cut."""
        while len(probabilities):
            while not self._points:
                self._first_step, self._length = next(self._recordings)
                self._points = self._detector.points(0, self._length)
            count = min(len(probabilities), len(self._points))
            self._take(self._points[:count], probabilities[:count])
            probabilities = probabilities[count:]

    def watching(self, pieces: Iterable[Floats]) -> Iterator[Floats]:
        for piece in pieces:
            self.add(piece)
            yield piece

    def reported(self, label: str) -> Indices:
        """List a class's events as [events, 3]: the first step, the end, and when reported."""
        return np.array(self._spans[label], np.int64).reshape(-1, 3)

    def scores(self, truth: Labels, sample_rate: float | None) -> EventScores:
        """Score the events on the labelled steps, as if the others were not there."""
        unlabelled, matches = np.flatnonzero(~truth.is_labelled()), {}
        for label in self._detector.rules:
            spans = true_events(truth, label, self._lengths), self.reported(label)
            true, reported = (one - np.searchsorted(unlabelled, one) for one in spans)
            matches[label] = match(true, reported[reported[:, 0] < reported[:, 1]])
        per_class = {label: _counts([one], sample_rate) for label, one in matches.items()}
        in_all = _counts(list(matches.values()), sample_rate)
        return EventScores(**vars(in_all), per_class=per_class)

    def _take(self, points: range, probabilities: Floats) -> None:
        last = self._length - self._detector.delay  # a stream has yet to answer for later steps
        settled = range(points.start, min(points.stop, last + 1), points.step)
        self._state, events = self._detector.step(
            self._state, settled, probabilities[: len(settled)]
        )
        self._points = self._points[len(points) :]
        if not self._points:
            self._state, events = (), [*events, *cut_short(self._state, self._length)]
        first = self._first_step
        for event in events:
            if event.end is None:
                self._raised_at[event.label] = first + event.offset - 1
            else:
                span = first + event.start, first + event.end, self._raised_at[event.label]
                self._spans[event.label].append(span)


def stretches(values: Array, lengths: Sequence[int]) -> Indices:
    """Find the first row and the end of each run of equal rows in a recording, as [runs, 2]."""
    is_bound = np.zeros(len(values) + 1, bool)
    is_bound[np.cumsum([0, *lengths])] = True
    is_bound[1:-1] |= ~are_equal(values[1:], values[:-1])
    bounds = np.flatnonzero(is_bound)
    return np.column_stack([bounds[:-1], bounds[1:]])


def are_equal(rows: Array, others: Array) -> Array:
    return np.asarray((rows == others).all(axis=tuple(range(1, rows.ndim))))


def true_events(truth: Labels, label: str, lengths: Sequence[int]) -> Indices:
    """Find the first step and the end of each of a class's events, as [events, 2]."""
    code = truth.names.index(label)
    holds = truth.codes[:, code] if truth.multi_label else truth.codes == code
    spans = stretches(holds, lengths)
    return np.compress(holds[spans[:, 0]], spans, axis=0)


def match(true: Indices, reported: Indices) -> Matches:
    starts, ends, raised_at = reported.T
    true_starts, true_ends = true.T
    lengths = true_ends - true_starts
    # Each pair that overlaps. Neither kind overlaps its own, so there are few.
    firsts = np.searchsorted(true_ends, starts, side="right")
    counts = np.searchsorted(true_starts, ends) - firsts
    ours = np.repeat(np.arange(len(reported)), counts)
    theirs = np.arange(len(ours)) + (firsts + counts - counts.cumsum())[ours]
    shared = np.minimum(ends[ours], true_ends[theirs]) - np.maximum(
        starts[ours], true_starts[theirs]
    )

    is_timely = true_starts[theirs] - starts[ours] <= np.ceil(_EARLY_SHARE * lengths[theirs])
    belonging, pairs = np.unique(ours[is_timely], return_index=True)
    found, finders = np.unique(theirs[is_timely][pairs], return_index=True)
    return Matches(
        lengths=lengths,
        found=found,
        delays=np.maximum(raised_at[belonging[finders]] - true_starts[found], 0),
        false_alarms=len(reported) - len(belonging),
        repeats=len(belonging) - len(found),
        false_steps=int((ends - starts).sum() - shared.sum()),
    )


def _counts(matches: Sequence[Matches], sample_rate: float | None) -> EventCounts:
    count = sum(len(one.lengths) for one in matches)
    delays = np.concatenate([one.delays for one in matches])
    return EventCounts(
        count=count,
        found=len(delays),
        recall=len(delays) / count if count else None,
        false_alarms=sum(one.false_alarms for one in matches),
        repeats=sum(one.repeats for one in matches),
        false_steps=sum(one.false_steps for one in matches),
        delay=Delay.of(delays, sample_rate),
    )
