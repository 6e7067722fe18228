"""Finds how a text table is written: its separator, and its header among titles and units."""

import csv
import re
from collections import Counter
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from statistics import median

from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import class_name
from tcn_model.data.names import as_id, as_time, is_row_number, key, names_a_role, seconds_in_unit
from tcn_model.data.source import Source
from tcn_model.data.tables.table import distinct_names
from tcn_model.data.time.parsing import DATE
from tcn_model.data.values import LOOKS_NUMERIC, is_missing
from tcn_model.errors import DataError

SPACES = " "
_SEPARATORS = ["\t", ";", "|", ",", SPACES]  # where two fit as well, the earlier one
_FULL_STOP = re.compile(r"(?<=\d);(?=\s*$)")  # with which some loggers end each row
_HEAD_LINES, _HEAD_CHARACTERS = 120, 2**17

csv.field_size_limit(2**30)
Row = tuple[int, list[str]]  # the line that it ends on, and its cells

_TEXT_NAMES = {"text", "sentence", "message", "dna", "token", "tokens", "event"}
_MOST_UNIT_ROWS = 2
_JUDGED_ROWS = 10  # the last of the head, which show which columns hold numbers


@dataclass(frozen=True)
class Dialect:
    """A text table's separator and header."""

    separator: str
    names: list[str] | None
    skipped_lines: int  # above the first row of data
    notes: tuple[str, ...] = ()


def has_full_stops(text: str) -> bool:
    return any(map(_FULL_STOP.search, text.splitlines()))


def split_rows(lines: Iterable[str], separator: str, strict: bool = False) -> Generator[Row]:
    """Yield every row that is not empty."""
    if separator == SPACES:
        lines = map(str.strip, lines)
    elif separator == ",":
        lines = (_FULL_STOP.sub("", line) for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    for cells in reader:
        if any(map(str.strip, cells)):
            yield reader.line_num, cells


def find_dialect(source: Source, guide: Guide) -> Dialect | None:
    """Find a table's dialect from its first lines. Plain text has none."""
    head = _read_head(source)
    if not guide.next_token and (evident := _evident_dialect(head, guide)):
        return evident
    separators = _SEPARATORS
    if stated := re.fullmatch(r'"?sep=([ -~\t])"?\s*', head[0]):
        head[0], separators = "", [stated[1]]
    separator, rows = _best_split(head, separators)
    while rows and _is_comment(rows):
        rows.pop(0)
    if not rows:
        raise DataError(f"{source.name}: it has no rows of data")

    numeric = _numeric_columns(rows)
    at = _find_header(rows, numeric, guide)
    if guide.next_token and not _are_columns_stated(guide) and not _is_plainly_a_table(rows, at):
        return None
    if at is None:
        is_table = _is_table(rows, separator, numeric, guide)
        return Dialect(separator, None, rows[0][0] - 1) if is_table else None

    return Dialect(separator, *_read_header(rows, at, numeric, source.name))


def _is_comment(rows: list[Row]) -> bool:
    """Whether the first row is marked as a comment, and is too short or too early for a header."""
    plain = [cells for _, cells in rows if not cells[0].startswith(("#", "%"))]
    if plain[:1] == [rows[0][1]]:
        return False
    has_header = [any(map(is_number, cells)) for cells in plain[:2]] == [False, True]
    return has_header or len(rows[0][1]) < _usual_width(rows)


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


def _evident_dialect(head: list[str], guide: Guide) -> Dialect | None:
    """Recognise a known header right above even rows of data, where weighing would only agree."""
    text = "".join(head)
    marks = [mark for mark in '\t;|,"' if mark in text]
    if len(head) < 2 or len(marks) > 1 or '"' in marks or text.lstrip(" ").startswith("#"):
        return None
    separator = marks[0] if marks else ";"
    if len({line.count(separator) for line in head}) > 1 or (not marks and " " in text):
        return None
    names, first = (line.removesuffix("\n").split(separator) for line in head[:2])
    if any(is_number(name) or is_missing(name) for name in names) or not all(map(str.strip, first)):
        return None
    words = [at for at, cell in enumerate(first) if not is_number(cell)]
    last_rows = (line.split(separator) for line in head[1:][-_JUDGED_ROWS:] if words)
    if len(words) == len(first) or any(
        not row[0].strip() or any(is_number(row[at]) for at in words) for row in last_rows
    ):
        return None
    if not _count_known(_expected_keys(guide), names):
        return None
    return Dialect(separator, distinct_names(names), 1)


def _best_split(head: list[str], separators: list[str]) -> tuple[str, list[Row]]:
    text = "".join(head)
    splits = {one: list(split_rows(head, one)) for one in separators if one in text}
    fits = {one: fit for one, rows in splits.items() if (fit := _fit(one, rows))}
    if not fits:  # one column, in which a comma can only be part of a number
        return ";", list(split_rows(head, ";"))
    best = max(fits, key=fits.__getitem__)
    return best, splits[best]


def _fit(separator: str, rows: list[Row]) -> float:
    """Score a separator by how many rows it splits evenly."""
    if (
        not rows
        or (width := _usual_width(rows)) == 1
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
    """Whether even rows follow a first-line header. Prose has commas and words like "time" too."""
    return header_at == 0 and {len(cells) for _, cells in rows} == {len(rows[0][1])} != {1}


def _is_table(rows: list[Row], separator: str, numeric: set[int], guide: Guide) -> bool:
    """Whether a file with no header has columns, and is not lines of text."""
    if _are_columns_stated(guide):
        return True
    first = rows[0][1]
    if separator == "\t" and len(first) == 2 and 1 not in numeric:
        return sum(len(cells[0]) - len(cells[-1]) for _, cells in rows) > 0  # the text is first
    is_even = separator != SPACES and {len(cells) for _, cells in rows} == {len(first)} != {1}
    if guide.expects_tokens:
        return is_even and guide.known.tokens is not None
    return bool(numeric) or (is_even and len(rows) > 1)


def _find_header(rows: list[Row], numeric: set[int], guide: Guide) -> int | None:
    """Find the best of the full rows above the data that have words where it has numbers."""
    known_names = partial(_count_known, _expected_keys(guide))

    def filled(cells: list[str]) -> int:
        return sum(bool(cell.strip()) for cell in cells)

    width = _usual_width(rows)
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
        elif numbers and _is_above_the_header(cells, below, numeric):
            candidates.clear()
        elif numbers:  # data, unless these numbers are the steps of a wide table
            is_new = {cell for row in below for cell in row}.isdisjoint(set(cells) - {*numbers, ""})
            if not candidates and is_new and (known_names(cells) or _counts_up(numbers)):
                return at
            break

    def merit(at: int) -> tuple[int, bool, int, int]:
        cells = rows[at][1]
        has_no_unit = not any(len(one) < 4 and seconds_in_unit(one) for one in cells)
        return known_names(cells), has_no_unit, len(set(cells) - {""}), at

    return max(candidates, key=merit, default=None)


def _is_above_the_header(cells: list[str], below: list[list[str]], numeric: set[int]) -> bool:
    """Whether this is a setting such as `Samples 14 14`, which a full row of names follows."""

    def are_words(row: list[str], columns: set[int]) -> bool:
        own = [cell for at, cell in enumerate(row) if at in columns]
        return len(own) == len(columns) and not any(
            is_number(one) or is_missing(one) for one in own
        )

    is_named = 0 in numeric and are_words(cells, {0})
    return is_named and any(are_words(row, numeric) for row in below)


def _expected_keys(guide: Guide) -> set[str]:
    return {key(name) for name in guide.stated_names() if not is_number(name)}


def _count_known(expected: set[str], cells: list[str]) -> int:
    """Count the cells, near either end of a row, that name an expected column or a role."""
    ends = {*cells[:20], *cells[-20:]}
    return sum(len(one) < 100 and (key(one) in expected or names_a_role(one)) for one in ends)


def _read_header(
    rows: list[Row], at: int, numeric: set[int], file: str
) -> tuple[list[str], int, tuple[str, ...]]:
    """Give the columns' names, the number of lines above the data, and notes on any skipped."""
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
    return distinct_names(_fill_out(names, body, place)), line, tuple(notes)


def _usual_width(rows: list[Row]) -> int:
    """Find the commonest width of the later rows, since anything else stands above the table."""
    return Counter(len(cells) for _, cells in reversed(rows[len(rows) // 2 :])).most_common(1)[0][0]


def is_number(cell: str) -> bool:
    return bool(LOOKS_NUMERIC.fullmatch(cell.strip()))


def _numeric_columns(rows: list[Row]) -> set[int]:
    votes: Counter[int] = Counter()
    for _, cells in rows[len(rows) // 2 :][-_JUDGED_ROWS:]:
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
    body = body[:-1] if len(body[-1]) < len(body[0]) else body  # the last may lack its separator
    rows_end_empty = not any(cells[-1].strip() for cells in body)
    if not names[-1].strip():
        if rows_end_empty and len(body[0]) >= len(names):
            return [*_fill_out(names[:-1], [cells[:-1] for cells in body], place), ""]
        return names[:-1] if len(body[0]) == len(names) - 1 else names
    if (
        len(body) > 2
        and {len(cells) for cells in body} == {len(names) - 1}
        and _is_remark(names[-1])
    ):
        return names[:-1]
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


def _is_remark(name: str) -> bool:
    """Whether a last column may be left off the rows that have nothing to say in it."""
    return key(name).removesuffix("s") in ("comment", "remark", "note")


def _are_row_names(cells: list[str]) -> bool:
    names = set(map(class_name, cells))
    numbers = [name for name in names if is_number(name)]
    return len(names) == len(cells) and all(map(str.isdigit, numbers))
