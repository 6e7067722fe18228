"""Reads cells as numbers, however people spell them, and makes every reader's checks on values."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tcn_model.arrays import LARGEST_VALUE, Array, Floats
from tcn_model.data.guide import Guide
from tcn_model.errors import DataError
from tcn_model.spec import DecimalMark

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "none")
# Generous on purpose: a column of "5 kg" should be refused, not passed over as text.
LOOKS_NUMERIC = re.compile(
    r"[-+\u2212($€£ ]{0,3}[.,]?\d[\d.,'\s]{0,40}(e[-+]?\d+)?"
    r"([)%-]|[ °][^\W\d]{1,3})?|[-+]?\d+[.,]\d+([^\W\d]{1,3}|;)|[-+]?inf|true|false",
    re.IGNORECASE,
)

# A letter right after a whole number may as well make a name of it, as in `3a`.
_WITH_UNIT = re.compile(
    r"\s*[-+\u2212]?\d[\d.,]{0,40}(\s|(?=[%°])|(?<=[.,]\d)|(?<=[.,]\d\d)|(?<=[.,]\d{3}))"
    r"(?P<unit>%|°[^\W\d]?|[^\W\d_]{1,4}(/[^\W_]{1,3})?)\s*"
)
_POINT_ONLY = re.compile(r"-?[0-9]+\.([0-9]{1,2}|[0-9]{4,})")
_TEXT = pa.string()
_AS_FLOATS = pc.CastOptions.unsafe(pa.float64())
_GROUPS = r"[ '\x{a0}\x{202f}%s]"
_SPELLINGS = {
    mark: rf"^[-+]?((\d+|\d{{1,3}}({_GROUPS % other}\d{{3}})+)({sign}\d*)?|{sign}\d+)(e[-+]?\d+)?$"
    for mark, sign, other in [("point", r"\.", ","), ("comma", ",", ".")]
}
_MOST_CELLS_FOR_A_VALUE = 100


class BadCell(Exception):
    """A cell can't be read. Whoever knows its file and column words the error."""

    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def as_text(cells: pa.Array) -> pa.Array:
    if cells.type == _TEXT and not cells.null_count:
        return cells
    return pc.fill_null(cells.cast(_TEXT), "")


def shown_unit(cells: pa.Array) -> str | None:
    """Find the one unit that follows the numbers in these cells, as in `41.4%`."""
    first = cells[0].as_py() if len(cells) and cells.type == _TEXT else None
    if first is None or first[-1:].isdigit():
        return None
    found = [_WITH_UNIT.fullmatch(one) for one in cells.to_pylist() if one and not is_missing(one)]
    units = {one and one["unit"] for one in found}
    return units.pop() if len(units) == 1 else None


def without_unit(cells: pa.Array, unit: str | None) -> pa.Array:
    if unit is None:
        return cells
    return pc.replace_substring_regex(cells, rf"[\s\x{{a0}}]*\Q{unit}\E\s*$", "")


def shown_mark(cells: pa.Array) -> DecimalMark | None:
    """Find the decimal mark from cells that only one mark can read. `1,234` shows nothing."""
    if _read_plainly(cells) is not None:  # then none needs a comma, and one with a point settles it
        first = (_POINT_ONLY.fullmatch(cell or "") for cell in cells[:8].to_pylist())
        if any(first):
            return "point"
    cells = _tidied(cells)
    point, comma = (pc.match_substring_regex(cells, _SPELLINGS[mark]) for mark in _SPELLINGS)
    fraction = pc.match_substring_regex(cells, r"^[-+]?0[.,]")  # no thousands start with 0
    has_comma = pc.match_substring(cells, ",")
    point = pc.and_not(point, pc.and_(fraction, has_comma))
    comma = pc.and_not(comma, pc.and_not(fraction, has_comma))
    only_point, only_comma = (
        pc.sum(pc.and_not(*pair)).as_py() for pair in [(point, comma), (comma, point)]
    )
    return None if only_point == only_comma else "point" if only_point > only_comma else "comma"


def read_floats(cells: pa.Array, mark: DecimalMark | None) -> Array:
    """Read cells as float64, with NaN for a missing one. `mark` is what the file shows."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if not pa.types.is_string(cells.type) and not pa.types.is_large_string(cells.type):
        return _to_numpy(cells)
    with suppress(pa.ArrowInvalid):
        if mark != "comma":
            return _to_numpy(cells)
        if not pc.any(pc.match_substring(cells, ".")).as_py():
            return _to_numpy(pc.replace_substring(cells, ",", "."))

    tidy = _tidied(cells)
    tidy = pc.if_else(pc.is_in(tidy, pa.array(MISSING)), None, tidy)
    if mark != "comma":
        with suppress(pa.ArrowInvalid):
            return _to_numpy(tidy)
    return _read_spelled(cells, tidy, shown_mark(cells) or mark)


def read_values(cells: pa.Array, mark: DecimalMark | None) -> Array:
    """Read a channel's cells as float32, and refuse any that is too large."""
    values = read_floats(cells, mark)
    if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) > LARGEST_VALUE:
        row = int(np.argmax(np.abs(values) > LARGEST_VALUE))
        raise BadCell(row, f"expected a finite number within ±{LARGEST_VALUE:g}, got {values[row]}")
    return values.astype(np.float32)


def read_plain_columns(columns: Sequence[pa.Array], mark: DecimalMark | None) -> Floats | None:
    """Read channels at once, as [rows, channels], if no cell needs care from `read_values`."""
    if mark == "comma" or not columns or any(cells.type != _TEXT for cells in columns):
        return None
    values = _read_plainly(pa.concat_arrays(columns))
    if values is None or not np.abs(values).max(initial=0) <= LARGEST_VALUE:
        return None
    return values.reshape(len(columns), -1).T.astype(np.float32, order="C")


def _read_plainly(cells: pa.Array) -> Array | None:
    try:
        return _to_numpy(cells) if cells.type == _TEXT else None
    except pa.ArrowInvalid:
        return None


def _read_spelled(cells: pa.Array, tidy: pa.Array, mark: DecimalMark | None) -> Array:
    for word, digit in [("true", "1"), ("false", "0")]:
        tidy = pc.if_else(pc.equal(tidy, word), digit, tidy)
    row = pc.index(pc.match_substring_regex(tidy, _SPELLINGS[mark or "point"]), False).as_py()
    if row >= 0:
        raise BadCell(row, f"expected a number, got {cells[row].as_py()!r:.40}")
    row = pc.index(pc.match_substring(tidy, ","), True).as_py()
    if mark is None and row >= 0:
        raise BadCell(
            row,
            f"the comma in {cells[row].as_py()!r} may mark decimals or thousands; "
            "say which with --decimal comma or --decimal point",
        )
    tidy = pc.replace_substring_regex(tidy, _GROUPS % ("." if mark == "comma" else ","), "")
    return _to_numpy(pc.replace_substring(tidy, ",", "."))


def _tidied(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(as_text(cells))
    return pc.ascii_lower(pc.replace_substring(trimmed, "\u2212", "-"))


def _to_numpy(cells: pa.Array) -> Array:
    return np.asarray(pc.call_function("cast", [cells], _AS_FLOATS).to_numpy(zero_copy_only=False))


def read_numbers(cells: Sequence[str], place: str) -> Floats:
    """Read values as the archives write them, where `?`, `NaN` and nothing are missing."""
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        values = np.array([_read_cell(cell, index, place) for index, cell in enumerate(cells)])
    for index in np.flatnonzero(np.abs(values) > LARGEST_VALUE)[:1]:
        raise DataError(
            f"{place}, value {index + 1}: expected a finite number within ±{LARGEST_VALUE:g}, "
            f"got {cells[index].strip()!r:.40}"
        )
    return values.astype(np.float32)


def without_padding(steps: Floats, place: str) -> Floats:
    """Drop the missing steps at the end. Missing values before those are gaps, and stay."""
    if len(steps) and not np.isnan(steps[-1]).all():
        return steps
    real = np.flatnonzero(~np.isnan(steps).all(axis=1))
    if not len(real):
        raise DataError(f"{place}: the sequence has no values")
    return steps[: real[-1] + 1]


def stacked(channels: Sequence[Floats], place: str) -> Floats:
    """Stack channels as [time, channels]. One that ends early has gaps from there on."""
    longest = max(map(len, channels))
    require_dense(longest * len(channels), sum(map(len, channels)), place)
    steps = np.full((longest, len(channels)), np.nan, np.float32)
    for column, values in zip(steps.T, channels, strict=True):
        column[: len(values)] = values
    return without_padding(steps, place)


def has_channels_first(rows: int, columns: int, place: str, guide: Guide) -> bool:
    """Whether a sequence of this shape is [channels, time]. That is never assumed."""
    if guide.chosen.axes:
        return guide.chosen.axes == "channels-time"
    if guide.known.axes == "channels-time" and rows == guide.width:
        return True
    is_suspect = columns >= max(2 * rows, 20) if guide.is_first else rows == guide.width != columns
    if is_suspect:
        raise DataError(
            f"{place}: expected [time, channels], and {rows} by {columns} looks like "
            "[channels, time]; transpose it, or say which it is with --axes"
        )
    return False


def require_dense(cells: int, values: int, place: str) -> None:
    """Refuse rows so uneven that filling them out would take the square of the file's size."""
    if cells > _MOST_CELLS_FOR_A_VALUE * values + 10**6:
        raise DataError(f"{place}: the lengths differ so much that over 99% would be padding")


def _read_cell(cell: str, index: int, place: str) -> float:
    cell = cell.strip()
    try:
        return np.nan if cell in ("", "?") else float(cell)
    except ValueError:
        raise DataError(
            f"{place}, value {index + 1}: expected a number, got {cell!r:.40}"
        ) from None
