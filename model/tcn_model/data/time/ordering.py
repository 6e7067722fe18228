"""Puts rows in order of time, finds their rate, and says what is odd about their spacing."""

from collections.abc import Callable, Sequence

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.time.parsing import DAY, Readings
from tcn_model.errors import DataError

_HOLE = 10  # times the usual step
_JITTER = 0.5  # of the usual time between steps
_STEADY_SHARE = 0.75
_AGREEMENT = 0.05
_DIGITS = 4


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
        raise DataError(
            f"{place}: the dates may have the day or the month first, and that changes their "
            "order; say which with --dates day-first or --dates month-first"
        )
    return min(candidates, key=lambda times: float(np.ptp(times))), first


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


def time_warnings(moves: Array, locate: Callable[[int], str]) -> list[str]:
    some = moves[:: max(1, len(moves) // 100_003)]
    usual = np.median(some[some > 0]) if (some > 0).any() else np.inf
    findings = [
        (moves == 0, "repeat the time before them, and keep their order in the file"),
        (moves > _HOLE * usual, f"follow a hole of over {_HOLE} usual steps, which is not filled"),
    ]
    return [
        f"{np.count_nonzero(rows):,} of {len(moves) + 1:,} rows {what}; "
        f"the first is at {locate(int(rows.argmax()) + 1)}."
        for rows, what in findings
        if rows.any()
    ]


def steady_rate(moves: Array) -> float | None:
    """Find the steps a second from the seconds between them, if most are evenly spaced.

    NaN and holes are left out. Repeated times are not, since a coarse clock gives those.
    """
    ticks = moves[moves > 0]
    if not len(ticks):
        return None
    usual = np.median(ticks)
    even = ticks[np.abs(ticks - usual) <= _JITTER * usual]
    if len(even) < _STEADY_SHARE * len(ticks):
        return None
    steps_a_tick = 1 + np.count_nonzero(moves == 0) / len(ticks)
    return _rounded(steps_a_tick / even.mean())


def shared_rate(rates: Sequence[float | None]) -> float | None:
    """Find the rate of several files, if those that have one agree."""
    known = [rate for rate in rates if rate]
    if not known or max(known) > (1 + _AGREEMENT) * min(known):
        return None
    return _rounded(float(np.median(known)))


def _rounded(rate: float) -> float | None:
    return float(f"{rate:.{_DIGITS}g}") if 0 < rate < np.inf else None
