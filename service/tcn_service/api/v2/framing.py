"""A body is JSON, then any binary tensors, and the whole may be compressed."""

from fastapi import Request, Response
from pydantic import BaseModel

from tcn_service.api.routing import DirectRoute, by_size, encode, header
from tcn_service.api.v2.schemas import InferRequest
from tcn_service.api.wire import json_body
from tcn_service.api.wire.compression import compress, preferred_coding
from tcn_service.problems import Problem
from tcn_service.replies import Reply

JSON_LENGTH = "Inference-Header-Content-Length"
BINARY_TYPE = "application/octet-stream"
_JSON_LENGTH_KEY = JSON_LENGTH.lower().encode()
_WORTH_COMPRESSING = 1000  # bytes; fewer fit in one packet as they are


class InferRoute(DirectRoute):
    """Its endpoint gets a body in which each binary input's `data` is a view of its bytes."""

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
