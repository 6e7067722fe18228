"""Arriving lines as steps. Every row before a bad one is delivered, and then the bad one raises."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True)
class Arrival:
    """The new steps of one sequence. Its id and times are None where the rows have none."""

    id: str | None
    steps: Array | list[str]
    times: list[str] | None


class LiveReader:
    def __init__(self, guide: Guide, gaps: bool, columns: Sequence[str] = ()) -> None:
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
                rows.extend(filter(None, map(self._split, lines)))
            finally:
                yield from self._arrivals(rows)
        if self._head and self._format is None and len(self._head) > 1:
            raise fault(self._head[-1][0], f"expected rows of {self._guide.width} numbers")

    def _split(self, line: Line) -> Row | None:
        number, text = line
        if self._format is None:
            self._head.append(line)
            self._format = find_format(self._head, self._guide)
        is_comment = text.startswith("#") and not self._guide.expects_tokens
        if self._format is None or text in self._format.head or is_comment:
            return None
        if "\ufffd" in text:
            raise fault(number, f"it is not {self._guide.encoding} text; choose with --encoding")
        cells = self._format.split(line)
        if self._layout is None:
            names = self._columns or self._format.names
            self._layout = find_layout(names, number, cells, self._guide)
        require_width(self._layout.names, number, cells)
        return number, cells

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
            if values is None:
                texts = [self._tokens(rows[at][1][layout.channels[0]]) for at in members]
                times = [time for time, tokens in zip(times, texts, strict=True) for _ in tokens]
            steps = (
                [one for tokens in texts for one in tokens] if values is None else values[members]
            )
            if len(steps):
                yield Arrival(id_, steps, times if layout.time else None)

    def _numbers(self, rows: list[Row], layout: Layout) -> Array:
        cells = pa.array([row[at] for _, row in rows for at in layout.channels], pa.string())
        self._mark = self._mark or shown_mark(cells)
        values = read_values(cells, self._mark)
        if not self._gaps and np.isnan(values).any():
            reason = "it has a gap, and the model was trained without gaps"
            raise BadCell(int(np.isnan(values).argmax()), reason)
        return values.reshape(len(rows), -1)

    def _tokens(self, text: str) -> Sequence[str]:
        split = self._guide.chosen.split or self._guide.known.split
        return split_text(text, split) if split else [text.strip()]


def _joined(cells: list[str], columns: Sequence[int], between: str) -> str:
    return between.join(cells[at].strip() for at in columns)
