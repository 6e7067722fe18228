"""The one rule that turns timed readings into evenly spaced steps.

A step ends with the reading that is nearest to when it is due, and is the mean of the readings
since the step before. So readings at the grid's rate become a step each, and faster ones are
averaged. Between slower ones a step repeats the one before, unless the silence is long enough to be
a hole, after which the grid starts afresh.

The grid gives way a little to each reading, and so follows a clock that runs fast or slow. Unless
it is strict, readings that are meant to be at its rate are a step each as they come, and it only
finds the holes. It never looks ahead, so the steps are the same for any chunks of the readings.
"""

import math
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Array, Floats, Indices, Records, as_floats
from tcn_model.compiled import compiled

LONGEST_HOLD = 4.5  # usual intervals: three readings in a row may be lost, and four are a hole
READ, HELD, AFTER_HOLE = range(3)

_PULL = 1 / 16  # of a reading's distance from the grid, by which the grid moves
_LONGEST_WAIT = 100  # steps; a channel that is read more seldom starts as a gap
_LEARNING = 1 / 8  # the weight of a channel's latest interval in its estimate

_STATE = np.dtype(
    [
        ("period", "f8"),
        ("longest_silence", "f8"),
        ("usual", "f8"),
        ("newest", "f8"),  # the time of the newest reading
        ("closed", "f8"),  # and of the newest that is in a step
        ("begun", "f8"),  # and of the first since a hole
        ("due", "f8"),  # when the next step is; NaN until the first since a hole
        ("kind", "i8"),  # of the next step that has a reading
    ],
    align=True,
)
_CHANNEL = np.dtype(
    [
        ("usual", "f8"),  # the time between its readings; 0 if every reading has it
        ("interval", "f8"),  # that time, as lately seen
        ("read_at", "f8"),
        ("total", "f8"),  # of its values since the last step
        ("count", "i8"),
        ("value", "f8"),  # in the last step
    ]
)


class Gridded(NamedTuple):
    steps: Floats
    times: Array
    kinds: Array  # READ, HELD or AFTER_HOLE
    newest_readings: Indices  # of the chunk, by the end of each step; -1 for none yet
    late: int  # readings that were no newer than one before them, and were not taken


class Grid:
    """Puts one sequence's readings on a grid, a chunk at a time.

    `intervals` has the usual time between the readings of each channel that only some readings
    hold; NaN then means that it was not read. For any other it has 0, and NaN is a gap. `usual` is
    the time between readings, if that is known not to be the grid's `period`.
    """

    def __init__(
        self, period: float, intervals: Array, usual: float | None = None, is_strict: bool = True
    ) -> None:
        silence = LONGEST_HOLD * max(period, usual or 0, intervals.max())
        self._takes_each = not (is_strict or usual or intervals.any())
        settings = period, silence, usual or period
        self._state = np.array([(*settings, *[-math.inf] * 3, math.nan, READ)], _STATE)
        self._channels = np.zeros(len(intervals), _CHANNEL)
        self._channels["usual"] = intervals

    def room_for(self, times: Array) -> int:
        """Count the most steps that these readings could make."""
        if self._takes_each:
            return len(times)
        period, silence, newest = self._state[["period", "longest_silence", "newest"]].item()
        moves = np.diff(np.maximum.accumulate(np.append(newest, times)))
        is_hole = moves > silence
        return int(1.1 * moves[~is_hole].sum() / period) + 3 * int(is_hole.sum()) + 3

    def take(self, times: Array, readings: Floats, is_last: bool = False) -> Gridded:
        """Give the steps that these readings complete; with `is_last`, one that is all but due."""
        if self._takes_each:
            return self._a_step_each(times, readings)
        room = self.room_for(times)
        steps = np.empty((room, len(self._channels)), np.float32)
        out = steps, np.empty(room), np.empty(room, np.int8), np.empty(room, np.int64)
        times = np.array(times, np.float64)
        count, late = _take(self._state, self._channels, times, as_floats(readings), is_last, out)
        return Gridded(steps[:count], out[1][:count], out[2][:count], out[3][:count], late)

    def _a_step_each(self, times: Array, readings: Floats) -> Gridded:
        newest = np.maximum.accumulate(np.append(self._state["newest"], times))
        self._state["newest"] = newest[-1]
        rows = np.flatnonzero(times > newest[:-1])
        moves = times[rows] - newest[rows]
        is_after_hole = (self._state["longest_silence"] < moves) & (moves < math.inf)
        late, kinds = len(times) - len(rows), np.where(is_after_hole, AFTER_HOLE, READ)
        return Gridded(readings[rows] if late else readings, times[rows], kinds, rows, late)


_Out = tuple[Floats, Array, Array, Indices]


@compiled
def _take(
    states: Records, channels: Records, times: Array, readings: Floats, is_last: bool, out: _Out
) -> tuple[int, int]:
    grid, count, late, taken = states[0], 0, 0, -1
    for at, time in enumerate(times):
        if time <= grid.newest:
            late += 1
            continue
        if time - grid.newest > grid.longest_silence:
            count = _break_off(grid, channels, taken, count, out)
            grid.begun = time
        while grid.due + grid.period / 2 <= time:
            count = _close(grid, channels, grid.due, taken, count, out)
            grid.due += grid.period

        _add(grid, channels, time, readings[at])
        taken = at
        if _is_complete(grid, channels):
            count = _close(grid, channels, time, taken, count, out)
            due = time if math.isnan(grid.due) else grid.due
            grid.due = due + grid.period + _PULL * (time - due)
    return _break_off(grid, channels, taken, count, out) if is_last else count, late


@compiled
def _add(grid: Records, channels: Records, time: float, reading: Floats) -> None:
    grid.newest = time
    for index, channel in enumerate(channels):
        is_blank = math.isnan(reading[index])
        if is_blank and channel.usual:
            continue
        if math.isnan(grid.due):  # the first step has each channel's latest value
            channel.total, channel.count = 0, 0
        if channel.read_at > -math.inf:
            interval = min(time - channel.read_at, 1.5 * channel.interval)  # a loss says little
            channel.interval += _LEARNING * (interval - channel.interval)
        channel.read_at = time
        if not is_blank:
            channel.total += reading[index]
            channel.count += 1


@compiled
def _is_complete(grid: Records, channels: Records) -> bool:
    """Whether no channel's next reading would belong in the step that is due."""
    if math.isnan(grid.due):
        for channel in channels:
            is_awaited = (
                channel.read_at < grid.begun and channel.usual <= _LONGEST_WAIT * grid.period
            )
            if is_awaited and grid.newest - grid.begun < 2 * channel.usual:
                return False
        return True
    for channel in channels:
        has_its_one = channel.read_at > grid.closed and channel.interval > 0.9 * grid.period
        next_reading = channel.read_at + channel.interval
        if not has_its_one and next_reading - min(channel.interval, grid.period) / 2 < grid.due:
            return False
    return bool(grid.newest >= grid.due - grid.period / 2)


@compiled
def _close(grid: Records, channels: Records, time: float, taken: int, count: int, out: _Out) -> int:
    """Write a step of the readings since the last one."""
    steps, times, kinds, newest_readings = out
    for index, channel in enumerate(channels):
        if channel.read_at > grid.closed:
            channel.value = channel.total / channel.count if channel.count else math.nan
        elif channel.usual and time - channel.read_at > LONGEST_HOLD * channel.usual:
            channel.value = math.nan
        steps[count, index] = channel.value
        channel.total, channel.count = 0, 0
    times[count], newest_readings[count] = time, taken
    kinds[count] = grid.kind if grid.newest > grid.closed else HELD
    grid.closed, grid.kind = grid.newest, READ
    return count + 1


@compiled
def _break_off(grid: Records, channels: Records, taken: int, count: int, out: _Out) -> int:
    """Write a step that is all but due, and forget the readings."""
    if grid.newest > grid.closed and not grid.newest < grid.due - grid.period / 4:
        count = _close(grid, channels, grid.newest, taken, count, out)
    grid.kind = AFTER_HOLE if grid.newest > -math.inf else READ
    grid.due, grid.closed = math.nan, grid.newest
    for channel in channels:
        channel.read_at, channel.value, channel.total, channel.count = -math.inf, math.nan, 0, 0
        channel.interval = channel.usual or grid.usual
    return count
