"""Finds a text table's header among titles, comments and rows of units."""

import re
from collections import Counter
from itertools import pairwise
from statistics import median

from tcn_model.data.guide import Guide
from tcn_model.data.labels import class_name
from tcn_model.data.names import as_id, as_time, is_row_number, key, names_a_role
from tcn_model.data.tables.cells import LOOKS_NUMERIC, is_missing
from tcn_model.data.tables.table import distinct_names
from tcn_model.data.tables.times import DATE
from tcn_model.errors import DataError

Row = tuple[int, list[str]]  # the line that it ends on, and its cells

_TEXT_NAMES = {"text", "sentence", "message", "dna", "token", "tokens", "event"}
_MOST_UNIT_ROWS = 2


def find_header(rows: list[Row], numeric: set[int], guide: Guide) -> int | None:
    """The best of the full rows above the data that have words where it has numbers."""
    expected = {key(name) for name in guide.stated_names() if not is_number(name)}

    def known_names(cells: list[str]) -> int:
        ends = {*cells[:20], *cells[-20:]}
        return sum(len(one) < 100 and (key(one) in expected or names_a_role(one)) for one in ends)

    def filled(cells: list[str]) -> int:
        return sum(bool(cell.strip()) for cell in cells)

    width = usual_width(rows)
    enough = median(filled(cells) for _, cells in rows[len(rows) // 2 :]) / 2
    candidates = []
    for at, (_, cells) in enumerate(rows):
        if len(cells) < width - 1 or filled(cells) <= enough:
            continue
        values = [cell for index, cell in enumerate(cells) if index in numeric]
        numbers = [cell for cell in values if is_number(cell)]
        words = sum(not is_missing(cell) for cell in values) - len(numbers)
        below = [row for _, row in rows[at + 1 :]]
        if not numeric:
            if known_names(cells) or (width > 1 and at == 0 and _heads_text(cells, below)):
                return at
        elif words > len(numbers):
            candidates.append(at)
        elif numbers:  # data, unless these numbers are the steps of a wide table
            is_new = {cell for row in below for cell in row}.isdisjoint(set(cells) - {*numbers, ""})
            if not candidates and is_new and (known_names(cells) or _counts_up(numbers)):
                return at
            break

    def merit(at: int) -> tuple[int, int, int]:
        return known_names(rows[at][1]), len(set(rows[at][1]) - {""}), at

    return max(candidates, key=merit, default=None)


def read_header(
    rows: list[Row], at: int, numeric: set[int], file: str
) -> tuple[list[str], int, tuple[str, ...]]:
    """The columns' names, the number of lines above the data, and notes on what was skipped."""
    line, names = rows[at]
    place = f"{file}, line {line}"
    body = [cells for _, cells in rows[at + 1 :]]
    # NumPy writes its header as a comment.
    if names[0] == "#" and body and len(names) > len(body[0]):
        names = names[1:]
    names = [names[0].removeprefix("# "), *names[1:]] if names else names

    notes = [f"The header is on line {line}."] if at else []
    for _ in range(_MOST_UNIT_ROWS):
        if len(body) > 1 and _is_units(body[0], body[_MOST_UNIT_ROWS:] or body[1:], numeric):
            line, body = rows[-len(body)][0], body[1:]
            notes.append(f"Skipped line {line}, which holds units.")
    return distinct_names(_fill_out(names, body, place), place), line, tuple(notes)


def usual_width(rows: list[Row]) -> int:
    """Later rows count for more, since anything else stands above the table."""
    return Counter(len(cells) for _, cells in reversed(rows[len(rows) // 2 :])).most_common(1)[0][0]


def is_number(cell: str) -> bool:
    return bool(LOOKS_NUMERIC.fullmatch(cell.strip()))


def numeric_columns(rows: list[Row]) -> set[int]:
    votes: Counter[int] = Counter()
    for _, cells in rows[len(rows) // 2 :][-10:]:
        for at, cell in enumerate(cells):
            votes[at] += 1 if is_number(cell) else 0 if is_missing(cell) else -1
    return {at for at, count in votes.items() if count > 0}


def _heads_text(cells: list[str], below: list[list[str]]) -> bool:
    """Whether this row is unlike the texts below it: shorter, and with none of their labels."""
    if any(key(cell) in _TEXT_NAMES for cell in cells):
        return True
    if len(below) < 2 or any(len(row) != len(cells) for row in below):
        return False
    columns = list(zip(cells, zip(*below, strict=True), strict=True))
    is_shorter = any(2 * len(name) < min(map(len, column)) for name, column in columns)
    return is_shorter and all(name not in column for name, column in columns)


def _counts_up(cells: list[str], start: str = "0") -> bool:
    """Whether these are row or column numbers, such as pandas gives to unnamed columns."""
    if len(cells) < 4 or not all(re.fullmatch(r"[0-9]{1,9}", cell) for cell in cells):
        return False
    return cells[0] == start and all(int(b) - int(a) == 1 for a, b in pairwise(cells))


def _is_units(cells: list[str], body: list[list[str]], numeric: set[int]) -> bool:
    if any(map(is_number, cells)) or any(cell[:1].isdigit() for cell in cells):
        return False
    units = [cell for at, cell in enumerate(cells) if at in numeric and not is_missing(cell)]
    below = {cell for row in body for cell in row if cell.strip()}
    return bool(units) and below.isdisjoint(cells) and not any("#" in cell for cell in units)


def _fill_out(names: list[str], body: list[list[str]], place: str) -> list[str]:
    """Fit the header to its rows: R names no row numbers, and some writers end with a separator."""
    if not body or not names:
        return names
    rows_end_empty = not any(cells[-1].strip() for cells in body)
    if not names[-1].strip():
        if rows_end_empty and min(map(len, body)) >= len(names):
            return [*_fill_out(names[:-1], [cells[:-1] for cells in body], place), ""]
        return names[:-1] if len(body[0]) == len(names) - 1 else names
    if any(len(cells) != len(names) + 1 for cells in body[: len(body) // 2 + 1]):
        return names
    if rows_end_empty:
        first_counts = _counts_up([cells[0] for cells in body], start=body[0][0])
        is_named_so = as_id(names[0]) or as_time(names[0]) or is_row_number(names[0])
        if first_counts and (not is_named_so or DATE.fullmatch(body[0][1])):
            raise DataError(
                f"{place}: the rows have one more field than the header, which may be R's row "
                "numbers or an empty last column; give it a name in the header"
            )
        return [*names, ""]
    return ["", *names] if _are_row_names([cells[0] for cells in body]) else names


def _are_row_names(cells: list[str]) -> bool:
    names = set(map(class_name, cells))
    numbers = [name for name in names if is_number(name)]
    return len(names) == len(cells) and all(map(str.isdigit, numbers))
