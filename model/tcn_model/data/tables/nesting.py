"""Flattens records, so that each field is one value or a list with a value for each step."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from tcn_model.data.guide import Guide
from tcn_model.data.names import as_time, key
from tcn_model.data.tables.label_lists import Record, spell_label_lists
from tcn_model.data.values import has_channels_first
from tcn_model.errors import DataError

TOKEN = "token"
_GENERIC = {"sequence", "steps", "values", "series", "data", "signal", "tokens", "channels"}
_LONGEST_VECTOR = 4


def flatten(records: list[Record], places: list[str], guide: Guide) -> list[Record]:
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
    """A field's name goes in front of its channels' names, unless it says nothing."""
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
