"""Reads CSV and its relatives as a table. Arrow parses it, with every cell as text."""

import csv
import io
import re
import weakref
from collections.abc import Generator, Sequence
from contextlib import closing
from itertools import islice
from threading import Event

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tcn_model.data.formats.dialect import SPACES, Dialect, Row, has_full_stops, split_rows
from tcn_model.data.source import Source
from tcn_model.data.tables.table import Table
from tcn_model.data.values import require_dense
from tcn_model.errors import DataError

_BLOCK_BYTES = 2**20
_MOST_KEPT_BYTES = 2**22  # of a file that is parsed once, and not again for each pass
_RELEASE_SECONDS = 1
_SUMMARY = re.compile(r"(grand )?totals?:?|sum:?|average:?|mean:?", re.IGNORECASE)


class DelimitedTable(Table):
    """A text table, which Arrow parses. Python does so only to mend it or to count lines."""

    def __init__(self, source: Source, dialect: Dialect) -> None:
        self.name = source.name
        self.notes = dialect.notes
        self.has_header = dialect.names is not None
        self.label_first = dialect.separator in ("\t", SPACES)
        self._source = source
        self._dialect = dialect
        self._rewritten: Source | None = None
        with closing(self._rows()) as rows:
            head = [cells for _, cells in islice(rows, 1 if source.is_small else 20)]
        longest = max((len(cells) + sum(map(len, cells)) for cells in head), default=0)
        self._block_bytes = min(max(_BLOCK_BYTES, 256 * longest), 2**30)
        if not head:
            raise DataError(f"{self.name}: it has no rows of data")
        self._names = dialect.names or [str(number + 1) for number in range(len(head[0]))]
        if _needs_rewriting(dialect, source):
            self._rewrite()
        with source.open() as file:
            self.is_one_block = file.seekable() and file.size() < _MOST_KEPT_BYTES
        self._kept = None
        if self.is_one_block:
            self._kept = (
                [pa.concat_batches(blocks)] if (blocks := list(self._read_blocks())) else []
            )
        self.take_sample(self._names)

    def blocks(self, columns: Sequence[str]) -> Generator[pa.RecordBatch]:
        if self._kept is not None:
            yield from (block.select(columns) for block in self._kept)
            return
        with closing(self._read_blocks()) as blocks:
            yield from (block.select(columns) for block in blocks)

    def _read_blocks(self) -> Generator[pa.RecordBatch]:
        count, last = 0, None
        with closing(self._filled_blocks()) as blocks:
            for block in blocks:
                if last is not None:
                    yield last
                count, last = count + len(block), block
        if last is not None:
            if "\n" in last.columns[-1][-1].as_py():
                self._refuse_open_quote()
            self._refuse_summary(last, count - 1)
            yield last

    def _filled_blocks(self) -> Generator[pa.RecordBatch]:
        """Yield the rows that are not empty. Where Arrow fails, mend the file and go on."""
        given = 0
        while True:
            try:
                with closing(self._parse()) as reader:
                    seen = 0
                    for block in map(_without_empty_rows, reader):
                        new, seen = block.slice(max(0, given - seen)), seen + len(block)
                        if len(new):
                            given = seen
                            yield new
                return
            except pa.ArrowInvalid:
                self._refuse_open_quote()
                if self._rewritten:
                    raise
                self._rewrite()

    def locate(self, row: int) -> str:
        with closing(self._rows()) as rows:
            line, _ = next(islice(rows, row, None), (0, []))
        return f"{self.name}, line {line}" if line else f"{self.name}, row {row + 1}"

    def release(self) -> None:
        del self.sample, self._kept, self._rewritten
        self._source = self._source.for_messages()

    def _rows(self, strict: bool = False) -> Generator[Row]:
        """Yield the rows of data as Python reads them, which is slower but counts lines."""
        skipped = self._dialect.skipped_lines
        with closing(self._source.lines()) as lines:
            below = islice(lines, skipped, None)
            for line, cells in split_rows(below, self._dialect.separator, strict):
                yield skipped + line, cells

    def _rewrite(self) -> None:
        """Give Arrow the even, singly separated rows of UTF-8 that it needs."""
        widths = [len(cells) for _, cells in self._rows()]
        width = len(self._names) if self.has_header else max(widths)
        require_dense(width * len(widths), sum(widths), self.name)
        if not self.has_header:
            self._names = [str(number + 1) for number in range(width)]
        elif set(widths) - {width, width - self._names[-1].startswith("Unnamed: ")}:
            self._explain_failure()
        text = io.StringIO()
        csv.writer(text).writerows(cells + [""] * (width - len(cells)) for _, cells in self._rows())
        self._rewritten = Source.of_bytes(self.name, text.getvalue().encode())

    def _parse(self) -> Generator[pa.RecordBatch]:
        separator = "," if self._rewritten else self._dialect.separator

        def skip_if_empty(row: arrow_csv.InvalidRow) -> str:
            return "error" if row.text.strip(f'{separator} \t"') else "skip"

        released = Event()
        weakref.finalize(skip_if_empty, released.set)
        options = [
            arrow_csv.ReadOptions(
                column_names=self._names,
                skip_rows=0 if self._rewritten else self._dialect.skipped_lines,
                block_size=self._block_bytes,
                use_threads=False,
            ),
            arrow_csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=skip_if_empty
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(self._names, pa.string())),
        ]
        try:
            yield from arrow_csv.open_csv((self._rewritten or self._source).open(), *options)
        finally:
            # Arrow's thread must let go of the handler before the interpreter can safely exit.
            del skip_if_empty, options
            released.wait(_RELEASE_SECONDS)

    def _explain_failure(self) -> None:
        with closing(self._rows()) as rows:
            for line, cells in rows:
                if len(cells) != len(self._names):
                    raise DataError(
                        f"{self.name}, line {line}: expected {len(self._names)} fields, as in the "
                        f"header, got {len(cells)}"
                    )

    def _refuse_open_quote(self) -> None:
        """Refuse an unclosed quote, after which parsers take all rows as the text of one cell."""
        line = self._dialect.skipped_lines
        try:
            for line, _ in self._rows(strict=True):  # noqa: B007
                pass
        except csv.Error as error:
            if "end of data" in str(error):
                raise DataError(
                    f"{self.name}, after line {line}: a quote is never closed"
                ) from None

    def _refuse_summary(self, block: pa.RecordBatch, row: int) -> None:
        for column in block.columns[:3]:
            word = column[-1].as_py().strip()
            if _SUMMARY.fullmatch(word) and column.to_pylist().count(column[-1].as_py()) == 1:
                raise DataError(f"{self.locate(row)}: this is a {word!r} row, not data; remove it")


def _needs_rewriting(dialect: Dialect, source: Source) -> bool:
    """Whether Arrow would misread the file, or might find only at its end that it is wider."""
    separator = dialect.separator.encode()
    if source.encoding != "utf-8":
        return True
    if separator == b"," and has_full_stops(source.start[:4096].decode(errors="ignore")):
        return True
    if dialect.names is None or dialect.separator == SPACES:
        with source.open() as file:
            if not file.seekable() or file.size() >= _MOST_KEPT_BYTES:
                return True
    if dialect.separator == SPACES:
        with source.open() as file:
            is_space = np.frombuffer(file.read_buffer(), np.uint8) <= ord(" ")
        if is_space[0] or (is_space[1:] & is_space[:-1]).any():  # two in a row, or one at an end
            return True
    # Arrow takes a quote after a space as plain text.
    return separator + b" " in source.start and source.holds(separator + b' "')


def _without_empty_rows(block: pa.RecordBatch) -> pa.RecordBatch:
    empty = None
    for column in map(block.column, range(block.num_columns)):
        blank = pc.equal(pc.utf8_trim_whitespace(column), pa.scalar("", pa.string()))
        empty = blank if empty is None else pc.and_(empty, blank)
        if not empty.true_count:
            return block
    return block.filter(pc.invert(empty))
