"""Chooses a dataset's rate, puts its readings on that grid, and says what that changed."""

from collections import Counter
from dataclasses import replace
from statistics import median_low

import numpy as np

from tcn_model.arrays import Array, Floats
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import UNLABELLED
from tcn_model.data.time.clock import Clock
from tcn_model.data.time.grid import AFTER_HOLE, HELD, LONGEST_HOLD, READ, Grid, Gridded
from tcn_model.data.time.ordering import rounded_rate
from tcn_model.errors import DataError

_SAME_RATE = 0.01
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
        if abs(period * unit * rate - 1) < 5 * _SAME_RATE:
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
    resampler = _Resampler(
        dataset, intervals, bool(guide.chosen.rate or guide.known.rate), most_bytes
    )
    for index, clock in enumerate(dataset.clocks):
        period = 1 / rate if rate and clock.scale != "unknown" else None
        if intervals.any() and not (period := period or clock.period):
            raise DataError(
                f"{dataset.name}: its channels are read at different times, and at no steady rate; "
                "choose the steps a second with --rate"
            )
        is_even = clock.times is None and not intervals.any()
        if (period or clock.period) and not (
            is_even and (not period or _agree(clock.period, period))
        ):
            resampler.resample(index, period)
    return replace(resampler.finish(), sample_rate=rate or own_rate)


def _agree(period: float | None, other: float) -> bool:
    return period is not None and abs(period - other) < _SAME_RATE * other


class _Resampler:
    """Replaces a dataset's sequences one by one, with their clocks and labels."""

    def __init__(
        self, dataset: Dataset, intervals: Array, is_strict: bool, most_bytes: int | None
    ) -> None:
        self._dataset, self._intervals, self._is_strict = dataset, intervals, is_strict
        self._bytes_left = most_bytes
        self._sequences, self._clocks = list(dataset.sequences), list(dataset.clocks or ())
        self._newest_readings: dict[int, Array] = {}  # for the sequences that changed
        self._rates: Counter[tuple[float, float]] = Counter()
        self._counts: Counter[str] = Counter()
        self._firsts: dict[str, tuple[int, int]] = {}  # a sequence and its reading

    def resample(self, index: int, period: float | None) -> None:
        """Put a sequence on the grid of this period; with none, only find its holes."""
        readings, clock = self._sequences[index], self._clocks[index]
        is_at_rate = not self._intervals.any() and _agree(clock.period, period or 0)
        is_kept = not period or (is_at_rate and clock.is_coarse)
        period = period or clock.period or 1
        found = _a_step_each(readings, clock) if is_kept else self._gridded(index, period)
        steps, times, kinds, newest_readings, late = found
        holes = np.flatnonzero(kinds == AFTER_HOLE)
        self._clocks[index] = Clock(clock.scale, period, 0, times, tuple(holes.tolist()))
        if len(steps) != len(readings) or (kinds == HELD).any() or self._intervals.any():
            self._sequences[index], self._newest_readings[index] = steps, newest_readings
        if clock.period and abs(clock.period / period - 1) > 2 * _SAME_RATE:
            self._rates[float(f"{1 / clock.period:.3g}"), 1 / period] += 1

        moves = np.diff(times, prepend=times[0]) / period
        is_silent = (kinds == AFTER_HOLE) | ((moves > 1.5) & (not clock.is_coarse))
        lost = np.where(is_silent, np.rint(moves) - 1, 0)
        is_held = (kinds == HELD) & ((clock.period or 0) < (1 + 5 * _SAME_RATE) * period)
        self._counts.update(
            held=int(is_held.sum()),
            in_holes=int(lost[holes].sum()),
            lost=int(lost.sum()),
            late=late,
        )
        for step in np.flatnonzero(is_silent | is_held)[:1]:
            self._firsts.setdefault("silence", (index, int(newest_readings[step - 1]) + 1))
        if late or clock.is_coarse:
            repeats = np.flatnonzero(np.diff(clock.at(np.arange(len(readings)))) == 0) + 1
            self._counts.update(kept=0 if late else len(repeats))
            self._firsts.setdefault("repeat", (index, int(repeats[0]) if len(repeats) else 0))

    def finish(self) -> Dataset:
        dataset, changed = self._dataset, self._newest_readings

        def locate(sequence: int, step: int) -> str:
            return place(sequence, int(changed[sequence][step]) if sequence in changed else step)

        place, labels = dataset.locate, dataset.labels
        if labels and labels.per_step and changed:
            each = np.split(labels.codes, dataset.bounds()[1:-1])
            for index, newest_readings in changed.items():
                each[index] = _carried(each[index], newest_readings, dataset.labels_at_instants)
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
            missing_steps=self._counts["held"] + self._counts["lost"],
            notes=(*dataset.notes, *notes),
            warnings=(*dataset.warnings, *self._warnings()),
        )

    def _gridded(self, index: int, period: float) -> Gridded:
        readings, clock = self._sequences[index], self._clocks[index]
        intervals = self._intervals
        if intervals.any():  # a channel that is never read is a gap, and nothing waits for it
            intervals = np.where(np.isnan(readings).all(axis=0), 0, intervals)
        usual = None if _agree(clock.period, period) else clock.period
        grid = Grid(period, intervals, usual, is_strict=self._is_strict or usual is not None)
        times = clock.distinct_times(len(readings))
        room = grid.room_for(times)
        if self._bytes_left is not None:
            self._bytes_left -= max(0, room - 2 * len(readings)) * (readings[0].nbytes + 17)
        is_too_much = room > _MOST_STEPS_A_READING * len(readings) + _FEW_STEPS
        if is_too_much or (self._bytes_left or 0) < 0:
            raise DataError(
                f"{self._dataset.locate(index, 0)}: its {len(readings):,} readings are too far "
                f"apart for {1 / period:g} steps a second; check --rate and the unit of its times"
            )
        return grid.take(times, readings, is_last=True)

    def _warnings(self) -> list[str]:
        counts, warnings = self._counts, []
        places = {what: self._dataset.locate(*first) for what, first in self._firsts.items()}
        if "silence" in places:
            holes = sum(len(clock.holes) for clock in self._clocks)
            fates = {
                "repeat the step before": counts["held"],
                "are skipped, unless --rate is given": counts["lost"] - counts["in_holes"],
                f"lie in {holes:,} hole{'s' * (holes > 1)}": counts["in_holes"],
            }
            told = "; ".join(f"{count:,} {fate}" for fate, count in fates.items() if count)
            steps = sum(map(len, self._sequences)) + counts["lost"]
            warnings.append(
                f"{counts['held'] + counts['lost']:,} of {steps:,} steps have no reading: {told}. "
                f"The first comes before {places['silence']}."
            )
        for kind, fate in {"late": "are left out", "kept": "keep their order in the file"}.items():
            if counts[kind]:
                warnings.append(
                    f"{counts[kind]:,} rows repeat the time before them, and {fate}; the first "
                    f"repeat is at {places['repeat']}."
                )
        return warnings


def _a_step_each(readings: Floats, clock: Clock) -> Gridded:
    """Take readings as they stand, where there is no grid or the clock is too coarse for one."""
    rows = np.arange(len(readings))
    times = clock.at(rows)
    moves = np.diff(times, prepend=times[0])
    tick = np.median(moves[moves > 0]) if moves.any() else np.inf
    return Gridded(
        readings, times, np.where(moves > LONGEST_HOLD * tick, AFTER_HOLE, READ), rows, 0
    )


def _carried(codes: Array, newest_readings: Array, at_instants: bool) -> Array:
    """Give each step its newest reading's label, or else that of any other reading in it."""
    if codes.ndim == 2:
        return np.asarray(codes[newest_readings])
    carried = np.full(len(newest_readings), UNLABELLED, codes.dtype)
    labelled = np.flatnonzero(codes != UNLABELLED)
    carried[np.searchsorted(newest_readings, labelled).clip(max=len(carried) - 1)] = codes[labelled]
    newest = codes[newest_readings]
    return carried if at_instants else np.where(newest == UNLABELLED, carried, newest)
