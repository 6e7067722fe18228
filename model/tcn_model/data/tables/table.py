"""A table of named columns, which is read in blocks and judged from its first rows."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Array
from tcn_model.data.labels.classes import class_name
from tcn_model.data.names import finder
from tcn_model.data.time.parsing import CLOCK, DATE
from tcn_model.data.values import (
    LOOKS_NUMERIC,
    BadCell,
    as_text,
    is_missing,
    read_floats,
    shown_mark,
    shown_unit,
    without_unit,
)
from tcn_model.errors import DataError
from tcn_model.spec import DecimalMark

SAMPLE_ROWS = 2000
REPEAT = "  #"  # between a name and its count; no trimmed name has two spaces
Kind = Literal["number", "date", "clock", "text"]

_UNIT_ROWS = 200
_JUDGED_CELLS = 20_000  # in all, so that a table of many columns is no slower to judge


class Table(ABC):
    """Named columns of cells, which a format's reader gives a block of rows at a time."""

    name: str
    sample: pa.RecordBatch  # the first rows, from which columns are judged
    is_one_block = False
    has_header = True
    has_every_column = True  # and not only those that the user did not ask to ignore
    dropped: frozenset[str] = frozenset()  # the fields that it lacks for that reason
    label_first = False  # with no header: laid out as the UCR archive's files are
    records: Array | None = None  # each row's sequence, in formats that have a record for each
    constants: frozenset[str] = frozenset()  # the columns that such a record has one value for
    tokens: str | None = None  # a column that the format itself marks as tokens
    notes: tuple[str, ...] = ()

    @abstractmethod
    def blocks(self, columns: Sequence[str]) -> Generator[pa.RecordBatch]: ...

    @abstractmethod
    def locate(self, row: int) -> str:
        """Give a row's place in the file. It may be slow, so it is only for messages."""

    def release(self) -> None:
        """Let go of the cells once they are loaded. A dataset keeps its table to locate rows."""
        del self.sample

    def take_sample(self, columns: Sequence[str]) -> None:
        blocks = self.blocks(columns)
        first = next((block for block in blocks if len(block)), None)
        blocks.close()
        if first is None:
            raise DataError(f"{self.name}: it has no rows of data")
        self.sample = first.slice(0, SAMPLE_ROWS)


class InMemoryTable(Table):
    def __init__(self, name: str, block: pa.RecordBatch, locate: Callable[[int], str]) -> None:
        self.name, self.is_one_block = name, True
        self._block = block.rename_columns(distinct_names(block.schema.names))
        self._locate = locate
        self.take_sample(self._block.schema.names)

    def blocks(self, columns: Sequence[str]) -> Generator[pa.RecordBatch]:
        yield self._block.select(columns)

    def locate(self, row: int) -> str:
        return self._locate(row)

    def release(self) -> None:
        del self.sample, self._block


def distinct_names(names: Sequence[str]) -> list[str]:
    """Trim names, name empty ones as pandas does, and mark each repeat of one."""
    seen, distinct = Counter[str](), []
    for at, name in enumerate(names):
        seen[name := " ".join(name.split()) or f"Unnamed: {at}"] += 1
        distinct.append(name if seen[name] == 1 else f"{name}{REPEAT}{seen[name]}")
    return distinct


@dataclass(eq=False)
class Column:
    """What one column's first rows show about it."""

    name: str
    sample: pa.Array
    judged_rows: int

    @cached_property
    def cells(self) -> list[str]:
        return list(map(str.strip, as_text(self.sample).to_pylist()))

    @cached_property
    def kind(self) -> Kind:
        spread = self.sample[:: max(1, len(self.sample) // self.judged_rows)]
        counts = Counter(map(str.strip, as_text(spread).to_pylist()))
        present = {
            cell: n for cell, n in counts.items() if cell.strip("-") and not is_missing(cell)
        }
        kinds: list[tuple[Kind, re.Pattern[str]]] = [
            ("date", DATE),
            ("clock", CLOCK),
            ("number", LOOKS_NUMERIC),
        ]
        for kind, pattern in kinds:
            fitting = sum(count for cell, count in present.items() if pattern.fullmatch(cell))
            if present and 2 * fitting >= sum(present.values()):
                return kind
        return "text" if present and not self.unit else "number"

    @cached_property
    def unit(self) -> str | None:
        """The unit that follows every number, as in `21.2 °C`."""
        return shown_unit(self.sample[:_UNIT_ROWS])

    @cached_property
    def numbers(self) -> Array:
        """Its values in float64, in which a clock or a counter is still exact; or none."""
        try:
            return read_floats(self.sample, shown_mark(self.sample[:_UNIT_ROWS]))
        except BadCell:
            return np.zeros(0)

    @cached_property
    def is_discrete(self) -> bool:
        """Whether it holds names or whole numbers, as ids and labels do."""
        if self.kind != "number":
            return self.kind == "text"
        names = {class_name(cell) for cell in set(self.cells) if not is_missing(cell)}
        return bool(names) and not any("." in name or "," in name for name in names)

    @cached_property
    def distinct(self) -> int:
        return len(set(self.cells))

    @cached_property
    def codes(self) -> Array:
        return np.asarray(pa.array(self.cells).dictionary_encode().indices)

    @property
    def is_unique(self) -> bool:
        return self.distinct == len(self.cells)

    @property
    def is_varied(self) -> bool:
        return self.distinct > len(self.cells) / 2

    @property
    def is_prose(self) -> bool:
        """Whether its cells are sentences, or long runs of letters as in DNA."""
        if self.kind != "text" or not self.is_varied:
            return False
        wordy = sum(" " in cell or (len(cell) > 10 and cell.isalpha()) for cell in self.cells)
        return wordy > len(self.cells) / 2

    @property
    def is_steady(self) -> bool:
        return bool(np.count_nonzero(np.diff(self.codes)) <= len(self.cells) / 5)

    @property
    def comes_in_runs(self) -> bool:
        """Whether no value ever comes back."""
        return bool((np.diff(self.codes) >= 0).all())

    @property
    def counts_up(self) -> bool:
        """Whether it mostly goes up by one, though it may start again."""
        numbers = [int(cell) for cell in self.cells if re.fullmatch(r"[0-9]{1,18}", cell)]
        return bool(np.count_nonzero(np.diff(numbers) == 1) >= max(1, len(self.cells) / 2))


class Columns:
    """A table's columns, found by name in any case or spacing."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.rows = len(table.sample)
        judged = min(50, max(4, _JUDGED_CELLS // max(1, table.sample.num_columns)))
        self._columns = {
            name: Column(name, cells, judged)
            for name, cells in zip(table.sample.schema.names, table.sample.columns, strict=True)
        }
        self.find = finder(self._columns)

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]

    def all(self) -> list[Column]:
        return list(self._columns.values())

    def require(self, names: Iterable[str], what: str) -> list[str]:
        found = []
        for name in names:
            match = self.find(name)
            if match is None:
                raise DataError(
                    f"{self.table.name}: the column {name!r} ({what}) is missing; "
                    f"it has {listed(self._columns)}"
                )
            found.append(match)
        return found

    def decimal_mark(self, names: Iterable[str]) -> DecimalMark | None:
        columns = [self[name] for name in list(names)[:50]]
        texts = [
            without_unit(one.sample[:200], one.unit)
            for one in columns
            if pa.types.is_string(one.sample.type)
        ]
        return shown_mark(pa.concat_arrays(texts)) if texts else None


def listed(names: Iterable[str], most: int = 12, longest: int = 60) -> str:
    names = [name[:longest] for name in names]
    if len(names) > most:
        names = [*names[: most - 2], f"{len(names) - most + 1} more", names[-1]]
    return ", ".join(names)


def the_only(candidates: list[str], option: str, file: str) -> str | None:
    """Give the one candidate for a role, if there is any. With several, `option` must choose."""
    if len(candidates) > 1:
        raise DataError(
            f"{file}: the {option.removeprefix('--')} could be any of {listed(candidates)}; "
            f"choose with {option}"
        )
    return candidates[0] if candidates else None
