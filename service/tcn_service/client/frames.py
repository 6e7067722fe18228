"""Data frames, of pandas, Polars or Arrow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Array
from tcn_model.data.names import are_unnamed, finder, may_be_a_channel
from tcn_model.errors import InputError

_UNNAMED_INDEX = "__index_level_"
_NUMBERS = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal


def is_frame(value: Any) -> bool:
    """A list of pandas rows counts, since their values too go by name and not by position."""
    return _are_rows(value) or (hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__"))


def _are_rows(value: Any) -> bool:
    return isinstance(value, list | tuple) and bool(value) and all(map(_is_row, value))


def _is_row(value: Any) -> bool:
    index = getattr(value, "index", None)
    return getattr(index, "inferred_type", None) == "string" and value.ndim == 1


def are_frames(values: Any) -> bool:
    return isinstance(values, list | tuple) and bool(values) and all(map(is_frame, values))


def as_table(frame: Any) -> pa.Table:
    try:
        table = (
            pa.Table.from_pylist(list(map(dict, frame))) if _are_rows(frame) else pa.table(frame)
        )
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"the data frame can't be sent: {error}") from None
    return table.select([name for name in table.column_names if _UNNAMED_INDEX not in name])


def channel_columns(frame: Any, channels: tuple[str, ...] | None, place: str) -> Sequence[str]:
    """The model's channels or, if those have no names, the numbers that have no other role."""
    if channels is None:
        raise InputError(f"{place}: expected tokens, such as one column, got a whole data frame")
    if not are_unnamed(channels):
        return channels
    names = [name for name in _numeric_columns(frame) if may_be_a_channel(name)]
    if len(names) != len(channels):
        raise InputError(
            f"{place}: expected {len(channels)} channels, got {len(names)} "
            f"({', '.join(names) or 'none':.200}); send just their columns, or an array"
        )
    return names


def as_steps(frame: Any, names: Sequence[str], place: str) -> Array:
    """[time, channels]. As in a data file, a name may be in another case or spacing."""
    columns = _numeric_columns(frame)
    find = finder(columns)
    if missing := [name for name in names if find(name) is None]:
        raise InputError(
            f"{place}: expected a column of numbers named {missing[0]!r}, "
            f"got {', '.join(columns) or 'none':.200}"
        )
    picked = [columns[found] for name in names if (found := find(name)) is not None]
    return np.column_stack([cells.cast(pa.float64(), safe=False).to_numpy() for cells in picked])


def _numeric_columns(frame: Any) -> dict[str, pa.ChunkedArray]:
    """A column of nothing but None counts, as gaps."""
    table, kinds = as_table(frame), (*_NUMBERS, pa.types.is_null)
    columns = zip(table.column_names, table.columns, strict=True)
    return {name: cells for name, cells in columns if any(kind(cells.type) for kind in kinds)}
