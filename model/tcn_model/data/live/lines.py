"""Takes whole lines from a pipe as they come, and finds how they divide into cells."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import orjson

from tcn_model.data.formats.dialect import find_dialect, is_number, split_rows
from tcn_model.data.guide import Guide
from tcn_model.data.names import key
from tcn_model.data.source import Source
from tcn_model.errors import DataError

Line = tuple[int, str]  # its number, and its text

NAME = "standard input"
LONGEST_LINE = 2**20
_BYTES_AT_ONCE = 2**16
_MOST_HEAD_LINES = 100
_JSON = re.compile(r'\s*(\{\s*"|\[\s*([-\d]|null).*\]\s*$)')
_SEPARATOR = re.compile(r"[\t;|,]")
_FEWEST_COLUMN_NUMBERS = 4


def arriving_lines(pipe: io.BufferedIOBase, encoding: str) -> Iterator[list[Line]]:
    """Yield the lines with content that each read completes, without waiting for more."""
    # A bad byte is kept, so that the error names its line and the lines before it still count.
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    unfinished, count = "", 0
    after_return = has_ended = False
    while not has_ended:
        has_ended = not (content := pipe.read1(_BYTES_AT_ONCE))
        text = decoder.decode(content, has_ended)
        # Python's own newline handling would hold a row that ends in CR until the next one came.
        fresh = text.removeprefix("\n") if after_return else text
        after_return = text.endswith("\r") if text else after_return
        whole = unfinished + fresh.replace("\r\n", "\n").replace("\r", "\n") + "\n" * has_ended
        *texts, unfinished = whole.replace("\ufeff", "").split("\n")
        yield [(number, line) for number, line in enumerate(texts, count + 1) if line.strip()]
        count += len(texts)
        if len(unfinished) > LONGEST_LINE:
            raise fault(count + 1, f"expected at most {LONGEST_LINE:,} characters in a line")


def fault(line: int, reason: str) -> DataError:
    return DataError(f"{NAME}, line {line}: {reason}")


@dataclass(frozen=True)
class Format:
    """How lines divide into cells, which the first row of data settles."""

    names: list[str] | None
    split: Callable[[Line], list[str]]
    head: frozenset[str] = frozenset()  # the lines above the data, which a logger may write again
    width: int | None = None  # of a row of a table of numbers
    notes: tuple[str, ...] = ()


def find_format(head: list[Line], guide: Guide) -> Format | None:
    """Find the format, once the last of these lines is a row of data."""
    number, text = head[-1]
    if guide.expects_tokens:
        return _token_format(head, guide)
    if _JSON.match(text):
        return _json_format(head)
    if not _is_plainly_data(text, guide.width or 1, is_first=len(head) == 1):
        if len(head) >= _MOST_HEAD_LINES:
            raise fault(number, f"expected rows of {guide.width} numbers, and none has come")
        return None
    # The reader of files judges by the rows below a header, so it is given this one many times.
    texts = [one for _, one in head]
    sample = "\n".join(texts + texts[-1:] * (len(head) + 1))
    dialect = find_dialect(Source.of_bytes(NAME, sample.encode()), guide)
    if dialect is None:
        raise fault(number, f"expected a row of {guide.width} numbers, got {text!r:.80}")
    split = partial(_text_cells, dialect.separator)
    width = len(split(head[-1]))
    titles = [line[1] for line in head if len(split(line)) == 1 < width]
    above = frozenset(texts[: dialect.skipped_lines] + titles)
    return Format(dialect.names, split, above, width, dialect.notes)


def _is_plainly_data(text: str, width: int, is_first: bool) -> bool:
    """Whether a line is surely data. Any other is judged later, with the first row that is."""
    is_separated = _SEPARATOR.search(text)
    cells = [
        cell.strip(' "') for cell in (_SEPARATOR.split(text) if is_separated else text.split())
    ]
    numbers = list(filter(is_number, cells))
    is_numbering = numbers == list(map(str, range(max(len(numbers), _FEWEST_COLUMN_NUMBERS))))
    if text.startswith("#") or (is_first and is_numbering):  # as pandas heads unnamed columns
        return False
    if not is_separated and len(numbers) <= sum(cell[:1].isalpha() for cell in cells):
        return False
    return 2 * len(numbers) >= width or len(numbers) == len(cells)


def _token_format(head: list[Line], guide: Guide) -> Format:
    """Take a table, if the first line names the tokens' column; otherwise plain text."""
    _, text = head[0]
    column = key(guide.chosen.tokens or guide.known.tokens or "")
    if column and text.startswith('{"'):
        return _json_format(head)
    for separator in "\t;|,":
        names = _text_cells(separator, head[0])
        if column and column in map(key, names):
            return Format(names, partial(_text_cells, separator), frozenset([text]))
    return Format(None, lambda line: [line[1]])


def _text_cells(separator: str, line: Line) -> list[str]:
    return next((cells for _, cells in split_rows([line[1]], separator)), line[1].split(separator))


def _json_format(head: list[Line]) -> Format:
    first = _parse(head[-1])
    names = list(first) if isinstance(first, dict) else None
    return Format(names, partial(_json_cells, names), frozenset(text for _, text in head[:-1]))


def _parse(line: Line) -> object:
    try:
        return orjson.loads(line[1])
    except orjson.JSONDecodeError as error:
        raise fault(line[0], f"expected JSON: {error.msg}") from None


def _json_cells(names: list[str] | None, line: Line) -> list[str]:
    row = _parse(line)
    if names and isinstance(row, dict):
        values = [row.get(name) for name in names]
    elif names is None and isinstance(row, list):
        values = row
    else:
        raise fault(line[0], f"expected {'an object' if names else 'a list'}, like the first row")
    return [value if isinstance(value, str) else orjson.dumps(value).decode() for value in values]
