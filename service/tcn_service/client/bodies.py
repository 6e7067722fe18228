"""What users hold in Python, as request bodies."""

import io
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow.parquet as pq

from tcn_model.arrays import Array
from tcn_model.errors import InputError
from tcn_service.client.calls import Body
from tcn_service.client.frames import as_steps, as_table, channel_columns, is_frame

_FILE = "application/octet-stream"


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
        pq.write_table(as_table(sequences), file := io.BytesIO(), compression="none")
        return Body(file.getvalue(), _FILE)
    if hasattr(sequences, "__array__"):
        sequences = np.asanyarray(sequences)
        if sequences.ndim != 3:
            return None
    elif not isinstance(sequences, list | tuple):
        return None
    return _as_npz(list(map(_as_numbers, sequences)))


def frames_as_data_file(frames: Sequence[Any], channels: tuple[str, ...] | None) -> Body | None:
    names = channel_columns(frames[0], channels, "sequences[0]")
    arrays = [as_steps(frame, names, f"sequences[{at}]") for at, frame in enumerate(frames)]
    return _as_npz(arrays, channels=np.array(channels, str))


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
    if values.shape == (1,):  # it may be a step, which only the server can judge
        return None
    return values if values.ndim == 2 else values[:, None]


def _as_plain(value: Any) -> Any:
    if is_frame(value):
        return as_table(value).to_pylist()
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
