"""Records as a table. One that holds a whole sequence is spread out into a row for each step."""

from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tcn_model.data.guide import Guide
from tcn_model.data.names import Fit, as_label, as_time
from tcn_model.data.tables.label_lists import Record
from tcn_model.data.tables.nesting import TOKEN, flatten
from tcn_model.data.tables.table import Table, distinct_names
from tcn_model.data.values import require_dense
from tcn_model.errors import DataError


class _Columns(Table):
    has_every_column = False

    def __init__(self, name: str, block: pa.RecordBatch, locate: Callable[[int], str]) -> None:
        self.name = name
        self._block = block.rename_columns(distinct_names(block.schema.names, name))
        self._locate = locate
        self.take_sample(self._block.schema.names)

    def blocks(self, columns: Sequence[str]) -> Generator[pa.RecordBatch]:
        yield self._block.select(columns)

    def locate(self, row: int) -> str:
        return self._locate(row)


def table_of_records(name: str, values: list[Any], places: list[str], guide: Guide) -> Table:
    records = [one if isinstance(one, dict) else {"sequence": one} for one in values]
    # Ignored fields go first, since they may be of any form.
    if ignored := guide.ignored_among(chain.from_iterable(records)):
        records = [{field: one[field] for field in one if field not in ignored} for one in records]
    table = _spread_out(name, flatten(records, places, guide), places)
    table.dropped = frozenset(ignored)
    return table


def _spread_out(name: str, records: list[Record], places: list[str]) -> Table:
    fields = list(dict.fromkeys(chain.from_iterable(records)))
    require_dense(len(fields) * len(records), sum(map(len, records)), name)
    if not any(isinstance(value, list) for record in records for value in record.values()):
        columns = {field: _as_array([one.get(field) for one in records]) for field in fields}
        return _Columns(name, pa.record_batch(columns), places.__getitem__)

    lengths = [_count_steps(one, place) for one, place in zip(records, places, strict=True)]
    require_dense(len(fields) * sum(lengths), sum(lengths), name)
    columns = {field: _join_field(field, records, lengths, places) for field in fields}
    owners, starts = np.repeat(np.arange(len(lengths)), lengths), np.cumsum([0, *lengths])
    table = _Columns(
        name,
        pa.record_batch(columns),
        lambda row: f"{places[owners[row]]}, step {row - starts[owners[row]] + 1}",
    )
    table.records = owners.astype(np.int32)
    table.tokens = TOKEN if TOKEN in fields else None
    table.constants = frozenset(
        " ".join(field.split()) for field in fields if not isinstance(records[0].get(field), list)
    )
    return table


def _count_steps(record: Record, place: str) -> int:
    lengths = {name: len(value) for name, value in record.items() if isinstance(value, list)}
    signals = [name for name in lengths if not as_label(name) and as_time(name) != Fit.CERTAIN]
    if not signals or not lengths[signals[0]]:
        raise DataError(f"{place}: expected a list with at least one step")
    for name, length in lengths.items():
        if length != lengths[signals[0]]:
            raise DataError(
                f"{place}: expected {lengths[signals[0]]} values in {name!r:.40}, one for each "
                f"step, got {length}; --ignore leaves a field out"
            )
    return lengths[signals[0]]


def _join_field(
    field: str, records: list[Record], lengths: list[int], places: list[str]
) -> pa.Array:
    values = [record.get(field) for record in records]
    is_list = [isinstance(value, list) for value in values]
    if not any(is_list):
        cells = _as_array(values)
        owners = pa.array(np.repeat(np.arange(len(values)), lengths))
        return pa.DictionaryArray.from_arrays(owners, cells)
    if not all(is_list):
        raise DataError(
            f"{places[is_list.index(not is_list[0])]}: its channels differ from the first "
            f"record's, in {field!r:.40}"
        )
    return _as_array(list(chain.from_iterable(values)))  # type: ignore[arg-type]


def _as_array(values: list[Any]) -> pa.Array:
    if set(map(type, values)) <= {float, type(None)}:
        return pa.array(values, pa.float64())
    with suppress(pa.ArrowException, OverflowError):
        if set(map(type, values)) <= {int, float, type(None)}:
            return pa.array(values)
    return pa.array([None if value is None else str(value) for value in values], pa.string())
