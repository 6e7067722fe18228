"""Chooses a dataset's rate, puts its readings on that grid, and says what that changed."""

from collections import Counter
from dataclasses import replace
from statistics import median_low

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import UNLABELLED
from tcn_model.data.time.clock import Clock
from tcn_model.data.time.grid import AFTER_HOLE, HELD, Grid, Gridded
from tcn_model.data.time.ordering import rounded_rate
from tcn_model.errors import DataError

_SAME_RATE, _NEAR_RATE = 0.01, 0.05
_MOST_STEPS_A_READING, _FEW_STEPS = 100, 10**5


def with_stated_rate(dataset: Dataset, guide: Guide) -> Dataset:
    """Give a clock to one file that has none in seconds, if a user or a model states its rate."""
    rate = guide.chosen.rate or guide.known.rate
    if not (rate or guide.sample_rate) or dataset.vocabulary is not None:
        return dataset
    if dataset.clocks is None:
        clock = Clock("seconds" if rate else "assumed", 1 / (rate or guide.sample_rate or 1))
        return replace(dataset, clocks=[clock] * len(dataset.sequences))
    if dataset.clocks[0].scale != "unknown" or not rate:
        return dataset
    # Of seconds, milliseconds and so on, the unit must be the one that gives the rate.
    period = dataset.clocks[0].period or np.nan
    for unit in (1, 1e-3, 1e-6, 1e-9):
        if abs(period * unit * rate - 1) < _NEAR_RATE:
            return replace(dataset, clocks=[_in_seconds(one, unit) for one in dataset.clocks])
    raise DataError(
        f"{dataset.name}: its times have no unit, so they can't be put on a grid of {rate:g} steps "
        "a second; name it with --time-unit, as in --time-unit s"
    )


def _in_seconds(clock: Clock, unit: float) -> Clock:
    times = None if clock.times is None else clock.times * unit
    return Clock("seconds", clock.period and clock.period * unit, clock.start * unit, times)


def on_grid(dataset: Dataset, guide: Guide, most_bytes: int | None = None) -> Dataset:
    """Put the readings on the model's grid, or the one that was asked for, or their own."""
    if dataset.clocks is None:
        return dataset
    in_seconds = [one.period for one in dataset.clocks if one.period and one.scale != "unknown"]
    own_rate = rounded_rate(1 / median_low(in_seconds)) if in_seconds else None
    rate = guide.sample_rate if guide.has_model else guide.chosen.rate or own_rate
    if dataset.vocabulary is not None:  # tokens can't be averaged
        return replace(dataset, sample_rate=own_rate)

    own, known = dataset.reading.intervals or {}, guide.known.intervals or {}
    intervals = np.array([max(own.get(one, 0), known.get(one, 0)) for one in dataset.channels])
    is_strict = bool(guide.chosen.rate or guide.known.rate or intervals.any())
    resampler = _Resampler(dataset, intervals, is_strict, most_bytes)
    for index, clock in enumerate(dataset.clocks):
        period = 1 / rate if rate and clock.scale != "unknown" else clock.period
        if intervals.any() and not period:
            raise DataError(
                f"{dataset.name}: its channels are read at different times, and at no steady rate; "
                "choose the steps a second with --rate"
            )
        is_even = clock.times is None and not intervals.any()
        if period and not (is_even and _agree(clock.period, period)):
            resampler.resample(index, period)
    return replace(resampler.finish(), sample_rate=rate or own_rate)


def _agree(period: float | None, other: float, within: float = _SAME_RATE) -> bool:
    return period is not None and abs(period - other) < within * other


class _Resampler:
    """Replaces a dataset's sequences one by one, with their clocks and labels."""

    def __init__(
        self, dataset: Dataset, intervals: Array, is_strict: bool, most_bytes: int | None
    ) -> None:
        self._dataset, self._intervals, self._is_strict = dataset, intervals, is_strict
        self._bytes_left = most_bytes
        self._sequences, self._clocks = list(dataset.sequences), list(dataset.clocks or ())
        # For each sequence that changed: its steps' newest readings, and its readings' steps.
        self._changes: dict[int, tuple[Array, Array]] = {}
        self._rates: Counter[tuple[float, float]] = Counter()
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, tuple[int, int]] = {}  # a sequence and its reading

    def resample(self, index: int, period: float) -> None:
        readings, clock = self._sequences[index], self._clocks[index]
        is_at_rate = _agree(clock.period, period, _SAME_RATE if self._is_strict else _NEAR_RATE)
        is_kept = is_at_rate and not self._is_strict
        intervals = self._intervals
        if intervals.any():  # a channel that is never read is a gap, and nothing waits for it
            intervals = np.where(np.isnan(readings).all(axis=0), 0, intervals)
        grid = Grid(period, intervals, None if is_at_rate else clock.period, is_strict=not is_kept)
        stated, times = clock.at(np.arange(len(readings))), clock.distinct_times(len(readings))
        self._require_room(index, grid.room_for(times), period)
        found = grid.take(times, readings, is_last=True)

        holes = np.flatnonzero(found.kinds == AFTER_HOLE)
        own_times = stated[found.newest_readings] if is_kept else found.times
        self._clocks[index] = Clock(clock.scale, period, 0, own_times, tuple(holes.tolist()))
        if found.steps is not readings:
            self._sequences[index] = found.steps
            self._changes[index] = found.newest_readings, _owners(found, times, period)
        if clock.period and not is_at_rate:
            self._rates[float(f"{1 / clock.period:.3g}"), 1 / period] += 1
        self._count_silences(
            index, found, period, is_slower=(clock.period or 0) > period and not is_at_rate
        )
        if len(repeats := np.flatnonzero(np.diff(stated) == 0)):
            self._note("late" if found.late else "kept", len(repeats), index, repeats[0] + 1)
        if intervals.any() and (early := int(np.searchsorted(times, found.times[0] - period))):
            self._note("early", early, index, 0)

    def _count_silences(self, index: int, found: Gridded, period: float, is_slower: bool) -> None:
        """Count the steps with no reading. A late reading that the next makes up for is jitter."""
        moves = np.diff(found.times, prepend=found.times[0] - period) / period
        is_after_hole, is_held = found.kinds == AFTER_HOLE, (found.kinds == HELD) & (not is_slower)
        lost = np.rint(moves).clip(1) - 1
        skipped = min(lost[~is_after_hole].sum(), np.rint((moves[~is_after_hole] - 1).sum()))
        is_skipping = not self._is_strict and skipped > _SAME_RATE * np.count_nonzero(
            abs(moves - 1) > 0.1
        )
        for kind, count, where in [
            ("held", is_held.sum(), is_held),
            ("skipped", skipped * is_skipping, lost > 0),
            ("in holes", lost[is_after_hole].sum(), is_after_hole),
        ]:
            if count > 0:
                self._note(kind, int(count), index, found.newest_readings[where.argmax() - 1] + 1)

    def _note(self, kind: str, count: int, index: int, reading: int) -> None:
        self._counts[kind] += count
        self._firsts.setdefault(kind, (index, int(reading)))

    def finish(self) -> Dataset:
        dataset, changed = self._dataset, self._changes
        newest = {index: newest_readings for index, (newest_readings, _) in changed.items()}
        missing = sum(self._counts[kind] for kind in ("held", "skipped", "in holes"))

        def locate(sequence: int, step: int) -> str:
            return place(sequence, int(newest[sequence][step]) if sequence in newest else step)

        place, labels = dataset.locate, dataset.labels
        if labels and labels.per_step and changed:
            each = np.split(labels.codes, dataset.bounds()[1:-1])
            for index, change in changed.items():
                each[index] = _carried(each[index], *change, dataset.labels_at_instants)
            labels = replace(labels, codes=np.concatenate(each))
        notes = [
            f"Resampled {count:,} of {len(self._clocks):,} sequences from {old:g} to {new:g} steps "
            "a second."
            for (old, new), count in self._rates.most_common(3)
        ]
        return replace(
            dataset,
            sequences=self._sequences,
            clocks=self._clocks,
            labels=labels,
            locate=locate,
            missing_steps=missing,
            notes=(*dataset.notes, *notes),
            warnings=(*dataset.warnings, *self._warnings(missing)),
        )

    def _require_room(self, index: int, steps: int, period: float) -> None:
        readings = self._sequences[index]
        if self._bytes_left is not None:
            self._bytes_left -= max(0, steps - 2 * len(readings)) * (readings[0].nbytes + 17)
        is_too_much = steps > _MOST_STEPS_A_READING * len(readings) + _FEW_STEPS
        if is_too_much or (self._bytes_left or 0) < 0:
            raise DataError(
                f"{self._dataset.locate(index, 0)}: its {len(readings):,} readings are too far "
                f"apart for {1 / period:g} steps a second; check --rate and the unit of its times"
            )

    def _warnings(self, missing: int) -> list[str]:
        counts, firsts, warnings = self._counts, self._firsts, []
        if missing:
            holes = sum(len(clock.holes) for clock in self._clocks)
            fates = {
                "held": "repeat the step before",
                "skipped": "are skipped, where --rate would fill them in",
                "in holes": f"lie in {holes:,} hole{'s' * (holes > 1)}",
            }
            told = "; ".join(f"{counts[kind]:,} {fates[kind]}" for kind in fates if counts[kind])
            steps = sum(map(len, self._sequences)) + missing - counts["held"]
            first = self._dataset.locate(*min(firsts[kind] for kind in fates if counts[kind]))
            warnings.append(
                f"{missing:,} of {steps:,} steps have no reading: {told}. The first comes before "
                f"{first}."
            )
        fates = {
            "kept": "repeat the time before them, and keep their order in the file",
            "late": "repeat the time before them, and are left out",
            "early": "come before every channel has been read, and make no step",
        }
        return warnings + [
            f"{counts[kind]:,} rows {fate}; the first is at {self._dataset.locate(*firsts[kind])}."
            for kind, fate in fates.items()
            if counts[kind]
        ]


def _owners(found: Gridded, times: Array, period: float) -> Array:
    """Find the step that each reading is part of, or -1."""
    steps = np.searchsorted(found.newest_readings, np.arange(len(times)))
    steps = steps.clip(max=len(found.times) - 1)
    return np.where(np.abs(found.times[steps] - times) < 1.5 * period, steps, -1)


def _carried(codes: Array, newest_readings: Array, owners: Array, at_instants: bool) -> Array:
    """Give each step its newest reading's label, or else that of any other reading in it."""
    if codes.ndim == 2:
        return np.asarray(codes[newest_readings])
    carried = np.full(len(newest_readings), UNLABELLED, codes.dtype)
    labelled = np.flatnonzero((codes != UNLABELLED) & (owners >= 0))
    carried[owners[labelled]] = codes[labelled]
    newest = codes[newest_readings]
    return carried if at_instants else np.where(newest == UNLABELLED, carried, newest)
