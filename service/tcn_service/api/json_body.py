"""Reads JSON, turning large blocks of numbers straight into arrays."""

import json
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
import orjson
import simdjson
from pydantic import BaseModel, ValidationError

from tcn_model.arrays import Array
from tcn_model.errors import describe_fields
from tcn_service.problems import Problem

Schema = TypeVar("Schema", bound=BaseModel)

_WORTH_ARRAYS = 1500  # bytes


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
    if len(content) > _WORTH_ARRAYS:
        with suppress(ValueError, TypeError, RuntimeError, IndexError):
            return _load_with_arrays(content)
    with suppress(ValueError):
        return orjson.loads(content)
    # Python's own parser takes NaN and huge numbers, whose place the model's reader then names.
    try:
        return json.loads(content)
    except ValueError as error:
        raise Problem(f"the body is not valid JSON: {error}") from None
    except RecursionError:
        raise Problem("the body is nested far too deeply") from None


def _load_with_arrays(content: bytes) -> dict[str, Any]:
    """Raises for anything but an object of plain values and rectangular blocks of numbers."""
    document = simdjson.Parser().parse(content)
    if not isinstance(document, simdjson.Object):
        raise TypeError
    body: dict[str, Any] = {}
    lists = 0
    for name in document:
        value: Any = document[name]
        if name == "sequences" and isinstance(value, simdjson.Array):
            value = [_as_array(sequence) for sequence in value]
            lists += 1 + sum(map(_count_lists, value))
        elif name in ("steps", "history"):
            value = _as_array(value)
            lists += _count_lists(value)
        elif isinstance(value, simdjson.Array | simdjson.Object) or name in body:
            raise TypeError
        body[name] = value
    # `as_buffer` flattens whatever nesting it meets, so count the lists that there really were.
    if lists != content.count(b"[") or len(body) != len(document):
        raise ValueError
    return body


def _as_array(steps: Any) -> Array:
    if not isinstance(steps, simdjson.Array):
        raise TypeError
    values = np.frombuffer(steps.as_buffer(of_type="d"))
    if not isinstance(steps[0], simdjson.Array):
        return np.asarray(values)
    [width] = set(map(len, steps))  # type: ignore[arg-type]
    return np.asarray(values).reshape(-1, width)


def _count_lists(steps: Array) -> int:
    return 1 + len(steps) if steps.ndim == 2 else 1


def _kind(value: Any) -> str:
    return "a list" if isinstance(value, list) else f"{json.dumps(value):.40}"
