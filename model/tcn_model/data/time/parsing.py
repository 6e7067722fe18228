"""Reads times, however they are spelled."""

import re
from contextlib import suppress
from typing import get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tcn_model.arrays import Array
from tcn_model.data.values import BadCell, as_text, read_floats
from tcn_model.spec import DateOrder, DecimalMark

# Seconds by each way that the cells can be read: `01/02/2024` has two.
Readings = dict[str, Array]

CLOCK = re.compile(r"\d{1,3}:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?", re.IGNORECASE)
DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?|\d\d?\.\d\d?\.\d\d(\d\d)?"
    r"|\d\d?[- ][a-z]{3,9}[- ]\d\d(\d\d)?|[a-z]{3,9} \d\d?,? \d{4})([t, ].*)?",
    re.IGNORECASE,
)

DATE_ORDERS = get_args(DateOrder)
DAY = 86_400
_PARTS = (
    r"(?i)^(?P<date>.*?)[t, ]*(?:(?P<hour>\d+):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?)?$"
)
_ZONE = re.compile(
    r"(?i):\d\d[\d.,]* ?(z|utc|gmt|(utc|gmt)?(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)$"
)
_ANY_ORDER = ["%Y/%m/%d", "%Y.%m.%d", "%d.%m.%y", "%d.%m.%Y", "%d/%b/%y", "%d/%b/%Y", "%b/%d/%Y"]
_FORMATS = {
    "day-first": ["%d/%m/%y", "%d/%m/%Y", *_ANY_ORDER],
    "month-first": ["%m/%d/%y", "%m/%d/%Y", *_ANY_ORDER],
}


def epoch_unit(time: float) -> float | None:
    """Find the unit, in seconds, in which a number would be a Unix time from 2001 to 2065."""
    return next((unit for unit in (1, 1e-3, 1e-6, 1e-9) if 1e9 <= time * unit < 3e9), None)


def zone_of(cell: str) -> float | None:
    """Find the seconds by which a date and time is ahead of UTC, if it says."""
    found = _ZONE.search(cell)
    if found is None or not found["sign"]:
        return None if found is None else 0
    return int(f"{found['sign']}1") * (3600 * int(found["hours"]) + 60 * int(found["minutes"] or 0))


def read_times(cells: pa.Array, mark: DecimalMark | None) -> Readings:
    readings = _read(cells, mark)
    for row in np.flatnonzero(~np.isfinite(next(iter(readings.values()))))[:1]:
        raise BadCell(row, f"expected a time, got {as_text(cells)[row].as_py()!r:.40}")
    return readings


def _read(cells: pa.Array, mark: DecimalMark | None) -> Readings:
    if pa.types.is_duration(cells.type) or pa.types.is_timestamp(cells.type):
        per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[cells.type.unit]
        return dict.fromkeys(DATE_ORDERS, read_floats(cells.cast(pa.int64()), None) / per_second)
    first = as_text(cells[:1]).to_pylist()
    if not any(DATE.fullmatch(cell.strip()) or CLOCK.fullmatch(cell.strip()) for cell in first):
        try:
            return dict.fromkeys(DATE_ORDERS, read_floats(cells, mark))
        except BadCell as bad:
            raise BadCell(bad.row, str(bad).replace("a number", "a time", 1)) from None
    cells = as_text(cells)
    for zone in (None, "UTC"):
        with suppress(pa.ArrowInvalid):
            return _read(cells.cast(pa.timestamp("ns", zone)), mark)
    return _read_spelled(cells)


def _read_spelled(cells: pa.Array) -> Readings:
    parts = pc.extract_regex(pc.utf8_trim_whitespace(cells), _PARTS)

    def number(name: str) -> Array:
        return np.nan_to_num(
            read_floats(pc.replace_substring(parts.field(name), ",", "."), "point")
        )

    def says(name: str, text: str) -> Array:
        return np.asarray(pc.equal(pc.ascii_lower(parts.field(name)), text))

    hours = np.where(
        says("half", ""), number("hour"), number("hour") % 12 + 12 * says("half", "pm")
    )
    zone = (number("zone_hour") * 60 + number("zone_minute")) * np.where(says("sign", "-"), -1, 1)
    clock = (hours * 60 + number("minute") - zone) * 60 + number("second")
    if (says("date", "") & ~says("hour", "")).all():
        return dict.fromkeys(DATE_ORDERS, clock)

    dates = pc.replace_substring_regex(parts.field("date"), "[-, ]+", "/").dictionary_encode()
    readings = {
        order: _read_dates(dates.dictionary, formats)[np.asarray(dates.indices)] + clock
        for order, formats in _FORMATS.items()
    }
    whole = {order: times for order, times in readings.items() if not np.isnan(times).any()}
    return whole or dict([min(readings.items(), key=lambda item: int(np.isnan(item[1]).sum()))])


def _read_dates(dates: pa.Array, formats: list[str]) -> Array:
    year_first = pc.match_substring_regex(dates, r"^\d{4}")
    parsed = [
        pc.if_else(
            pc.equal(year_first, form.startswith("%Y")),
            pc.strptime(dates, form, "s", error_is_null=True),
            None,
        )
        for form in formats
    ]
    return read_floats(pc.coalesce(*parsed).cast(pa.int64()), None)
