"""Routes that FastAPI documents, and that skip its work on each request."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_args

import orjson
from fastapi import APIRouter, Path
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.types import Receive, Scope

from tcn_model.answers.options import Options
from tcn_service.api.admission.shedding import Shedder
from tcn_service.api.admission.visit import VISIT, visit_of
from tcn_service.api.wire import json_body
from tcn_service.api.wire.compression import MOST_EXPANSION, inflate
from tcn_service.api.wire.schemas import PredictOptions
from tcn_service.limits import body_too_large
from tcn_service.problems import Problem, QueueFull, UnsupportedMediaType
from tcn_service.service import Service
from tcn_service.streams.service import Streams
from tcn_service.threads import background_threads
from tcn_service.vitals import Vitals

Result = TypeVar("Result")

ModelName = Annotated[str, Path(description="The model file's name, without `.onnx`.")]

_JSON = "application/json"
_JSON_HEADER = b"content-type", _JSON.encode()
# Which format a file has is told from its content.
DATA_FILE_TYPES = (
    "text/csv",
    "application/x-npy",
    "text/tab-separated-values",
    "application/jsonl",
    "application/x-ndjson",
    "application/vnd.apache.parquet",
    "application/gzip",
    "application/octet-stream",
)
_NO_OPTIONS = PredictOptions()
_WORTH_A_THREAD = 2**18  # bytes
_THREADS = background_threads(3)  # few, since each may unpack a body to many times its size


class DirectRoute(APIRoute):
    """Calls its endpoint with `request`, the path's parameters and a JSON `body`, and no more.

    FastAPI's dependencies, exit stacks and JSON parsing would take longer than most predictions,
    so `Shortcut` calls `answer` in their place.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        annotation = self.endpoint.__annotations__["body"]
        self._schema, *alternatives = get_args(annotation) or [annotation]
        self._is_optional = bool(alternatives)
        self._shedder = Shedder()

    async def answer(self, scope: Scope, receive: Receive) -> Response:
        request, body = Request(scope, receive), None
        parameters = scope["path_params"]
        name = parameters["name"]
        promised = int(scope[VISIT].headers.get(b"content-length", 0))
        self._shedder.check(name, promised)
        content = await _read_body(request, promised)
        if content or not self._is_optional:
            body = await self.read(request, content, self._schema)
        try:
            response: Response = await self.endpoint(request=request, body=body, **parameters)
        except QueueFull as refusal:
            self._shedder.note(name, promised, refusal)
            raise
        return response

    async def read(self, request: Request, content: bytes, schema: type[BaseModel]) -> object:
        return await by_size(len(content), json_body.parse, content, schema)


@dataclass(frozen=True)
class DataFile:
    content: bytes
    options: PredictOptions


class DataFileRoute(DirectRoute):
    """Its endpoint gets a `DataFile` in place of JSON, when the content type is a file's."""

    async def read(self, request: Request, content: bytes, schema: type[BaseModel]) -> object:
        if _media_type(request) in DATA_FILE_TYPES:
            return DataFile(content, _read_query(request))
        if content and content[:1] not in b"{[ \t\r\n\xef" and _media_type(request) != _JSON:
            raise UnsupportedMediaType(
                "expected JSON, or a data file under a Content-Type such as text/csv or "
                f"application/x-npy, got other content as {_media_type(request)!r:.80}"
            )
        if request.scope["query_string"] and (
            misplaced := [name for name in request.query_params if name in Options.model_fields]
        ):
            raise Problem(f"{misplaced[0]}: expected it in the JSON body, got it in the query")
        return await super().read(request, content, schema)


def _read_query(request: Request) -> PredictOptions:
    if not request.scope["query_string"]:
        return _NO_OPTIONS
    given = {name: _as_json(text) for name, text in request.query_params.items()}
    return json_body.validate(given, PredictOptions)


def _as_json(text: str) -> object:
    """Or else the text itself, for the error to quote. Python's clients write `True`."""
    try:
        return orjson.loads(text.lower() if text.isalpha() else text)
    except ValueError:
        return text


def make_router(tag: str, route_class: type[APIRoute] = APIRoute) -> APIRouter:
    """Its operations take their endpoints' names, which generated clients then use."""
    return APIRouter(
        tags=[tag], route_class=route_class, generate_unique_id_function=lambda route: route.name
    )


def service_of(connection: HTTPConnection) -> Service:
    service: Service = connection.scope["state"]["service"]
    return service


def streams_of(connection: HTTPConnection) -> Streams:
    """The caller's own."""
    return service_of(connection).streams.of(connection.scope[VISIT].owner)


def vitals_of(connection: HTTPConnection) -> Vitals:
    vitals: Vitals = connection.scope["state"]["vitals"]
    return vitals


async def _read_body(request: Request, promised: int) -> bytes:
    """Room is claimed as bytes arrive, so a client can't hold any with a promise alone."""
    visit, limit = visit_of(request), service_of(request).settings.max_body_bytes
    if promised > limit:
        raise body_too_large(limit)
    visit.require_room(promised)
    parts, size, has_more = [], 0, True
    while has_more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        size += len(message["body"])
        if size > limit:
            raise body_too_large(limit)
        visit.grow(size)
        parts.append(message["body"])
        has_more = message["more_body"]
    content = b"".join(parts)
    if b"content-encoding" in visit.headers:
        coding = header(request, b"content-encoding").strip().lower()
        content = await by_size(size * MOST_EXPANSION, inflate, content, coding, limit)
        visit.grow(len(content))
    visit.body_size = len(content)
    return content


def body_size(request: Request) -> int:
    """The size of the body that a direct route has read."""
    size: int = request.scope[VISIT].body_size
    return size


async def by_size(size: int, work: Callable[..., Result], *arguments: Any) -> Result:
    """Do work on many bytes in a thread, so that the event loop keeps turning."""
    if size > _WORTH_A_THREAD:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, work, *arguments)
    return work(*arguments)


def encode(reply: object) -> bytes:
    return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z)


class _JsonResponse(Response):
    def __init__(self, body: bytes, status: int) -> None:
        self.body, self.status_code, self.background = body, status, None
        self.raw_headers = [(b"content-length", b"%d" % len(body)), _JSON_HEADER]


def json_response(reply: object, status: int = 200) -> Response:
    return _JsonResponse(encode(reply), status)


def _media_type(request: Request) -> str:
    return header(request, b"content-type").partition(";")[0].strip().lower()


def header(request: Request, name: bytes) -> str:
    """Quicker than `request.headers`, which raises and catches an error when one is absent."""
    value: bytes = request.scope[VISIT].headers.get(name, b"")
    return value.decode("latin-1")
