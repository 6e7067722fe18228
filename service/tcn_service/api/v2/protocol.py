"""Lays the protocol on HTTP: where its routes are, and how its bodies are framed.

A body is JSON, then any binary tensors, and the whole may be compressed.
"""

from typing import Annotated

from fastapi import Path, Request, Response
from pydantic import BaseModel

from tcn_model import Model
from tcn_service.api.routing import DirectRoute, encode, header, service_of
from tcn_service.api.v2.schemas import InferRequest
from tcn_service.api.wire import json_body
from tcn_service.api.wire.compression import compress, preferred_coding
from tcn_service.problems import NotFound, Problem
from tcn_service.replies import Reply
from tcn_service.scheduler import by_size

TAG = "Open Inference Protocol"
ROOT = "/v2"
MODEL = ROOT + "/models/{name}"
MODEL_VERSION = MODEL + "/versions/{version}"

Version = Annotated[str, Path(description="The digest that the model's metadata lists.")]

JSON_LENGTH = "Inference-Header-Content-Length"
BINARY_TYPE = "application/octet-stream"
_JSON_LENGTH_KEY = JSON_LENGTH.lower().encode()
_WORTH_COMPRESSING = 1000  # bytes; fewer fit in one packet as they are


def is_in_protocol(path: str) -> bool:
    return f"{path}/".startswith(f"{ROOT}/")


def find_model(request: Request, name: str, version: str | None) -> Model:
    model = service_of(request).registry.get(name)
    if version not in (None, model.version):
        raise NotFound(
            f"model {name!r} has no version {version!r:.80}; leave the version out, or ask for "
            f"{model.version!r}, the digest of its file"
        )
    return model


class InferRoute(DirectRoute):
    """Reads a framed body, in which each binary input's `data` becomes a view of its bytes."""

    async def read(self, request: Request, content: bytes, schema: type[BaseModel]) -> object:
        length = _json_length(header(request, _JSON_LENGTH_KEY).strip(), len(content))
        body = await by_size(length, json_body.parse, content[:length], InferRequest)
        _share_out(memoryview(content)[length:], body)
        return body


def frame(request: Request, reply: Reply, binary: bytes | None) -> Response:
    content, media_type, headers = encode(reply), "application/json", {}
    if binary is not None:
        headers[JSON_LENGTH] = str(len(content))
        content, media_type = content + binary, BINARY_TYPE
    if len(content) > _WORTH_COMPRESSING and (
        coding := preferred_coding(header(request, b"accept-encoding"))
    ):
        content, headers["Content-Encoding"] = compress(content, coding), coding
    return Response(content, headers=headers, media_type=media_type)


def _json_length(stated: str, size: int) -> int:
    if not stated:
        return size
    if not (stated.isdecimal() and len(stated) < 20 and 0 < int(stated) <= size):
        raise Problem(
            f"{JSON_LENGTH}: expected the length of the JSON that begins the body, which has "
            f"{size:,} bytes in all, got {stated!r:.40}"
        )
    return int(stated)


def _share_out(binary: memoryview, body: InferRequest) -> None:
    taken = 0
    for tensor in body.inputs:
        size = tensor.parameters.binary_data_size if tensor.parameters else None
        if (size is None) == (tensor.data is None):
            raise Problem(
                f"{tensor.name}: expected either data or parameters.binary_data_size, "
                f"got {'neither' if size is None else 'both'}"
            )
        if size is not None:
            tensor.data = binary[taken : taken + size]
            taken += size
    if taken != len(binary):
        raise Problem(
            f"expected {taken:,} bytes after the JSON, the sum of each input's binary_data_size, "
            f"got {len(binary):,}; the header {JSON_LENGTH} says where the JSON ends"
        )
