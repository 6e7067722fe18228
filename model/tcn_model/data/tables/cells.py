"""Columns of cells as numbers or as text, however people spell them."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tcn_model.arrays import LARGEST_VALUE, Array
from tcn_model.spec import DecimalMark

MISSING = ("", "?", "na", "n/a", "#n/a", "nan", "null", "none")
# Generous on purpose: a column of "5 kg" should be refused, not passed over as text.
LOOKS_NUMERIC = re.compile(
    r"[-+\u2212($€£ ]{0,3}[.,]?\d[\d.,'\s]{0,40}(e[-+]?\d+)?"
    r"([)%-]|[ °][^\W\d]{1,3})?|[-+]?\d+[.,]\d+([^\W\d]{1,3}|;)|[-+]?inf|true|false",
    re.IGNORECASE,
)

_GROUPS = r"[ '\x{a0}\x{202f}%s]"
_SPELLINGS = {
    mark: rf"^[-+]?((\d+|\d{{1,3}}({_GROUPS % other}\d{{3}})+)({sign}\d*)?|{sign}\d+)(e[-+]?\d+)?$"
    for mark, sign, other in [("point", r"\.", ","), ("comma", ",", ".")]
}


class BadCell(Exception):
    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in MISSING


def as_text(cells: pa.Array) -> pa.Array:
    return pc.fill_null(cells.cast(pa.string()), "")


def shown_mark(cells: pa.Array) -> DecimalMark | None:
    """The decimal mark, if some cells can be read with only one of them. `1,234` shows nothing."""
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
    """Float64, with NaN where a cell is missing. `mark` is what the rest of the file shows."""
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
    """A channel's values, in float32."""
    values = read_floats(cells, mark)
    if max(np.fmax.reduce(values, initial=0), -np.fmin.reduce(values, initial=0)) > LARGEST_VALUE:
        row = int(np.argmax(np.abs(values) > LARGEST_VALUE))
        raise BadCell(row, f"expected a finite number within ±{LARGEST_VALUE:g}, got {values[row]}")
    return values.astype(np.float32)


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
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
