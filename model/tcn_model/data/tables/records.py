"""Records as a table. One that holds a whole sequence is spread out into a row for each step."""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tcn_model.data.guide import Guide
from tcn_model.data.names import Fit, as_label, as_time, key
from tcn_model.data.tables.table import Table, distinct_names
from tcn_model.data.values import has_channels_first, require_dense
from tcn_model.errors import DataError

_GENERIC = {"sequence", "steps", "values", "series", "data", "signal", "tokens", "channels"}
_TOKEN = "token"
_LONGEST_VECTOR = 4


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


def table_of_records(name: str, records: list[Any], places: list[str], guide: Guide) -> Table:
    ignored = set(map(key, (*guide.chosen.ignore, *guide.known.ignore)))
    stated = set(map(key, guide.stated_names()))
    records = [one if isinstance(one, dict) else {"sequence": one} for one in records]
    records = (
        [{field: one[field] for field in one if key(field) not in ignored} for one in records]
        if ignored
        else records
    )
    are_readings = _are_readings(records, guide)
    records = [
        _flattened(record, place, stated, are_readings, guide)
        for record, place in zip(records, places, strict=True)
    ]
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
    table.tokens = _TOKEN if _TOKEN in fields else None
    table.constants = frozenset(
        " ".join(field.split()) for field in fields if not isinstance(records[0].get(field), list)
    )
    return table


def _are_readings(records: list[dict[str, Any]], guide: Guide) -> bool:
    """Whether each record is one timed step, so that a short list, as in `acc`, is a vector."""
    first = records[0] if records else {}
    times = [key(field) for field in first if as_time(field) and not isinstance(first[field], list)]
    sizes = {len(one) for record in records for one in record.values() if isinstance(one, list)}
    is_stated = any(key(field) in times for field in (*guide.chosen.time, *guide.known.time))
    return is_stated or (bool(times) and max(sizes, default=0) <= _LONGEST_VECTOR)


def _flattened(
    record: dict[str, Any], place: str, stated: set[str], is_reading: bool, guide: Guide
) -> dict[str, Any]:
    """The record with a value or a flat list in each field, however it was nested."""
    if not any(isinstance(value, list | dict) for value in record.values()):
        return record
    fields: list[tuple[str, Any]] = []
    alone = sum(isinstance(value, list | dict) for value in record.values()) == 1
    for name, value in record.items():
        first = value[0] if isinstance(value, list) and value else None
        is_generic = key(name) in _GENERIC and key(name) not in stated
        prefix = "" if is_generic else f"{name}_"
        if isinstance(value, dict):
            fields += [(prefix + inner, one) for inner, one in value.items()]
        elif isinstance(value, list) and is_reading:
            fields += [(f"{name}_{at}", one) for at, one in enumerate(value)]
        elif isinstance(first, dict):
            fields += [
                (("" if alone else prefix) + inner, one)
                for inner, one in _transposed(value, f"{place}, {name!r:.40}")
            ]
        elif isinstance(first, list):
            prefix = "channel_" if is_generic or alone else prefix
            fields += [
                (f"{prefix}{at}", one)
                for at, one in _channels(value, f"{place}, {name!r:.40}", guide)
            ]
        elif isinstance(value, list) and (is_generic or (alone and key(name) == "target")):
            fields.append((_TOKEN if isinstance(first, str) else "channel_0", value))
        else:
            fields.append((name, value))
    for name, count in Counter(name for name, _ in fields).items():
        if count > 1:
            raise DataError(f"{place}: two of its fields would both be the channel {name!r:.40}")
    for name, value in fields:
        inner = value[0] if isinstance(value, list) and value and not is_reading else value
        if isinstance(inner, list | dict) and inner:
            raise DataError(f"{place}: {name!r:.40} is nested more deeply than steps of channels")
    return dict(fields)


def _channels(matrix: list[Any], place: str, guide: Guide) -> Iterable[tuple[Any, list[Any]]]:
    if has_channels_first(len(matrix), len(matrix[0]), place, guide):
        return enumerate(matrix)
    return _transposed(matrix, place)


def _transposed(steps: list[Any], place: str) -> Iterable[tuple[Any, list[Any]]]:
    first = steps[0]
    for number, step in enumerate(steps, 1):
        alike = isinstance(step, type(first)) and len(step) == len(first)
        if not alike or (isinstance(first, dict) and step.keys() != first.keys()):
            raise DataError(
                f"{place}, step {number}: expected {len(first)} channels, as in step 1, "
                f"got {step!r:.60}"
            )
    if isinstance(first, dict):
        return [(name, [step[name] for step in steps]) for name in first]
    return enumerate(map(list, zip(*steps, strict=True)))


def _count_steps(record: dict[str, Any], place: str) -> int:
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
