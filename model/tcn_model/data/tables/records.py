"""JSON Lines and Parquet. A record that holds a whole sequence is spread out into rows."""

import json
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from tcn_model.data.names import key, label_rank, numbered_channels, time_rank
from tcn_model.data.source import Source
from tcn_model.data.tables.table import Table, distinct_names
from tcn_model.data.values import require_dense
from tcn_model.errors import DataError

_GENERIC = {"sequence", "steps", "values", "series", "data", "signal", "tokens"}


class _Columns(Table):
    def __init__(self, name: str, block: pa.RecordBatch, locate: Callable[[int], str]) -> None:
        self.name = name
        self._block = block.rename_columns(distinct_names(block.schema.names, name))
        self._locate = locate
        self.take_sample(self._block.schema.names)

    def blocks(self, columns: Sequence[str]) -> Generator[pa.RecordBatch]:
        yield self._block.select(columns)

    def locate(self, row: int) -> str:
        return self._locate(row)


class _Parquet(Table):
    def __init__(self, source: Source, stored: list[str]) -> None:
        self.name = source.name
        self._source = source
        self._stored = dict(zip(distinct_names(stored, self.name), stored, strict=True))
        self.take_sample(list(self._stored))

    def blocks(self, columns: Sequence[str]) -> Generator[pa.RecordBatch]:
        stored = [self._stored[name] for name in columns]
        for block in _parquet_blocks(self._source, stored):
            yield block.select(stored).rename_columns(list(columns))

    def locate(self, row: int) -> str:
        return f"{self.name}, row {row + 1}"


def _parquet_blocks(source: Source, columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    # Sizes are counted as blocks come: asking a damaged file for them aborts the whole process.
    size, rows = 0, 2**16 if source.most_bytes is None else 256
    with source.open() as file:
        for block in parquet.ParquetFile(file).iter_batches(
            rows, columns=columns, use_threads=False
        ):
            block.validate(full=True)
            size += block.nbytes
            source.require_within_limit(size)
            yield block


def parquet_table(source: Source) -> Table:
    with source.open() as file:
        schema = parquet.ParquetFile(file).schema_arrow
    if not any(map(pa.types.is_nested, schema.types)):
        return _Parquet(source, schema.names)
    records = [record for block in _parquet_blocks(source) for record in block.to_pylist()]
    places = [f"{source.name}, row {row + 1}" for row in range(len(records))]
    return _from_records(source.name, records, places)


def json_table(source: Source) -> Table:
    placed = list(_json_values(source))
    return _from_records(source.name, [value for _, value in placed], [at for at, _ in placed])


def _json_values(source: Source) -> Iterator[tuple[str, Any]]:
    """A value from each line; or the items of one JSON array, or of a request's `sequences`."""
    with suppress(ValueError, RecursionError):
        whole = json.loads("".join(source.lines()))
        if isinstance(whole, dict) and isinstance(whole.get("sequences"), list):
            whole = [{"sequence": steps} for steps in whole["sequences"]]
        is_records = isinstance(whole, list) and all(isinstance(one, dict) for one in whole)
        for number, value in enumerate(whole if is_records else [whole], 1):
            yield f"{source.name}, record {number}", value
        return
    for place, line in source.placed_lines(comments=("//", "#", "```")):
        try:
            yield place, json.loads(line)
        except json.JSONDecodeError as error:
            raise DataError(f"{place}, column {error.colno}: not valid JSON: {error.msg}") from None
        except (ValueError, RecursionError):
            raise DataError(f"{place}: it is nested too deeply, or a number is too long") from None


def _from_records(name: str, records: list[Any], places: list[str]) -> Table:
    records = [one if isinstance(one, dict) else {"sequence": one} for one in records]
    nested = any(isinstance(value, list) for one in records for value in one.values())
    spread = [
        _spread(one, place) if nested else one for one, place in zip(records, places, strict=True)
    ]
    names = list(dict.fromkeys(chain.from_iterable(spread)))
    require_dense(len(names) * len(spread), sum(map(len, spread)), name)
    if not nested:
        columns = {field: _as_array([one.get(field) for one in spread]) for field in names}
        return _Columns(name, pa.record_batch(columns), places.__getitem__)

    lengths = [_count_steps(one, place) for one, place in zip(spread, places, strict=True)]
    require_dense(len(names) * sum(lengths), sum(lengths), name)
    columns = {field: _join_field(field, spread, lengths, places) for field in names}
    owners, starts = np.repeat(np.arange(len(lengths)), lengths), np.cumsum([0, *lengths])
    table = _Columns(
        name,
        pa.record_batch(columns),
        lambda row: f"{places[owners[row]]}, step {row - starts[owners[row]] + 1}",
    )
    table.records = owners.astype(np.int32)
    table.constants = frozenset(
        " ".join(field.split()) for field in names if not isinstance(spread[0].get(field), list)
    )
    return table


def _spread(record: dict[str, Any], place: str) -> dict[str, Any]:
    """The record with a flat list for each channel, however its steps were written."""
    fields: dict[str, Any] = {}
    for name, value in record.items():
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(value, dict):
            fields |= {inner: one for inner, one in value.items() if isinstance(one, list)}
        elif isinstance(first, list | dict):
            fields |= _transposed(value, f"{place}, {name!r:.40}")
        elif isinstance(value, list) and key(name) in _GENERIC:
            fields["token" if isinstance(first, str) else numbered_channels(1)[0]] = value
        else:
            fields[name] = value
    return fields


def _transposed(steps: list[Any], place: str) -> dict[str, list[Any]]:
    first = steps[0]
    for number, step in enumerate(steps, 1):
        alike = isinstance(step, type(first)) and len(step) == len(first)
        if not alike or (isinstance(first, dict) and step.keys() != first.keys()):
            raise DataError(
                f"{place}, step {number}: expected {len(first)} channels, as in step 1, "
                f"got {step!r:.60}"
            )
    if isinstance(first, dict):
        return {name: [step[name] for step in steps] for name in first}
    columns = map(list, zip(*steps, strict=True))
    return dict(zip(numbered_channels(len(first)), columns, strict=True))


def _count_steps(record: dict[str, Any], place: str) -> int:
    lengths = {name: len(value) for name, value in record.items() if isinstance(value, list)}
    signals = [name for name in lengths if not label_rank(name) and time_rank(name) < 2]
    if not signals or not lengths[signals[0]]:
        raise DataError(f"{place}: expected a list with at least one step")
    for name, length in lengths.items():
        if length != lengths[signals[0]]:
            raise DataError(
                f"{place}: expected {lengths[signals[0]]} values in {name!r:.40}, one for each "
                f"step, got {length}"
            )
    return lengths[signals[0]]


def _join_field(
    field: str, records: list[dict[str, Any]], lengths: list[int], places: list[str]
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
