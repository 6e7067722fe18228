"""Turns what users hold in Python into JSON, and data frames into steps.

A data frame is one of pandas, Polars or Arrow, and its columns go by name.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from tcn_model.arrays import Array
from tcn_model.data.names import are_unnamed, finder, match_channels, may_be_a_channel
from tcn_model.errors import DataError, InputError

_UNNAMED_INDEX = "__index_level_"
_NUMBERS = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal


def as_json(fields: Mapping[str, Any]) -> bytes:
    """Write an object. Fields that are None are left out, and NaN becomes a gap."""
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        content = orjson.dumps(given, default=_as_serializable)
    except TypeError as error:
        raise InputError(f"expected numbers, strings, lists and dicts: {error}") from None
    if b"null" in content:  # which orjson also writes for an infinity
        for name, value in given.items():
            _refuse_infinity(value, name)
    return content


def is_float_array(value: Any) -> bool:
    return type(value) is np.ndarray and value.ndim > 0 and value.dtype in (np.float32, np.float64)


def _as_serializable(value: Any) -> Any:
    if not is_float_array(value):
        return _as_plain(value)
    steps = np.ascontiguousarray(value)
    return orjson.Fragment(orjson.dumps(steps, option=orjson.OPT_SERIALIZE_NUMPY))


def _as_plain(value: Any) -> Any:
    if is_frame(value):
        return as_table(value).to_pylist()
    if hasattr(value, "__array__"):
        values = np.asanyarray(value)
        if not (fields := values.dtype.names):
            return values.tolist()  # a masked value becomes None
        return list(values) if values.ndim else dict(zip(fields, values.tolist(), strict=True))
    if hasattr(value, "model_dump"):
        return value.model_dump(exclude_none=True)
    raise TypeError


def _refuse_infinity(value: Any, place: str) -> None:
    if isinstance(value, float):
        if math.isinf(value):
            raise InputError(f"{place}: expected a finite number, got {value}")
    elif isinstance(value, dict | list | tuple):
        for at, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_infinity(item, f"{place}[{at!r}]")
    elif hasattr(value, "__array__") and (not is_float_array(value) or np.isinf(value).any()):
        _refuse_infinity(_as_plain(value), place)


def is_frame(value: Any) -> bool:
    """Tell a data frame. A list of pandas rows counts, since their values too go by name."""
    return _are_rows(value) or (hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__"))


def _are_rows(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_is_row, value))


def _is_row(value: Any) -> bool:
    index = getattr(value, "index", None)
    return getattr(index, "inferred_type", None) == "string" and value.ndim == 1


def as_table(frame: Any) -> pa.Table:
    try:
        table = (
            pa.Table.from_pylist(list(map(dict, frame))) if _are_rows(frame) else pa.table(frame)
        )
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"the data frame can't be sent: {error}") from None
    return table.select([name for name in table.column_names if _UNNAMED_INDEX not in name])


def read_frame(
    frame: Any, channels: Sequence[str] | None, place: str
) -> tuple[Array, Sequence[str]]:
    """Take these channels from a frame, as [time, channels], and say what it calls them.

    Where they are only numbered, and the frame doesn't use those names, they are its columns of
    numbers that have no other role.
    """
    if channels is None:
        raise InputError(f"{place}: expected tokens, such as one column, got a whole data frame")
    table, kinds = as_table(frame), (*_NUMBERS, pa.types.is_null)  # a column of None is gaps
    numeric = [one.name for one in table.schema if any(is_kind(one.type) for is_kind in kinds)]
    if are_unnamed(channels) and not any(map(finder(table.column_names), channels)):
        names = [name for name in numeric if may_be_a_channel(name)]
        channels = [names[at] for at in channel_order(names, channels, place)]
    find = finder(numeric)
    if missing := [name for name in channels if find(name) is None]:
        raise InputError(
            f"{place}: expected a column of numbers named {missing[0]!r}, "
            f"got {', '.join(numeric) or 'none':.200}"
        )
    columns = dict(zip(table.column_names, table.columns, strict=True))
    picked = [columns[find(name)].cast(pa.float64(), safe=False) for name in channels]
    return np.column_stack([cells.to_numpy() for cells in picked]), channels


def channel_order(given: Sequence[str], wanted: Sequence[str], place: str) -> list[int]:
    """Find where each wanted channel is among those given, by the rules of data files."""
    try:
        return match_channels(given, wanted, place)
    except DataError as error:
        raise InputError(str(error)) from None
