"""Reads JSON records as a table. One that holds a whole sequence gets a row for each step."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from tcn_model.data.guide import Guide
from tcn_model.data.labels.sets import Record, spell_label_lists
from tcn_model.data.names import Fit, as_label, as_time, key, rate_in
from tcn_model.data.source import Source
from tcn_model.data.tables.table import InMemoryTable, Table
from tcn_model.data.values import has_channels_first, require_dense
from tcn_model.errors import DataError

TOKEN = "token"
_GENERIC = {"sequence", "steps", "values", "series", "data", "signal", "tokens", "channels"}
_LONGEST_VECTOR = 4


def json_table(source: Source, guide: Guide) -> Table:
    try:
        records = _records_in(json.loads("".join(source.lines())))
        places = [f"{source.name}, record {number + 1}" for number in range(len(records))]
    except json.JSONDecodeError, RecursionError, OverflowError:
        placed = list(_lines(source))
        places, records = [place for place, _ in placed], [record for _, record in placed]
    except UnicodeError:
        raise
    except ValueError:
        raise DataError(f"{source.name}: a number in it is far too long") from None
    return table_of_records(source.name, records, places, guide)


def _records_in(document: Any) -> list[Any]:
    """Find a document's records: an array, perhaps wrapped; sequences and labels; or just one."""
    if isinstance(document, dict):
        sequences = document.get("sequences", document.get("X"))
        if isinstance(sequences, list) and sequences and isinstance(sequences[0], list):
            labels = document.get("labels", document.get("y"))
            if not isinstance(labels, list) or len(labels) != len(sequences):
                return [{"sequence": steps} for steps in sequences]
            return [{"sequence": x, "label": y} for x, y in zip(sequences, labels, strict=True)]
        holders = [one for one in [document, *document.values()] if _named_matrix(one)]
        if len(holders) == 1:
            return [_named_matrix(holders[0])]
        wrapped = [value for value in document.values() if _are_sequence_records(value)]
        return wrapped[0] if len(wrapped) == 1 else [document]
    is_records = isinstance(document, list) and all(isinstance(one, dict) for one in document)
    return list(document) if is_records else [document]


def _named_matrix(fields: Any) -> Record | None:
    """Make a record of fields that hold rows of values, a name for each column, and their rate."""
    if not isinstance(fields, dict):
        return None
    lists = [one for one in fields.values() if isinstance(one, list) and one]
    matrices = [one for one in lists if all(isinstance(row, list) for row in one)]
    headings = [one for one in lists if all(isinstance(item, dict) for item in one)]
    if len(matrices) != 1 or len(headings) != 1:
        return None
    [rows], channels = matrices, [str(one.get("name", "")) for one in headings[0]]
    if {len(row) for row in rows} != {len({*channels} - {""})} or len(rows[0]) != len(channels):
        return None
    record = {name: one for name, one in fields.items() if not isinstance(one, list | dict)}
    for name, value in list(record.items()):
        if rate := rate_in(name, value):
            del record[name]
            record["time_s"] = (np.arange(len(rows)) / rate).tolist()
    return record | dict(zip(channels, map(list, zip(*rows, strict=True)), strict=True))


def _are_sequence_records(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and any(isinstance(field, list) for field in first.values())


def _lines(source: Source) -> Iterator[tuple[str, Any]]:
    for place, line in source.placed_lines(comments=("//", "#", "```")):
        try:
            yield place, json.loads(line)
        except json.JSONDecodeError as error:
            raise DataError(f"{place}, column {error.colno}: not valid JSON: {error.msg}") from None
        except ValueError, RecursionError:
            raise DataError(f"{place}: it is nested too deeply, or a number is too long") from None


def table_of_records(name: str, values: list[Any], places: list[str], guide: Guide) -> Table:
    records = [one if isinstance(one, dict) else {"sequence": one} for one in values]
    # Ignored fields go first, since they may be of any form.
    if ignored := guide.ignored_among(chain.from_iterable(records)):
        records = [{field: one[field] for field in one if field not in ignored} for one in records]
    table = _spread_out(name, flatten(records, places, guide), places)
    table.dropped, table.has_every_column = frozenset(ignored), False
    return table


def _spread_out(name: str, records: list[Record], places: list[str]) -> Table:
    fields = list(dict.fromkeys(chain.from_iterable(records)))
    require_dense(len(fields) * len(records), sum(map(len, records)), name)
    if not any(isinstance(value, list) for record in records for value in record.values()):
        columns = {field: _as_array([one.get(field) for one in records]) for field in fields}
        return InMemoryTable(name, pa.record_batch(columns), places.__getitem__)

    lengths = [_count_steps(one, place) for one, place in zip(records, places, strict=True)]
    require_dense(len(fields) * sum(lengths), sum(lengths), name)
    columns = {field: _join_field(field, records, lengths, places) for field in fields}
    owners, starts = np.repeat(np.arange(len(lengths)), lengths), np.cumsum([0, *lengths])
    table = InMemoryTable(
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


def flatten(records: list[Record], places: list[str], guide: Guide) -> list[Record]:
    """Flatten records, so that each field is one value or a list with a value for each step."""
    spell_label_lists(records, guide)
    are_readings = _are_readings(records, guide)
    generic = _GENERIC - set(map(key, guide.stated_names()))

    flat = []
    for record, place in zip(records, places, strict=True):
        if any(isinstance(value, list | dict) for value in record.values()):
            fields = _vectors(record) if are_readings else _sequences(record, place, generic, guide)
            record = _checked(list(fields), place, are_readings)
        flat.append(record)
    return flat


def _are_readings(records: list[Record], guide: Guide) -> bool:
    """Whether each record is one timed step, so that a short list, as in `acc`, is a vector."""
    first = records[0] if records else {}
    times = [key(name) for name in first if as_time(name) and not isinstance(first[name], list)]
    sizes = {len(one) for record in records for one in record.values() if isinstance(one, list)}
    is_chosen = any(key(name) in times for name in guide.chosen.time)
    is_known = any(f"{name}_0" in guide.known.channels for name in first)
    return is_chosen or (bool(times) and (is_known or max(sizes, default=0) <= _LONGEST_VECTOR))


def _vectors(record: Record) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, list | dict):
            parts = value.items() if isinstance(value, dict) else enumerate(value)
            yield from ((f"{name}_{part}", one) for part, one in parts)
        else:
            yield name, value


def _sequences(
    record: Record, place: str, generic: set[str], guide: Guide
) -> Iterator[tuple[str, Any]]:
    """Yield a record's flat fields. A nested one prefixes its name, unless that says nothing."""
    alone = sum(isinstance(value, list | dict) for value in record.values()) == 1
    for name, value in record.items():
        first = value[0] if isinstance(value, list) and value else None
        is_generic = key(name) in generic
        parts: Iterable[tuple[Any, Any]] = [("", value)]
        if isinstance(value, dict):
            name, parts = "" if is_generic else f"{name}_", value.items()
        elif isinstance(first, dict):
            parts = _transposed(value, f"{place}, {name!r:.40}")
            name = "" if is_generic or alone else f"{name}_"
        elif isinstance(first, list):
            parts = _channels(value, f"{place}, {name!r:.40}", guide)
            name = "channel_" if is_generic or alone else f"{name}_"
        elif isinstance(value, list) and (is_generic or (alone and key(name) == "target")):
            name = TOKEN if isinstance(first, str) or guide.next_token else "channel_0"
        yield from ((f"{name}{part}", one) for part, one in parts)


def _checked(fields: list[tuple[str, Any]], place: str, is_reading: bool) -> Record:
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
