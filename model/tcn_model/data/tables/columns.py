"""Finds a table's columns by name, and judges them from its first rows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Array
from tcn_model.data.labels import class_name
from tcn_model.data.names import finder
from tcn_model.data.tables.cells import LOOKS_NUMERIC, as_text, is_missing, shown_mark
from tcn_model.data.tables.table import Table
from tcn_model.data.tables.times import CLOCK, DATE
from tcn_model.errors import DataError
from tcn_model.spec import DecimalMark

Kind = Literal["number", "date", "clock", "text"]

_JUDGED_CELLS = 20_000  # in all, so that a table of many columns is no slower to judge


@dataclass(eq=False)
class Column:
    name: str
    sample: pa.Array
    judged_rows: int

    @cached_property
    def cells(self) -> list[str]:
        return [cell.strip() for cell in as_text(self.sample).to_pylist()]

    @cached_property
    def kind(self) -> Kind:
        spread = self.sample[:: max(1, len(self.sample) // self.judged_rows)]
        present = [cell.strip() for cell in as_text(spread).to_pylist() if not is_missing(cell)]
        present = [cell for cell in present if cell.strip("-")]
        kinds: list[tuple[Kind, re.Pattern[str]]] = [
            ("date", DATE),
            ("clock", CLOCK),
            ("number", LOOKS_NUMERIC),
        ]
        for kind, pattern in kinds:
            if present and 2 * sum(bool(pattern.fullmatch(one)) for one in present) >= len(present):
                return kind
        return "text" if present else "number"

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
        texts = [self[name].sample[:200] for name in list(names)[:50]]
        texts = [cells for cells in texts if pa.types.is_string(cells.type)]
        return shown_mark(pa.concat_arrays(texts)) if texts else None


def listed(names: Iterable[str], most: int = 12, longest: int = 60) -> str:
    names = [name[:longest] for name in names]
    if len(names) > most:
        names = [*names[: most - 2], f"{len(names) - most + 1} more", names[-1]]
    return ", ".join(names)


def the_only(candidates: list[str], option: str, file: str) -> str | None:
    """The one candidate for a role, if there is any. With several, `option` must choose."""
    if len(candidates) > 1:
        raise DataError(
            f"{file}: the {option.removeprefix('--')} could be any of {listed(candidates)}; "
            f"choose with {option}"
        )
    return candidates[0] if candidates else None
