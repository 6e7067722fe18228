"""Reads JSON, turning large blocks of numbers straight into arrays.

simdjson does that with no Python object for each number, which the other parsers all make.
"""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import simdjson
from pydantic import BaseModel, ValidationError

from tcn_model.arrays import Array
from tcn_model.errors import describe_fields
from tcn_service.limits import MOST_JSON_DEPTH, MOST_JSON_LISTS, MOST_SEQUENCES, require_at_most
from tcn_service.problems import Problem

_WORTH_ARRAYS = 1500  # bytes
_WORTH_PIECES = 2**19  # bytes, which one call would parse for milliseconds with the GIL held
_NUMBERS_AND_SPACES = b"0123456789.+-eE \t\r\n"
_AS_MOVES = bytes.maketrans(b'[{]}"', b"\1\1\xff\xff\0")  # in depth, as int8
_NO_SIGNS = bytes(set(range(256)) - set(b'[{]}"'))
_SLICE_BYTES = 2**17
_BATCH_OPENING = re.compile(rb'\s*\{\s*"sequences"\s*:\s*\[(?=\s*\[(?P<nested>\s*\[)?)')
_BETWEEN_SEQUENCES = [re.compile(end + rb"\s*,(?=\s*\[)") for end in (rb"\]", rb"\]\s*\]")]
_MOST_FIELDS = 16  # simdjson finds a field by searching, so many would take quadratic time
_WITH_STEPS = {"sequences", "steps", "history", "inputs"}
# What simdjson, NumPy and orjson raise for anything but rectangular blocks of numbers.
_NOT_BLOCKS = AttributeError, LookupError, TypeError, ValueError


def parse[Schema: BaseModel](content: bytes | str, schema: type[Schema]) -> Schema:
    return validate(load(content.encode() if isinstance(content, str) else content), schema)


def load_block(content: bytes) -> Array:
    """Load a list of numbers, or of equal lists of them. Anything else is a ValueError."""
    try:
        steps: Array = _load_with_arrays(b'{"steps":%b}' % content)["steps"]
    except (*_NOT_BLOCKS, RuntimeError) as error:
        raise ValueError("expected a block of numbers") from error
    return steps


def validate[Schema: BaseModel](
    value: Any, schema: type[Schema], place: str = "the body"
) -> Schema:
    if not isinstance(value, dict):
        fields = ", ".join(schema.model_fields)
        raise Problem(f"{place}: expected a JSON object with {fields}, got {_kind(value)}")
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        prefix = "" if place == "the body" else f"{place}."
        raise Problem(prefix + describe_fields(error)) from None


def load(content: bytes) -> Any:
    try:
        return _load_large(content) if len(content) > _WORTH_ARRAYS else orjson.loads(content)
    except ValueError, RuntimeError:
        return _load_or_explain(content)


def _load_or_explain(content: bytes) -> Any:
    """Use Python's parser, which takes NaN and huge numbers, whose place the reader then names."""
    if _depth(content) >= MOST_JSON_DEPTH:  # it has no limit but the size of the thread's stack
        raise Problem(
            f"the body is nested far too deeply; expected fewer than {MOST_JSON_DEPTH:,} levels"
        )
    try:
        return json.loads(content)
    except ValueError as error:
        raise Problem(f"the body is not valid JSON: {error}") from None


def _depth(content: bytes) -> int:
    unescaped = content.replace(b"\\\\", b"").replace(b'\\"', b"")
    signs = np.frombuffer(unescaped.translate(_AS_MOVES, _NO_SIGNS), np.int8)
    is_in_string = np.logical_xor.accumulate(signs == 0)
    return int(np.where(is_in_string, 0, signs).cumsum(dtype=np.int32).max(initial=0))


def _load_large(content: bytes) -> Any:
    if len(content) <= _WORTH_PIECES:
        try:
            return _load_with_arrays(content)
        except _NOT_BLOCKS:
            return orjson.loads(content)
    starts = range(0, len(content), _SLICE_BYTES)
    count = sum(content.count(sign, at, at + _SLICE_BYTES) for at in starts for sign in b"[{")
    require_at_most(MOST_JSON_LISTS, count, "JSON lists and objects")
    with suppress(*_NOT_BLOCKS):
        return _load_in_slices(content)
    return _in_pieces(simdjson.Parser().parse(content))


def _load_in_slices(content: bytes) -> dict[str, Any]:
    """Load a batch some sequences at a time. Slices that each parse add up to a body that does."""
    if not (opening := _BATCH_OPENING.match(content)):
        return _load_with_arrays(content)
    between, at = _BETWEEN_SEQUENCES[bool(opening["nested"])], opening.end()
    sequences: list[Array] = []
    while found := between.search(content, at + _SLICE_BYTES, at + 4 * _SLICE_BYTES):
        # There is a second field only if the list of sequences ended within the slice.
        [more] = _load_with_arrays(b'{"sequences":[%b]}' % content[at : found.end() - 1]).values()
        sequences += more
        require_at_most(MOST_SEQUENCES, len(sequences), "sequences")
        at = found.end()
    body = _load_with_arrays(opening[0] + content[at:])
    body["sequences"][:0] = sequences
    return body


def _load_with_arrays(content: bytes) -> dict[str, Any]:
    """Load an object with its steps as arrays, or raise one of `_NOT_BLOCKS`.

    simdjson flattens whatever nesting it meets. So the result is written out again without its
    numbers, and must have the brackets and commas that the body has.
    """
    document: Any = simdjson.Parser().parse(content)
    if _WITH_STEPS.isdisjoint(document.keys()):
        raise LookupError("it has no steps")
    body = _with_arrays(document)
    written = orjson.dumps(body, default=_outline)
    if written.translate(None, _NUMBERS_AND_SPACES) != content.translate(None, _NUMBERS_AND_SPACES):
        raise ValueError("its steps are uneven")
    return body


def _with_arrays(node: Any) -> dict[str, Any]:
    if len(node) > _MOST_FIELDS:
        raise LookupError("no body has so many fields")
    fields = {name: node[name] for name in node}
    for name, value in fields.items():
        if not isinstance(value, simdjson.Array):
            fields[name] = _in_pieces(value)
        elif name == "sequences":
            require_at_most(MOST_SEQUENCES, len(value), name)
            fields[name] = list(map(_as_array, value))
        elif name in ("steps", "history"):
            fields[name] = _as_array(value)
        elif name == "inputs":  # tensors, under /v2
            fields[name] = list(map(_with_arrays, value))
        elif name == "data" and fields.get("datatype") in ("FP32", "FP64"):
            fields[name] = np.frombuffer(value.as_buffer(of_type="d"))
        else:
            fields[name] = _in_pieces(value)
    return fields


def _as_array(steps: Any) -> Array:
    values = np.frombuffer(steps.as_buffer(of_type="d"))
    return values.reshape(len(steps), -1) if isinstance(steps[0], simdjson.Array) else values


def _outline(values: Array) -> orjson.Fragment:
    """Write an array as JSON, without its numbers."""
    text = b""
    for length in reversed(values.shape):
        text = b"[%b%b]" % ((text + b",") * (length - 1), text)
    return orjson.Fragment(text)


def _in_pieces(node: Any, depth: int = 4) -> Any:
    """Convert to Python values a little at a time, so that other threads get their turns."""
    if isinstance(node, simdjson.Array):
        whole = (
            depth == 0 or not len(node) or (isinstance(node[0], int | float) and len(node) < 999)
        )
        return node.as_list() if whole else [_in_pieces(item, depth - 1) for item in node]
    if depth and _has_few_fields(node):
        return {name: _in_pieces(node[name], depth - 1) for name in node}
    return node.as_dict() if isinstance(node, simdjson.Object) else node


def _has_few_fields(node: Any) -> bool:
    """Say whether this is a small object with no name twice, since a search takes the first."""
    if not isinstance(node, simdjson.Object) or len(node) > _MOST_FIELDS:
        return False
    names = set(node)
    return len(names) == len(node) and "\0" not in "".join(names)


def _kind(value: Any) -> str:
    return "a list" if isinstance(value, list) else f"{json.dumps(value):.40}"
