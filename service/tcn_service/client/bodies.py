"""What users hold in Python, as request bodies."""

import io
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from tcn_model.arrays import Array
from tcn_model.errors import InputError
from tcn_service.client.calls import Body

_FILE = "application/octet-stream"
_UNNAMED_INDEX = "__index_level_"


def as_json(fields: Mapping[str, Any]) -> Body:
    """Fields that are None are left out, and NaN becomes a gap."""
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        content = orjson.dumps(given, default=_as_plain)
    except TypeError as error:
        raise InputError(f"expected numbers, strings, lists and dicts: {error}") from None
    if b"null" in content:  # which orjson also writes for an infinity
        for name, value in given.items():
            _refuse_infinity(value, name)
    return Body(content)


def as_data_file(sequences: Any) -> Body | None:
    """None for what only JSON can hold, or what the server best explains the fault of in JSON."""
    if isinstance(sequences, os.PathLike):
        return Body(Path(sequences).read_bytes(), _FILE)
    if is_frame(sequences):
        pq.write_table(_as_table(sequences), file := io.BytesIO(), compression="none")
        return Body(file.getvalue(), _FILE)
    if hasattr(sequences, "__array__"):
        sequences = np.asanyarray(sequences)
        if sequences.ndim != 3:
            return None
    elif not isinstance(sequences, list | tuple):
        return None
    if len(sequences) and all(map(is_frame, sequences)):
        names = [name for name, _ in _numeric_columns(sequences[0])]
        arrays = [_pick(frame, names, at) for at, frame in enumerate(sequences)]
        return _as_npz(arrays, channels=np.array(names, str))
    return _as_npz(list(map(_as_numbers, sequences)))


def is_frame(value: Any) -> bool:
    """Of pandas, Polars or Arrow."""
    return hasattr(value, "columns") and hasattr(value, "__arrow_c_stream__")


def named_steps(frame: Any, channels: Sequence[str] | None) -> list[Any]:
    """A data frame's rows as steps: its columns of these names or, with none, those of numbers."""
    names = channels or [name for name, _ in _numeric_columns(frame)]
    steps: list[Any] = _pick(frame, names).tolist()
    return [dict(zip(channels, step, strict=True)) for step in steps] if channels else steps


def _as_npz(arrays: Sequence[Array | None], **more: Any) -> Body | None:
    whole = [steps for steps in arrays if steps is not None and steps.size]
    if len(whole) < len(arrays) or len({steps.shape[1] for steps in whole}) != 1:
        return None
    with np.errstate(over="ignore"):  # the server refuses an infinity, and names its place
        end_to_end = np.concatenate(whole, dtype=np.float32)
    np.savez(file := io.BytesIO(), sequences=end_to_end, lengths=list(map(len, whole)), **more)
    return Body(file.getvalue(), _FILE)


def _as_numbers(steps: Any) -> Array | None:
    """[time, channels]."""
    if is_frame(steps) or np.ma.is_masked(steps):
        return None
    try:
        values = np.asarray(steps)
    except ValueError:
        return None
    if values.dtype.kind not in "fiu" or values.ndim not in (1, 2):
        return None
    return values if values.ndim == 2 else values[:, None]


def _as_table(frame: Any) -> pa.Table:
    try:
        table = pa.table(frame)
    except (pa.ArrowException, ValueError) as error:
        raise InputError(f"the data frame can't be sent: {error}") from None
    return table.select([name for name in table.column_names if _UNNAMED_INDEX not in name])


def _numeric_columns(frame: Any) -> list[tuple[str, pa.ChunkedArray]]:
    table = _as_table(frame)
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    columns = zip(table.column_names, table.columns, strict=True)
    return [(name, cells) for name, cells in columns if any(kind(cells.type) for kind in kinds)]


def _pick(frame: Any, names: Sequence[str], index: int | None = None) -> Array:
    columns = dict(_numeric_columns(frame))
    if missing := [name for name in names if name not in columns]:
        raise InputError(
            f"{'steps' if index is None else f'sequences[{index}]'}: expected a column of numbers "
            f"named {missing[0]!r}, got {', '.join(columns) or 'none':.200}"
        )
    picked = [columns[name].cast(pa.float64(), safe=False).to_numpy() for name in names]
    return np.column_stack(picked) if picked else np.empty((0, 0))


def _as_plain(value: Any) -> Any:
    if is_frame(value):
        return _as_table(value).to_pylist()
    if hasattr(value, "__array__"):
        return np.asanyarray(value).tolist()  # a masked value becomes None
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
    elif hasattr(value, "__array__"):
        _refuse_infinity(_as_plain(value), place)
