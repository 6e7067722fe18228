"""Routes that FastAPI documents, and that skip its work on each request."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Annotated, Any, TypeVar, get_args

import orjson
from fastapi import APIRouter, Path
from fastapi.routing import APIRoute
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response

from tcn_service.api import json_body
from tcn_service.problems import TooLarge, UnsupportedMediaType
from tcn_service.service import Service

Result = TypeVar("Result")

ModelName = Annotated[str, Path(description="The model file's name, without `.onnx`.")]

_WORTH_A_THREAD = 2**18  # bytes


class DirectRoute(APIRoute):
    """Calls its endpoint with `request`, the path's parameters and a JSON `body`, and no more.

    FastAPI's dependency resolution and JSON parsing would take longer than most predictions.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        endpoint: Callable[..., Awaitable[Response]] = self.endpoint
        annotation = endpoint.__annotations__["body"]
        schema, *optional = get_args(annotation) or [annotation]

        async def handle(request: Request) -> Response:
            content = await read_body(request)
            body = None
            if content or not optional:
                _refuse_cross_site_forms(request)
                body = await by_size(len(content), json_body.parse, content, schema)
            return await endpoint(request=request, body=body, **request.path_params)

        return handle


def make_router(tag: str, route_class: type[APIRoute] = APIRoute) -> APIRouter:
    """Its operations take their endpoints' names, which generated clients then use."""
    return APIRouter(
        tags=[tag], route_class=route_class, generate_unique_id_function=lambda route: route.name
    )


def service_of(connection: HTTPConnection) -> Service:
    service: Service = connection.scope["state"]["service"]
    return service


async def read_body(request: Request) -> bytes:
    limit = service_of(request).settings.max_body_bytes
    parts, size = [], 0
    async for part in request.stream():
        size += len(part)
        if size > limit:
            raise TooLarge(
                f"the body is larger than the limit of {limit:,} bytes; "
                "send less at once, or raise --max-body-bytes"
            )
        parts.append(part)
    request.scope["body_size"] = size
    return b"".join(parts)


async def by_size(size: int, work: Callable[..., Result], *arguments: Any) -> Result:
    """Do work on many bytes in a thread, so that the event loop keeps turning."""
    if size > _WORTH_A_THREAD:
        return await asyncio.to_thread(work, *arguments)
    return work(*arguments)


def encode(reply: object) -> bytes:
    return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z)


def json_response(reply: object, status: int = 200) -> Response:
    return Response(encode(reply), status, media_type="application/json")


def _refuse_cross_site_forms(request: Request) -> None:
    """Any web page can make a browser post a form here, but not JSON that says it is JSON.

    Other clients send no `Origin`, and may label their JSON as they like, as `curl -d` does.
    """
    if any(name == b"origin" for name, _ in request.scope["headers"]):
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if media_type != "application/json":
            raise UnsupportedMediaType(
                f"expected Content-Type application/json from a browser, got {media_type!r:.80}"
            )
