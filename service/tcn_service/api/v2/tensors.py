"""Tensors on the wire, as JSON lists or as bytes, to and from arrays."""

import reprlib
import struct
from collections.abc import Iterable
from itertools import chain
from math import prod
from typing import Any, get_args

import numpy as np

from tcn_model.arrays import Array
from tcn_service.api.v2.schemas import Datatype, Input
from tcn_service.problems import Problem

_NUMBERS = {
    name: np.dtype(name.lower().replace("fp", "float")).newbyteorder("<")
    for name in get_args(Datatype)
    if name != "BYTES"
}
_STRING_LENGTH = struct.Struct("<I")


def holds_integers(tensor: Input) -> bool:
    return "INT" in tensor.datatype


def read_tensor(tensor: Input) -> Array:
    """Strings and JSON's lists give arrays of objects, which the model's reader then checks.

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


def pack_strings(strings: Iterable[str]) -> bytes:
    return b"".join([_STRING_LENGTH.pack(len(one)) + one for one in map(str.encode, strings)])


def _unpack_strings(tensor: Input, count: int) -> list[bytes]:
    content, end = bytes(tensor.data), 0
    strings: list[bytes] = []
    while len(strings) < count and (start := end + _STRING_LENGTH.size) <= len(content):
        end = start + _STRING_LENGTH.unpack_from(content, end)[0]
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
