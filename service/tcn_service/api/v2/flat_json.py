"""Reads a request's JSON, turning a long flat list of floats straight into an array."""

from contextlib import suppress
from typing import Any

import numpy as np
import orjson
import simdjson

from tcn_service.api import json_body
from tcn_service.api.v2.schemas import InferRequest

_WORTH_ARRAYS = 1500  # bytes
_MOST_PARTS = 16  # the lists in a request with flat data, or the fields in one of its objects
_MOST_AT_ONCE = 100_000  # Python values, which one call makes with the GIL held


def parse(content: bytes) -> InferRequest:
    if len(content) > _WORTH_ARRAYS:
        # Whatever is unusual or wrong goes to the general reader, which says what and where.
        with suppress(KeyError, TypeError, ValueError, RuntimeError):
            return json_body.validate(_with_arrays(content), InferRequest)
    return json_body.parse(content, InferRequest)


def _with_arrays(content: bytes) -> dict[str, Any]:
    lists = content.count(b"[")
    if lists > _MOST_PARTS:
        raise ValueError("the data is nested")
    document: Any = simdjson.Parser().parse(content)
    body = _fields(document, but="inputs")
    if len(document["inputs"]) > _MOST_PARTS:
        raise ValueError("there are too many inputs")
    body["inputs"] = [_fields(tensor, but="data") for tensor in document["inputs"]]
    # `as_buffer` flattens whatever nesting it meets, so check that each input has just one list.
    if orjson.dumps(body).count(b"[") + len(body["inputs"]) != lists:
        raise ValueError("the data is nested, or absent")
    for fields, tensor in zip(body["inputs"], document["inputs"], strict=True):
        data = tensor["data"]
        floats = isinstance(data, simdjson.Array) and fields["datatype"] in ("FP32", "FP64")
        fields["data"] = np.frombuffer(data.as_buffer(of_type="d")) if floats else _plain(data)
    return body


def _fields(node: Any, but: str) -> dict[str, Any]:
    # simdjson searches for each field, and takes the first of two where other parsers don't.
    if not isinstance(node, simdjson.Object) or not len(set(node)) == len(node) <= _MOST_PARTS:
        raise ValueError("expected an object with a few distinct fields")
    return {name: _plain(node[name]) for name in node if name != but}


def _plain(node: Any) -> Any:
    if not isinstance(node, simdjson.Array | simdjson.Object):
        return node
    if len(node) > _MOST_AT_ONCE:
        raise ValueError("the general reader takes it in pieces")
    return node.as_list() if isinstance(node, simdjson.Array) else node.as_dict()
