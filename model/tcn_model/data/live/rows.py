"""Arriving lines as steps. Every row before a bad one is delivered, and then the bad one raises."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Array
from tcn_model.data.guide import Guide
from tcn_model.data.live.formats import Format, find_format
from tcn_model.data.live.layout import Layout, find_layout, require_width
from tcn_model.data.live.lines import Line, arriving_lines, fault
from tcn_model.data.tables.cells import BadCell, read_values, shown_mark
from tcn_model.data.tables.header import Row
from tcn_model.data.tokens import split_text

_EMPTY_ROW = re.compile(r"[\s;|,]*")  # as spreadsheets leave between blocks


@dataclass(frozen=True)
class Arrival:
    """The new steps of one sequence. Its id and times are None where the rows have none."""

    id: str | None
    steps: Array | list[str]
    times: list[str] | None
    channels: Sequence[str] | None = None  # the header's names, where the model has no real ones


class LiveReader:
    """`tell` hears what it has decided that a user might not expect."""

    def __init__(
        self, guide: Guide, gaps: bool, columns: Sequence[str], tell: Callable[[str], object]
    ) -> None:
        self._tell = tell
        self._guide = guide
        self._gaps = gaps
        self._columns = columns
        self._mark = guide.decimal
        self._head: list[Line] = []
        self._format: Format | None = None
        self._layout: Layout | None = None

    def read(self, pipe: io.BufferedIOBase) -> Iterator[Arrival]:
        for lines in arriving_lines(pipe, self._guide.encoding):
            rows: list[Row] = []
            try:
                rows.extend(self._rows(lines))
            finally:
                yield from self._arrivals(rows)
        if self._head and self._format is None:
            raise fault(self._head[-1][0], f"expected rows of {self._guide.width} numbers")

    def _rows(self, lines: list[Line]) -> Iterator[Row]:
        for line in lines:
            if not self._guide.expects_tokens and _EMPTY_ROW.fullmatch(line[1]):
                continue
            waiting = [line]
            if self._format is None:
                self._head.append(line)
                self._format, waiting = find_format(self._head, self._guide), self._head
            if self._format:
                yield from filter(None, (self._split(one, self._format) for one in waiting))

    def _split(self, line: Line, form: Format) -> Row | None:
        number, text = line
        cells = form.split(line)
        if text in form.head or self._is_comment(text, cells, form):
            return None
        if "\ufffd" in text:
            raise fault(number, f"it is not {self._guide.encoding} text; choose with --encoding")
        if self._layout is None:
            self._layout = find_layout(self._columns or form.names, number, cells, self._guide)
            for note in (*form.notes, *self._layout.notes):
                self._tell(note)
        require_width(self._layout.names, number, cells)
        return number, cells

    def _is_comment(self, text: str, cells: list[str], form: Format) -> bool:
        """A row may start with `#` too, as `#N/A` and the id `#7` do."""
        if self._guide.expects_tokens or not text.startswith("#"):
            return False
        return text.startswith("# ") or len(cells) != form.width

    def _arrivals(self, rows: list[Row]) -> Iterator[Arrival]:
        if not rows or (layout := self._layout) is None:
            return
        values = None
        if not self._guide.expects_tokens:
            try:
                values = self._numbers(rows, layout)
            except BadCell as bad:
                row, channel = divmod(bad.row, len(layout.channels))
                yield from self._arrivals(rows[:row])
                name = layout.names[layout.channels[channel]]
                raise fault(rows[row][0], f"{name}: {bad}") from None

        by_id: dict[str | None, list[int]] = defaultdict(list)
        for at, (_, cells) in enumerate(rows):
            by_id[_joined(cells, layout.id, "/") if layout.id else None].append(at)
        for id_, members in by_id.items():
            times = [_joined(rows[at][1], layout.time, " ") for at in members]
            if values is not None:
                yield Arrival(
                    id_, values[members], times if layout.time else None, layout.own_names
                )
                continue
            texts = [self._tokens(rows[at][1][layout.channels[0]]) for at in members]
            times = [time for time, tokens in zip(times, texts, strict=True) for _ in tokens]
            if times:
                yield Arrival(id_, list(chain(*texts)), times if layout.time else None)

    def _numbers(self, rows: list[Row], layout: Layout) -> Array:
        cells = pa.array([row[at] for _, row in rows for at in layout.channels], pa.string())
        self._mark = self._mark or shown_mark(cells)
        values = read_values(cells, self._mark)
        if not self._gaps and np.isnan(values).any():
            reason = "it has a gap, and the model was trained without gaps (see `--allow-gaps`)"
            raise BadCell(int(np.isnan(values).argmax()), reason)
        return values.reshape(len(rows), -1)

    def _tokens(self, text: str) -> Sequence[str]:
        split = self._guide.chosen.split or self._guide.known.split
        return split_text(text, split) if split else [text.strip()]


def _joined(cells: list[str], columns: Sequence[int], between: str) -> str:
    return between.join(cells[at].strip() for at in columns)
