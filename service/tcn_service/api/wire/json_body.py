"""Reads JSON, turning large blocks of numbers straight into arrays."""

import json
import re
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import orjson
import simdjson
from pydantic import BaseModel, ValidationError

from tcn_model.arrays import Array
from tcn_model.errors import describe_fields
from tcn_service.limits import MOST_JSON_DEPTH, MOST_JSON_LISTS, MOST_SEQUENCES, require_at_most
from tcn_service.problems import Problem

Schema = TypeVar("Schema", bound=BaseModel)

_WORTH_ARRAYS = 1500  # bytes
_WORTH_PIECES = 2**19  # bytes, which one call would parse for milliseconds with the GIL held
_NUMBERS_AND_SPACES = b"0123456789.+-eE \t\r\n"
_SLICE_BYTES = 2**17
_BATCH_OPENING = re.compile(rb'\s*\{\s*"sequences"\s*:\s*\[(?=\s*\[(?P<nested>\s*\[)?)')
_BETWEEN_SEQUENCES = [re.compile(end + rb"\s*,(?=\s*\[)") for end in (rb"\]", rb"\]\s*\]")]
_MOST_FIELDS = 16  # simdjson finds a field by searching, so many would take quadratic time
_CHUNK_BYTES = 300  # for smaller chunks, such as single steps, arrays don't pay


class _NotPlain(Exception):
    """The body holds steps that are not rectangular blocks of numbers, or odd objects."""


def parse(content: bytes | str, schema: type[Schema]) -> Schema:
    return validate(_load(content.encode() if isinstance(content, str) else content), schema)


def validate(value: Any, schema: type[Schema], place: str = "the body") -> Schema:
    if not isinstance(value, dict):
        fields = ", ".join(schema.model_fields)
        raise Problem(f"{place}: expected a JSON object with {fields}, got {_kind(value)}")
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        prefix = "" if place == "the body" else f"{place}."
        raise Problem(prefix + describe_fields(error)) from None


def _load(content: bytes) -> Any:
    with suppress(ValueError, RuntimeError):
        return _load_large(content) if len(content) > _WORTH_ARRAYS else orjson.loads(content)
    # Python's own parser takes NaN and huge numbers, whose place the model's reader then names.
    try:
        return json.loads(content)
    except ValueError as error:
        raise Problem(f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise Problem(
            f"the body is nested far too deeply; expected fewer than {MOST_JSON_DEPTH:,} levels"
        ) from None


def _load_large(content: bytes) -> Any:
    is_huge = len(content) > _WORTH_PIECES
    if is_huge:
        starts = range(0, len(content), _SLICE_BYTES)
        count = sum(content.count(sign, at, at + _SLICE_BYTES) for at in starts for sign in b"[{")
        require_at_most(MOST_JSON_LISTS, count, "JSON lists and objects")
        with suppress(_NotPlain, ValueError):
            return _load_in_slices(content)
    document = simdjson.Parser().parse(content)
    with suppress(_NotPlain):
        return _as_plain(document, content)
    return _in_pieces(document) if is_huge else orjson.loads(content)


def _load_in_slices(content: bytes) -> dict[str, Any]:
    """A batch, some sequences at a time. Slices that each parse add up to a body that does."""
    if not (opening := _BATCH_OPENING.match(content)):
        raise _NotPlain
    between = _BETWEEN_SEQUENCES[bool(opening["nested"])]
    at, parser = opening.end(), simdjson.Parser()
    sequences: list[Array] = []
    while found := between.search(content, at + _SLICE_BYTES, at + 4 * _SLICE_BYTES):
        piece = b'{"sequences":[%b]}' % content[at : found.end() - 1]
        fields = _as_plain(parser.parse(piece), piece)
        if len(fields) > 1:  # the list of sequences ended within it
            raise _NotPlain
        sequences += fields["sequences"]
        require_at_most(MOST_SEQUENCES, len(sequences), "sequences")
        at = found.end()
    rest = opening[0] + content[at:]
    body = _as_plain(parser.parse(rest), rest)
    body["sequences"][:0] = sequences
    return body


def _as_plain(document: Any, content: bytes) -> dict[str, Any]:
    """`as_buffer` flattens whatever nesting it meets, so the brackets and commas are checked."""
    outlines: list[bytes] = []
    body, lists = _with_arrays(document, len(content), outlines)
    skeleton, at = content.translate(None, _NUMBERS_AND_SPACES), 0
    if lists != skeleton.count(b"["):
        raise _NotPlain
    for outline in outlines:
        if (at := skeleton.find(outline, at)) < 0:
            raise _NotPlain
        at += len(outline)
    return body


def _with_arrays(node: Any, size: int, outlines: list[bytes]) -> tuple[dict[str, Any], int]:
    """An object of about `size` bytes with its steps as arrays, and how many lists it had."""
    if not _has_few_fields(node):
        raise _NotPlain
    fields, lists = {}, 0
    for name in node:
        value = node[name]
        if isinstance(value, simdjson.Array | simdjson.Object):
            value, found = _read_field(node, name, value, size, outlines)
            lists += found
        fields[name] = value
    return fields, lists


def _read_field(
    node: Any, name: str, items: Any, size: int, outlines: list[bytes]
) -> tuple[Any, int]:
    if name in ("steps", "history"):
        return _as_array(items, outlines)
    if name == "data" and node.get("datatype") in ("FP32", "FP64"):  # a tensor, under /v2
        return _as_array(items, None)
    if name == "sequences":
        require_at_most(MOST_SEQUENCES, len(items), name)
        read: list[tuple[Any, int]] = [_as_array(steps, outlines) for steps in items]
    elif name in ("chunks", "inputs"):
        if size <= _CHUNK_BYTES * len(items):
            raise _NotPlain
        read = [_with_arrays(one, 0, outlines) for one in items]
    else:
        value = _in_pieces(items)
        return value, _count_lists(value)
    if not isinstance(items, simdjson.Array):
        raise _NotPlain
    return [value for value, _ in read], 1 + sum(lists for _, lists in read)


def _count_lists(value: Any) -> int:
    inner = value.values() if isinstance(value, dict) else value
    nested = (_count_lists(one) for one in inner if isinstance(one, list | dict))
    return isinstance(value, list) + sum(nested)


def _as_array(steps: Any, outlines: list[bytes] | None) -> tuple[Array, int]:
    """A list of lists needs `outlines`, to which it adds how it must look without its numbers."""
    try:
        values = np.frombuffer(steps.as_buffer(of_type="d"))
        if not isinstance(steps[0], simdjson.Array):
            return values, 1
        if outlines is None or not len(values):
            raise _NotPlain
        values = values.reshape(len(steps), -1)
        step = b"[%b]" % (b"," * (values.shape[1] - 1))
        outlines.append(b"[%b%b]" % ((step + b",") * (len(values) - 1), step))
        return values, 1 + len(values)
    except (AttributeError, IndexError, TypeError, ValueError):
        raise _NotPlain from None


def _in_pieces(node: Any, depth: int = 4) -> Any:
    """As Python values, a little at a time, so that other threads get their turns."""
    if isinstance(node, simdjson.Array):
        whole = (
            depth == 0 or not len(node) or (isinstance(node[0], int | float) and len(node) < 999)
        )
        return node.as_list() if whole else [_in_pieces(item, depth - 1) for item in node]
    if depth and _has_few_fields(node):
        return {name: _in_pieces(node[name], depth - 1) for name in node}
    return node.as_dict() if isinstance(node, simdjson.Object) else node


def _has_few_fields(node: Any) -> bool:
    """And each can be found by name: a search takes the first of two, and ends a name at a NUL."""
    if not isinstance(node, simdjson.Object) or len(node) > _MOST_FIELDS:
        return False
    names = set(node)
    return len(names) == len(node) and "\0" not in "".join(names)


def _kind(value: Any) -> str:
    return "a list" if isinstance(value, list) else f"{json.dumps(value):.40}"
