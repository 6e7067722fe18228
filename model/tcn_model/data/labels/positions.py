"""Where in its recording each row of a label file is, in any of the ways that people write it."""

from dataclasses import dataclass, replace

import numpy as np

from tcn_model.arrays import Array, Indices
from tcn_model.data import names
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.tables.loading import load
from tcn_model.data.tables.table import Column, Columns, listed
from tcn_model.data.time.clock import Clock
from tcn_model.data.time.ordering import unsure_of_dates
from tcn_model.data.time.parsing import DAY, epoch_unit, zone_of
from tcn_model.errors import DataError

_ROLES = {
    "start": {"start", "onset", "begin", "from"},
    "end": {"end", "stop", "offset", "to"},
    "duration": {"duration"},
    "instant": {"time", "timestamp", "datetime", "date", "step", "sample"},
}
_STEPS = {"step", "steps", "sample", "samples", "index", "idx", "row"}
_PLAIN = _STEPS.union({"event", "label", "at", "utc", "unix"}, *_ROLES.values())


@dataclass(frozen=True)
class _Position:
    column: Column
    values: Array
    is_dated: bool

    @property
    def is_in_steps(self) -> bool:
        return _is_in_steps(self.column.name)

    @property
    def seconds(self) -> float | None:
        """The unit that its name states."""
        return None if self.is_in_steps else names.seconds_in_unit(self.column.name)


class Positions:
    """Reads the columns of intervals or instants. Labels of whole recordings have none."""

    def __init__(self, columns: Columns, free: list[str], guide: Guide) -> None:
        self._table = columns.table
        self.columns = _find_columns(columns, free)
        read = {role: _read(columns, name, guide) for role, name in self.columns.items()}
        if days := read.pop("date", None):
            read = _on_days(read, days.values)
        self._opening = read.get("start") or read.get("instant")
        self._end, self._duration = read.get("end"), read.get("duration")

    def are_instants(self) -> bool:
        if self._opening and self._end:
            return np.array_equal(self._opening.values, self._end.values)
        return not (self._duration and self._duration.values.any())

    def steps(self, rows: Indices, dataset: Dataset, index: int) -> tuple[Indices, Indices]:
        """Find the first step of each of these rows' labels in a recording, and its end."""
        opening, length = self._opening, len(dataset.sequences[index])
        assert opening is not None
        if opening.is_in_steps:
            clock = _counting_steps(dataset, index)
        elif dataset.clocks:
            clock = dataset.clocks[index]
        else:
            raise DataError(
                f"{self._table.name}: its positions are times, and {dataset.name} has none; state "
                "the steps a second with --rate, or if they count steps, name the columns "
                "start_step and end_step, or step"
            )
        starts = ends = self._on_clock(opening, rows, clock, dataset, index)
        if self._end:
            ends = self._on_clock(self._end, rows, clock, dataset, index)
        elif self._duration:
            ends = starts + self._duration.values[rows] * (self._duration.seconds or 1)
        for row in rows[ends < starts][:1]:
            raise DataError(f"{self._table.locate(row)}: the interval ends before it starts")
        is_exact = opening.is_in_steps and clock.times is None
        nearest = starts.astype(np.int64) if is_exact else clock.nearest(starts, length)
        is_instant = starts == ends
        return (
            np.where(is_instant, nearest, clock.first_from(starts)),
            np.where(is_instant, nearest + 1, clock.first_from(ends)),
        )

    def _on_clock(
        self, position: _Position, rows: Indices, clock: Clock, dataset: Dataset, index: int
    ) -> Array:
        """Bring positions onto a recording's own clock."""
        values, column, data = position.values[rows], position.column, dataset.name
        first, last = clock.span(len(dataset.sequences[index]))
        place = f"{self._table.name}, column {column.name!r}"
        is_absolute = clock.scale in ("unix", "unsure", "day")
        if position.is_in_steps:
            return values
        if clock.scale == "unknown" and column.kind == "number" and not position.seconds:
            return values
        if clock.scale == "unknown":
            raise DataError(f"{place}: the times of {data} have no unit; give it with --time-unit")
        if unit := 1 if position.is_dated else epoch_unit(values[0]):
            if clock.scale == "unsure":
                raise unsure_of_dates(data)
            if clock.scale != "unix":
                raise DataError(
                    f"{place}: expected seconds, since the recordings have no dates; if it is no "
                    f"position, say --ignore {column.name}"
                )
            is_local = position.is_dated and zone_of(column.cells[0]) is None
            return values * unit - clock.zone * is_local
        if column.kind != "clock":
            return values * (position.seconds or 1) + first * is_absolute
        if not is_absolute:
            if column.cells[0].count(":") == 1:
                raise DataError(f"{place}: expected seconds, or hours too, as in 0:01:30")
            return values
        if last - first > DAY:
            raise DataError(f"{place}: expected dates too, since {data} covers several days")
        values = values - clock.zone  # then the time of day that lies nearest to the recording
        return np.asarray(values + DAY * np.rint(((first + last) / 2 - values) / DAY))


def _counting_steps(dataset: Dataset, index: int) -> Clock:
    """Make a clock that counts steps: of the quickest channels, where they are read apart."""
    intervals = dataset.reading.intervals
    if not intervals:
        return Clock("unknown", 1)
    own = np.array([intervals.get(name, np.inf) for name in dataset.channels])
    is_read = ~np.isnan(dataset.sequences[index][:, own == own.min()]).all(axis=1)
    return Clock("unknown", 1, times=np.cumsum(is_read) - np.where(is_read, 1, 0.5))


def _read(columns: Columns, name: str, guide: Guide) -> _Position:
    table, column = columns.table, columns[name]
    mark = columns.decimal_mark([name]) or guide.decimal
    readings = load(table, times=[name], mark=mark).times or {}
    ways = [readings[guide.dates]] if guide.dates in readings else list(readings.values())
    if not ways or not np.array_equal(ways[0], ways[-1]):
        raise unsure_of_dates(f"{table.name}, column {name!r}")
    for row in np.flatnonzero(_is_in_steps(name) & (ways[0] % 1 != 0))[:1]:
        raise DataError(f"{table.locate(row)}, column {name!r}: expected a whole number")
    return _Position(column, ways[0], is_dated=column.kind == "date")


def _on_days(read: dict[str, _Position], days: Array) -> dict[str, _Position]:
    """Date times of day. An interval that ends earlier than it starts runs over midnight."""
    dated = dict(read)
    for role, one in read.items():
        if role != "duration" and one.column.kind == "clock":
            is_overnight = role == "end" and one.values < read["start"].values
            dated[role] = replace(one, values=days + one.values + DAY * is_overnight, is_dated=True)
    return dated


def _find_columns(columns: Columns, free: list[str]) -> dict[str, str]:
    file = columns.table.name
    free = [name for name in free if columns[name].kind != "text"]
    free = [name for name in free if not (names.as_id(name) or names.rate_in(name, 1))]
    found: dict[str, str] = {}
    days = [name for name in free if columns[name].kind == "date"]
    has_times_of_day = any(columns[name].kind == "clock" for name in free)
    if has_times_of_day and len(days) == 1 and ":" not in columns[days[0]].cells[0]:
        found["date"] = free.pop(free.index(days[0]))
    for role, words in _ROLES.items():
        if role == ("instant" if "start" in found else "duration"):
            continue
        fitting = [name for name in free if names.words(name) & words]
        if len(fitting) > 1:
            raise DataError(f"{file}: the {role} could be any of {listed(fitting)}; keep one")
        if fitting:
            found[role] = free.pop(free.index(fitting[0]))
            _require_plain(columns[found[role]], role, file)
    if "end" in found and "start" not in found:
        raise DataError(f"{file}: it has {found['end']!r}, and no column `start`")
    if "start" in found and not found.keys() & {"end", "duration"}:
        others = [one for one in columns.all() if names.words(one.name) & _ROLES["end"]]
        raise DataError(
            f"{file}: expected times in a column `end`; for instants, name the "
            f"column `time`{f', and remove {others[0].name!r}' if others else ''}"
        )
    if found.keys() == {"date"}:
        raise DataError(f"{file}: expected times of day in a column `time`, or `start` and `end`")
    if len({_is_in_steps(name) for name in found.values()}) > 1 and "end" in found:
        raise DataError(f"{file}: expected both ends in steps, or both as times")
    return found


def _require_plain(column: Column, role: str, file: str) -> None:
    """Ask about numbers such as `run_time`, which may be no position, and `start_frame`."""
    name, words = column.name, names.words_in_order(column.name)
    unknown = [one for one in words if one not in _PLAIN and not names.seconds_in_unit(one)]
    if column.kind == "number" and unknown and (role == "instant" or words[-1] in unknown):
        seconds, steps = ("time", "step") if role == "instant" else (role, f"{role}_step")
        raise DataError(
            f"{file}: can't tell what {name!r} counts; name it `{seconds}` if seconds, or "
            f"`{steps}` if steps; if it is no position, say --ignore {name}"
        )


def _is_in_steps(name: str) -> bool:
    return bool(names.words(name) & _STEPS)
