"""Puts rows in order of time, and finds their rate."""

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.time.grid import LONGEST_HOLD
from tcn_model.data.time.parsing import DAY, Readings
from tcn_model.errors import DataError

_MOST_REPEATS = 0.02  # of times; with more, it is the clock that is coarse
_JITTER = 0.55  # of the usual time between steps
_STEADY_SHARE = 0.75
_MOST_HOLES = 0.05  # of the steps
_MOST_JUDGED = 100_003


def time_order(
    readings: Readings, sequences: Array, dates: str | None, place: str
) -> tuple[Array, Array | None]:
    """Give the times, and the order of rows by sequence and time; None if they have it already."""
    if not readings:
        raise DataError(f"{place}: some dates have the day first, and others the month")
    candidates = [readings[dates]] if dates in readings else list(readings.values())
    if candidates[0] is candidates[-1]:
        return candidates[0], _order(sequences, candidates[0])
    first, second = (np.lexsort((times, sequences)) for times in candidates)
    if not np.array_equal(first, second):
        raise unsure_of_dates(place)
    return min(candidates, key=lambda times: float(np.ptp(times))), first


def are_dates_unsure(readings: Readings, dates: str | None) -> bool:
    """Whether nothing tells if the day or the month is first, as in a file of one day."""
    if dates in readings or len(readings) < 2:
        return False
    first, second = readings.values()
    return bool(first[0] != second[0] and np.ptp(first) == np.ptp(second))


def unsure_of_dates(place: str) -> DataError:
    return DataError(
        f"{place}: the dates may have the day or the month first; say which with --dates day-first "
        "or --dates month-first"
    )


def _order(sequences: Array, times: Array) -> Array | None:
    order = None
    if (sequences[1:] < sequences[:-1]).any():
        order = np.argsort(sequences, kind="stable")
    grouped, timed = (sequences, times) if order is None else (sequences[order], times[order])
    if ((timed[1:] < timed[:-1]) & (grouped[1:] == grouped[:-1])).any():
        return np.lexsort((times, sequences))
    return order


def past_midnight(clock: Array, owners: Array) -> Array:
    """Add a day wherever a time of day that otherwise runs one way starts again."""
    order = np.argsort(owners, kind="stable")
    moves = np.diff(clock[order]) * (np.diff(owners[order]) == 0)
    for direction in (1, -1):
        against = direction * moves < 0
        if (np.abs(moves[against]) > DAY / 2).all():
            days = np.empty_like(clock)
            days[order] = direction * np.cumsum([0, *against])
            return np.asarray(clock + DAY * days)
    return clock


def steady_interval(moves: Array) -> float | None:
    """Find the time from one step to the next, if most are evenly spaced.

    NaN and holes are left out. Repeated times count only if they are many, as a coarse clock's are.
    """
    ticks = moves[moves > 0]
    if not len(ticks):
        return None
    usual = np.median(ticks[:: max(1, len(ticks) // _MOST_JUDGED)])
    even = ticks[np.abs(ticks - usual) <= _JITTER * usual]
    holes = np.count_nonzero(ticks > LONGEST_HOLD * usual)
    if len(even) < _STEADY_SHARE * len(ticks) or holes > 1 + _MOST_HOLES * len(ticks):
        return None
    repeats = np.count_nonzero(moves == 0)
    steps_a_tick = 1 + repeats / len(ticks) if repeats > _MOST_REPEATS * len(moves) else 1
    return float(even.mean() / steps_a_tick)


def usual_interval(moves: Array) -> float | None:
    """Find a time within which a reading nearly always comes, even if they have no steady rate."""
    ticks = moves[moves > 0]
    return steady_interval(ticks) or (float(np.quantile(ticks, 0.9)) if len(ticks) else None)


def rounded_rate(rate: float) -> float | None:
    """Round a measured rate to four digits, unless it is a whole number, as 11,025 is."""
    if not 0 < rate < np.inf:
        return None
    return float(round(rate) if abs(rate - round(rate)) < 1e-6 * rate else f"{rate:.4g}")
