"""Finds a table's columns by name, and judges them from its first rows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pyarrow as pa

from tcn_model.data.labels import class_name
from tcn_model.data.names import by_key, key
from tcn_model.data.tables.cells import LOOKS_NUMERIC, Mark, as_text, is_missing, shown_mark
from tcn_model.data.tables.table import Table
from tcn_model.data.tables.times import CLOCK, DATE
from tcn_model.errors import DataError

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


class Columns:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.rows = len(table.sample)
        judged = min(50, max(4, _JUDGED_CELLS // max(1, table.sample.num_columns)))
        self._columns = {
            name: Column(name, cells, judged)
            for name, cells in zip(table.sample.schema.names, table.sample.columns, strict=True)
        }
        self._name_of = by_key(self._columns)

    def __getitem__(self, name: str) -> Column:
        return self._columns[name]

    def all(self) -> list[Column]:
        return list(self._columns.values())

    def find(self, name: str) -> str | None:
        return name if name in self._columns else self._name_of.get(key(name))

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

    def decimal_mark(self, names: Iterable[str]) -> Mark | None:
        texts = [self[name].sample[:200] for name in list(names)[:50]]
        texts = [cells for cells in texts if pa.types.is_string(cells.type)]
        return shown_mark(pa.concat_arrays(texts)) if texts else None


def listed(names: Iterable[str], most: int = 12) -> str:
    names = [f"{name:.60}" for name in names]
    if len(names) > most:
        names = [*names[: most - 2], "...", names[-1]]
    return ", ".join(names)
