"""Makes a clock for each sequence from a table's times, and finds channels that are read seldom."""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Array, Steps
from tcn_model.data import names
from tcn_model.data.guide import Guide
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import SAMPLE_ROWS
from tcn_model.data.time.clock import Clock, Scale
from tcn_model.data.time.ordering import steady_interval
from tcn_model.data.time.parsing import epoch_unit, zone_of

_MOSTLY_BLANK = 0.45
_FEWEST_READINGS, _FEWEST_TO_DIFFER = 4, 12
_OTHER_RATE = 0.15


def slow_channels(
    steps: Steps, times: Array, bounds: Array, roles: Roles, guide: Guide
) -> dict[str, float]:
    """Find the channels that are blank between readings of their own steady rate, with theirs."""
    if steps.ndim == 1 or not guide.is_first or not roles.columns.table.has_header:
        return {}
    longest = np.diff(bounds).argmax()
    rows = slice(bounds[longest], min(bounds[longest + 1], bounds[longest] + SAMPLE_ROWS))
    is_blank, intervals = np.isnan(steps[rows]), {}
    for at in np.flatnonzero(is_blank.mean(axis=0) > _MOSTLY_BLANK):
        read = np.flatnonzero(~is_blank[:, at])
        is_sparse = len(read) >= _FEWEST_READINGS and np.median(np.diff(read)) > 1
        if is_sparse and (interval := steady_interval(np.diff(times[rows][read]))):
            intervals[roles.channels[at]] = interval
    if len(intervals) == len(roles.channels):
        roles.period = min(intervals.values())
    return intervals


def clocks_of(
    times: Array,
    moves: Array,
    bounds: Array,
    intervals: dict[str, float],
    roles: Roles,
    guide: Guide,
) -> tuple[list[Clock] | None, dict[str, float]]:
    """Make the clocks, and bring the channels' intervals to their unit.

    Times that only count the steps make no clock, unless labels are placed by them.
    """
    scale, unit = _scale_and_unit(roles, float(times[0]), guide)
    lowest, highest = np.fmin.reduce(moves, initial=np.inf), np.fmax.reduce(moves, initial=0)
    is_a_count = scale == "unknown" and lowest == highest == 1 and not intervals
    if is_a_count and (not guide.label_files or guide.chosen.rate or guide.known.rate):
        return None, {}
    intervals = {name: interval * unit for name, interval in intervals.items()}
    zone = zone_of(roles.columns[roles.time[-1]].cells[0]) or 0
    rounding = 4 * np.spacing(max(abs(times.min()), abs(times.max())))
    if not intervals and 0 < lowest <= highest <= lowest + min(rounding, lowest / 100):
        period, starts = float(np.nanmean(moves)) * unit, times[bounds[:-1]] * unit
        return [Clock(scale, period, start, zone=zone) for start in starts.tolist()], {}
    own = roles.period if roles.tag or roles.period else steady_interval(moves)
    if unit != 1:
        times = times * unit
    each = [times[start:end] for start, end in pairwise(bounds.tolist())]
    periods = [_own_period(one, own and own * unit, bool(intervals)) for one in each]
    return [
        Clock(scale, period, 0, one, zone=zone) for period, one in zip(periods, each, strict=True)
    ], intervals


def _own_period(times: Array, usual: float | None, is_shared: bool) -> float | None:
    """Give the table's period, unless this sequence plainly has another."""
    if is_shared or not usual or len(times) < _FEWEST_TO_DIFFER:
        return usual
    if abs((times[-1] - times[0]) / (len(times) - 1) / usual - 1) < _OTHER_RATE:
        return usual
    own = steady_interval(np.diff(times))
    return own if own and abs(own / usual - 1) > _OTHER_RATE else usual


def _scale_and_unit(roles: Roles, first: float, guide: Guide) -> tuple[Scale, float]:
    """Find what times count, and their unit in seconds. A number's name or size must tell."""
    column, kinds = roles.columns[roles.time[0]], {roles.columns[one].kind for one in roles.time}
    if "date" in kinds:
        if roles.has_unsure_dates:
            roles.warnings.append(
                f"The dates of {roles.columns.table.name} may have the day or the month first, so "
                "answers have no times; say which with --dates."
            )
        return "unsure" if roles.has_unsure_dates else "unix", 1
    if pa.types.is_duration(column.sample.type):
        return "seconds", 1
    if column.kind == "clock":  # 12:30 may be hours and minutes, or minutes and seconds
        return "unknown" if column.cells[0].count(":") == 1 else "day", 1
    unit = names.seconds_in_unit(guide.time_unit or column.name) or epoch_unit(first)
    if unit is None:
        return "unknown", 1
    return "unix" if unit == epoch_unit(first) else "seconds", unit
