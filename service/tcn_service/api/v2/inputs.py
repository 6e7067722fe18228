"""Reads a request's tensors, as JSON lists or as bytes, into sequences for the model to check."""

import reprlib
import struct
from itertools import chain
from math import prod
from typing import Any, NamedTuple, get_args

import numpy as np

from tcn_model.arrays import Array, Steps
from tcn_model.inputs import InputReader
from tcn_model.spec import ModelSpec
from tcn_service.api.v2.schemas import Datatype, Input
from tcn_service.limits import MOST_SEQUENCES, require_at_most
from tcn_service.problems import Problem

_NUMBERS = {
    name: np.dtype(name.lower().replace("fp", "float")).newbyteorder("<")
    for name in get_args(Datatype)
    if name != "BYTES"
}
STRING_LENGTH = struct.Struct("<I")


class Batch(NamedTuple):
    sequences: list[Steps]
    time: int  # the length to which they were padded


def read_batch(spec: ModelSpec, reader: InputReader, inputs: list[Input]) -> Batch:
    named = {tensor.name: tensor for tensor in inputs}
    if "sequences" not in named or len(named) < len(inputs):
        names = [tensor.name for tensor in inputs]
        raise Problem(f"inputs: expected 'sequences', and optionally 'lengths', got {names}")
    tensor = named["sequences"]
    _require_form(spec, tensor)
    count, time = tensor.shape[:2]
    require_at_most(MOST_SEQUENCES, count, "sequences")

    rows: Any = read_tensor(tensor)
    if spec.channels:
        rows = rows.reshape(count, time, -1)
    if "lengths" in named:  # cut first, since the padding may hold anything
        lengths = _read_lengths(named["lengths"], count, time)
        rows = [row[:length] for row, length in zip(rows, lengths, strict=True)]
    if spec.vocabulary and holds_integers(tensor):
        size = len(spec.vocabulary)
        return Batch([_read_ids(row, size, index) for index, row in enumerate(rows)], time)
    if spec.vocabulary and isinstance(tensor.data, memoryview):
        rows = [_decode(row, index) for index, row in enumerate(rows)]
    return Batch(reader.read_sequences(rows), time)


def _require_form(spec: ModelSpec, tensor: Input) -> None:
    shape, datatype = tensor.shape, tensor.datatype
    if spec.channels is None:
        if datatype != "BYTES" and not holds_integers(tensor):
            raise Problem(f"sequences: expected BYTES tokens or INT64 ids, got {datatype}")
        if len(shape) != 2:
            raise Problem(f"sequences: expected shape [batch, time], got {shape}")
        return
    width = len(spec.channels)
    if datatype == "BYTES":
        raise Problem("sequences: expected FP32 or another type of number, got BYTES")
    if shape[2:] != [width] and (len(shape), width) != (2, 1):
        message = f"sequences: expected shape [batch, time, {width}], got {shape}"
        if len(shape) == 3 and shape[1] == width:
            message += "; this looks like [batch, channels, time], so transpose it"
        raise Problem(message)
    if shape[1:] == [1] and shape[0] > 1 and spec.window > 1:
        raise Problem(
            f"sequences: expected shape [batch, time, 1], got {shape}, which looks like one "
            f"sequence; send it as [1, {shape[0]}, 1], or single steps as [{shape[0]}, 1, 1]"
        )


def _read_lengths(tensor: Input, count: int, time: int) -> list[int]:
    # Triton's batching wants an axis after the batch's, so its clients send [batch, 1].
    if not holds_integers(tensor) or tensor.shape not in ([count], [count, 1]):
        raise Problem(
            f"lengths: expected INT64 of shape [{count}], one for each sequence, "
            f"got {tensor.datatype} of shape {tensor.shape}"
        )
    lengths = read_tensor(tensor).ravel()
    _require_between(1, time, lengths, "lengths", "a length")
    listed: list[int] = lengths.tolist()
    return listed


def _read_ids(ids: Array, vocabulary_size: int, index: int) -> Steps:
    _require_between(0, vocabulary_size - 1, ids, f"sequences[{index}]", "a token id")
    return ids.astype(np.int64)


def _decode(tokens: Array, index: int) -> list[str]:
    try:
        return [token.decode() for token in tokens]
    except UnicodeDecodeError as error:
        place = f"sequences[{index}][{tokens.tolist().index(error.object)}]"
        raise Problem(f"{place}: expected UTF-8 text, got {error.object[:40]!r}") from None


def _require_between(low: int, high: int, values: Array, place: str, thing: str) -> None:
    outside = (values < low) | (values > high)
    if outside.any():
        index = outside.argmax()
        got = reprlib.repr(int(values[index]))
        raise Problem(f"{place}[{index}]: expected {thing} from {low} to {high}, got {got}")


def holds_integers(tensor: Input) -> bool:
    return "INT" in tensor.datatype


def read_tensor(tensor: Input) -> Array:
    """Read a tensor as an array: of objects for strings and JSON's lists, to be checked later.

    Nothing is allocated on the word of `shape` alone.
    """
    count = prod(tensor.shape)
    if not isinstance(tensor.data, memoryview):
        values = _from_json(tensor, count)
    elif tensor.datatype == "BYTES":
        values = np.fromiter(_unpack_strings(tensor, count), object)
    else:
        dtype = _NUMBERS[tensor.datatype]
        if len(tensor.data) != count * dtype.itemsize:
            raise Problem(
                f"{tensor.name}: expected {count * dtype.itemsize:,} bytes for {tensor.datatype} "
                f"of shape {tensor.shape}, got {len(tensor.data):,}"
            )
        values = np.frombuffer(tensor.data, dtype)
    return values.reshape(tensor.shape)


def _unpack_strings(tensor: Input, count: int) -> list[bytes]:
    content, end = bytes(tensor.data), 0
    strings: list[bytes] = []
    while len(strings) < count and (start := end + STRING_LENGTH.size) <= len(content):
        end = start + STRING_LENGTH.unpack_from(content, end)[0]
        strings.append(content[start:end])
    if len(strings) < count or end != len(content):
        raise Problem(
            f"{tensor.name}: expected {count:,} strings for shape {tensor.shape}, each after its "
            f"4-byte length, got {len(content):,} bytes that hold "
            f"{'more' if len(strings) == count and end < len(content) else 'fewer'}"
        )
    return strings


def _from_json(tensor: Input, count: int) -> Array:
    values = tensor.data
    if not isinstance(values, list | np.ndarray):
        raise Problem(f"{tensor.name}: expected data to be a list, got {reprlib.repr(values)}")
    if len(values) and isinstance(values[0], list):
        values = _flatten(tensor)
    if len(values) != count:
        raise Problem(
            f"{tensor.name}: expected {count:,} values for shape {tensor.shape}, "
            f"got {len(values):,}"
        )
    if holds_integers(tensor) and set(map(type, values)) != {int}:
        odd = next(value for value in values if type(value) is not int)
        raise Problem(
            f"{tensor.name}: expected whole numbers for {tensor.datatype}, got {reprlib.repr(odd)}"
        )
    return values if isinstance(values, np.ndarray) else np.fromiter(values, object, count)


def _flatten(tensor: Input) -> list[Any]:
    level = [tensor.data]
    for axis, size in enumerate(tensor.shape):
        for index, items in enumerate(level):
            if not isinstance(items, list) or len(items) != size:
                place = "".join(f"[{at}]" for at in np.unravel_index(index, tensor.shape[:axis]))
                got = f"{len(items):,}" if isinstance(items, list) else reprlib.repr(items)
                raise Problem(
                    f"{tensor.name}{place}: expected a list of {size:,} for shape {tensor.shape}, "
                    f"got {got}"
                )
        level = list(chain.from_iterable(level))
    return level
