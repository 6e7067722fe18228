"""Reads arriving lines as steps. Every row before a bad one is delivered, and then that raises."""

import io
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Array
from tcn_model.data.formats.dialect import Row, is_number
from tcn_model.data.formats.text import split_text
from tcn_model.data.guide import Guide
from tcn_model.data.live.lines import Format, Line, arriving_lines, fault, find_format
from tcn_model.data.names import Fit, as_id, as_time, finder, key, may_be_a_channel
from tcn_model.data.time.parsing import DATE
from tcn_model.data.values import BadCell, is_missing, read_values, shown_mark

_EMPTY_ROW = re.compile(r"[\s;|,]*")  # as spreadsheets leave between blocks


@dataclass(frozen=True)
class Arrival:
    """The new steps of one sequence. Its id and times are None where the rows have none."""

    id: str | None
    steps: Array | list[str]
    times: list[str] | None
    channels: Sequence[str] | None = None  # the header's names, where the model has no real ones


@dataclass(frozen=True)
class Layout:
    """Which cells of a row are its channels, its id and its time."""

    names: Sequence[str]
    channels: Sequence[int]  # in the model's order; or the one column of tokens
    id: Sequence[int] = ()
    time: Sequence[int] = ()
    notes: Sequence[str] = ()
    own_names: Sequence[str] | None = None  # of channels that were taken by position


class LiveReader:
    """Reads rows from a pipe. `tell` hears what it has decided that a user might not expect."""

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
            self._layout = _find_layout(self._columns or form.names, number, cells, self._guide)
            for note in (*form.notes, *self._layout.notes):
                self._tell(note)
        _require_width(self._layout.names, number, cells)
        return number, cells

    def _is_comment(self, text: str, cells: list[str], form: Format) -> bool:
        """Whether a line is a comment. A row may start with `#` too, as `#N/A` and `#7` do."""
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


def _find_layout(names: Sequence[str] | None, line: int, cells: list[str], guide: Guide) -> Layout:
    """Find the layout from the header, if there is one, and the first row of data."""
    if names is None:
        return _by_position(line, cells, guide)
    _require_width(names, line, cells)
    find = finder(names)

    def required(wanted: Sequence[str]) -> list[int]:
        if missing := [name for name in wanted if find(name) is None]:
            raise fault(line, f"the column {missing[0]!r} is missing; got {', '.join(names):.200}")
        return [position[find(name)] for name in wanted]

    position: dict[str | None, int] = {name: at for at, name in enumerate(names)}
    chosen, known = guide.chosen, guide.known
    if guide.expects_tokens:
        channels = required([chosen.tokens or known.tokens or names[-1]])
    else:
        channels = required(chosen.channels or known.channels or guide.channels_named_in(find))
    taken = {*channels, *required(chosen.ignore)}
    spare = [(at, name) for at, name in enumerate(names) if at not in taken]
    ids = required(chosen.id) or [
        at for at, name in spare if key(name) in map(key, known.id) or as_id(name) >= Fit.LIKELY
    ]
    time = required(chosen.time) or [
        at for at, name in spare if key(name) in map(key, known.time) or as_time(name) >= Fit.LIKELY
    ]
    by_position = not channels and not guide.overrules_names
    channels = channels or [
        at
        for at, name in spare
        if at not in (*ids, *time)
        and (is_number(cells[at]) or is_missing(cells[at]))
        and may_be_a_channel(name)
    ]
    if not guide.expects_tokens and len(channels) != guide.width:
        raise fault(
            line,
            f"expected {guide.width} channels, got {len(channels)} "
            f"({', '.join(names[at] for at in channels):.200}); name them with --channels",
        )
    notes = [
        f"Each value of {names[at]!r} gets a stream of its own; if it shouldn't, use --ignore."
        for at in (() if chosen.id else ids)
    ]
    own_names = [names[at] for at in channels] if by_position else None
    return Layout(names, channels, ids, time, notes, own_names)


def _require_width(names: Sequence[str], line: int, cells: list[str]) -> None:
    if len(cells) != len(names):
        raise fault(line, f"expected {len(names)} columns, got {len(cells)}")


def _by_position(line: int, cells: list[str], guide: Guide) -> Layout:
    """Lay out a row with no header: the channels in order, and perhaps an unmistakable time."""
    if guide.expects_tokens:
        return Layout(["text"], [0])
    time = [at for at, cell in enumerate(cells) if _is_time(cell.strip())]
    channels = [at for at in range(len(cells)) if at not in time]
    if len(channels) - 1 == guide.width and not cells[-1].strip():  # it ends with a separator
        channels.pop()
    chosen = guide.chosen
    if len(channels) != guide.width or chosen.channels or chosen.id or chosen.time:
        raise fault(
            line,
            f"no header says which of these {len(cells)} columns are the model's {guide.width} "
            "channels; name the columns with --columns, or include the header with `tail -n +1 -f`",
        )
    if {*guide.picked} == {str(at + 1) for at in channels}:  # training took them in another order
        channels = [int(number) - 1 for number in guide.picked]
    return Layout([f"column {at + 1}" for at in range(len(cells))], channels, time=time)


def _is_time(cell: str) -> bool:
    return bool(DATE.fullmatch(cell)) or (":" in cell and cell[:1].isdigit())
