"""Finds how a text table is written: its separator, and where its data starts."""

import csv
import re
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass

from tcn_model.data.guide import Guide
from tcn_model.data.source import Source
from tcn_model.data.tables.header import (
    Row,
    find_header,
    is_number,
    numeric_columns,
    read_header,
    usual_width,
)
from tcn_model.errors import DataError

SPACES = " "
_SEPARATORS = ["\t", ";", "|", ",", SPACES]  # where two fit as well, the earlier one
_HEAD_LINES, _HEAD_CHARACTERS = 120, 2**17

csv.field_size_limit(2**30)


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: list[str] | None
    skipped_lines: int  # above the first row of data
    notes: tuple[str, ...] = ()


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Generator[Row]:
    """Every row that is not empty."""
    if separator == SPACES:
        lines = map(str.strip, lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    for cells in reader:
        if any(map(str.strip, cells)):
            yield reader.line_num, cells


def find_dialect(source: Source, guide: Guide) -> Dialect | None:
    """None for plain text, which is no table."""
    head = _read_head(source)
    separators = _SEPARATORS
    if stated := re.fullmatch(r'"?sep=([ -~\t])"?\s*', head[0]):
        head[0], separators = "", [stated[1]]
    separator, rows = _best_split(head, separators)
    while rows and rows[0][1][0].startswith("#") and len(rows[0][1]) < usual_width(rows):
        rows.pop(0)
    if not rows:
        raise DataError(f"{source.name}: it has no rows of data")

    numeric = numeric_columns(rows)
    at = find_header(rows, numeric, guide)
    if guide.next_token and not _are_columns_stated(guide) and not _is_plainly_a_table(rows, at):
        return None
    if at is None:
        is_table = _is_table(rows, separator, numeric, guide)
        return Dialect(separator, None, rows[0][0] - 1) if is_table else None

    return Dialect(separator, *read_header(rows, at, numeric, source.name))


def _read_head(source: Source) -> list[str]:
    head: list[str] = []
    size = 0
    with closing(source.lines()) as lines:
        for line in lines:
            head.append(line)
            size += len(line)
            if len(head) >= (8 if size > _HEAD_CHARACTERS else _HEAD_LINES) and line.strip():
                break
    return head


def _best_split(head: list[str], separators: list[str]) -> tuple[str, list[Row]]:
    text = "".join(head)
    splits = {one: list(split_rows(head, one)) for one in separators if one in text}
    fits = {one: fit for one, rows in splits.items() if (fit := _fit(one, rows))}
    if not fits:  # one column, in which a comma can only be part of a number
        return ";", list(split_rows(head, ";"))
    best = max(fits, key=fits.__getitem__)
    return best, splits[best]


def _fit(separator: str, rows: list[Row]) -> float:
    """How many rows this separator splits evenly."""
    if (
        not rows
        or (width := usual_width(rows)) == 1
        or not any(any(cells[1:]) for _, cells in rows)
    ):
        return 0
    even = sum(len(cells) == width for _, cells in rows)
    split = sum(any(cells[1:]) for _, cells in rows)
    if separator == SPACES:  # text and dates have spaces too, so it is the last resort
        cells = rows[-1][1]
        return 0.1 * (sum(map(is_number, cells)) > len(cells) / 2)
    # One column of decimal commas under its name is not two columns.
    if separator == "," and width == 2 and len(rows[0][1]) == 1 and len(rows) > 1:
        return 0 if all(cell.lstrip("-").isdigit() for cell in rows[1][1]) else split
    return split + even / len(rows) * (separator == "\t" or even == split)


def _are_columns_stated(guide: Guide) -> bool:
    chosen = guide.chosen
    named = chosen.id or chosen.time or chosen.tokens or chosen.channels or chosen.group
    return bool(named or guide.chosen_labels or (guide.next_token and guide.known.tokens))


def _is_plainly_a_table(rows: list[Row], header_at: int | None) -> bool:
    """Prose has commas, numbers and words such as "time" too, but not in even rows."""
    return header_at == 0 and {len(cells) for _, cells in rows} == {len(rows[0][1])} != {1}


def _is_table(rows: list[Row], separator: str, numeric: set[int], guide: Guide) -> bool:
    """With no header: whether this has columns, or is lines of text."""
    if _are_columns_stated(guide):
        return True
    first = rows[0][1]
    if separator == "\t" and len(first) == 2 and 1 not in numeric:
        return sum(len(cells[0]) - len(cells[-1]) for _, cells in rows) > 0  # the text is first
    is_even = separator != SPACES and {len(cells) for _, cells in rows} == {len(first)} != {1}
    if guide.expects_tokens:
        return is_even and guide.known.tokens is not None
    return bool(numeric) or (is_even and len(rows) > 1)
