"""What routes are made of: a request's context, body and reply, and the direct route."""

from dataclasses import dataclass
from time import monotonic
from typing import Annotated, Any, get_args

import orjson
from fastapi import APIRouter, Path
from fastapi.routing import APIRoute
from pydantic import BaseModel
from starlette.requests import ClientDisconnect, HTTPConnection, Request
from starlette.responses import Response
from starlette.types import Receive, Scope

from tcn_model.answers.options import Options
from tcn_service.api.admission.access import NOBODY, Headers
from tcn_service.api.wire import json_body
from tcn_service.api.wire.compression import MOST_EXPANSION, inflate
from tcn_service.api.wire.schemas import PredictOptions
from tcn_service.budget import SMALL, Budget, Claim
from tcn_service.limits import MOST_PROBABILITIES, MOST_STEPS, body_too_large, require_at_most
from tcn_service.problems import Problem, QueueFull, UnsupportedMediaType
from tcn_service.scheduler import by_size
from tcn_service.service import Service
from tcn_service.streams.fleet import Fleet

ModelName = Annotated[str, Path(description="The model file's name, without `.onnx`.")]

CONTEXT = "tcn.context"  # in a scope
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
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "audio/wav",
    "audio/x-wav",
    "audio/flac",
    "application/x-edf",
    "application/x-matlab-data",
    "application/gzip",
    "application/octet-stream",
)
_NO_OPTIONS = PredictOptions()
_BYTES_A_PROBABILITY = 30
_WORTH_SHEDDING = 4096  # bytes; a smaller body costs little more to parse than to refuse
_SHEDDING_SECONDS = 0.1


class Context(Claim):
    """Holds what is known of one request or socket while it lasts, and its part of the budget."""

    __slots__ = ("body_size", "headers", "owner")

    def __init__(self, headers: Headers, budget: Budget) -> None:
        Claim.__init__(self, budget)
        self.headers = headers
        self.owner = NOBODY
        self.body_size = 0  # once it has been read and inflated


class DirectRoute(APIRoute):
    """Calls its endpoint with `request`, the path's parameters and a JSON `body`, and no more.

    FastAPI's dependencies, exit stacks and JSON parsing would take longer than most predictions,
    so the gate calls `answer` in their place.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        annotation = self.endpoint.__annotations__["body"]
        self._schema, *alternatives = get_args(annotation) or [annotation]
        self._is_optional = bool(alternatives)
        self._refusals: dict[tuple[str, int], tuple[float, str]] = {}  # until when, and why

    async def answer(self, scope: Scope, receive: Receive) -> Response:
        """Read the body and call the endpoint, unless a full queue has just refused one like it.

        A job's cost is known only once its body is parsed. Under overload, parsing bodies only to
        refuse them would take all of the event loop, and even health checks would wait.
        """
        request, body, parameters = Request(scope, receive), None, scope["path_params"]
        promised = int(scope[CONTEXT].headers.get(b"content-length", 0))
        alike = parameters["name"], promised.bit_length()
        if alike in self._refusals and monotonic() < self._refusals[alike][0]:
            raise QueueFull(self._refusals[alike][1])
        content = await _read_body(scope, receive, promised)
        if content or not self._is_optional:
            body = await self.read(request, content, self._schema)
        try:
            response: Response = await self.endpoint(request=request, body=body, **parameters)
        except QueueFull as refusal:
            if promised > _WORTH_SHEDDING:
                self._refusals[alike] = monotonic() + _SHEDDING_SECONDS, str(refusal)
            raise
        return response

    async def read(self, request: Request, content: bytes, schema: type[BaseModel]) -> object:
        return await by_size(len(content), json_body.parse, content, schema)


@dataclass(frozen=True)
class DataFile:
    content: bytes
    options: PredictOptions


class DataFileRoute(DirectRoute):
    """Gives its endpoint a `DataFile` in place of JSON, when the content type is a file's."""

    async def read(self, request: Request, content: bytes, schema: type[BaseModel]) -> object:
        media_type = header(request, b"content-type").partition(";")[0].strip().lower()
        if media_type in DATA_FILE_TYPES:
            return DataFile(content, _read_query(request))
        if content and content[:1] not in b"{[ \t\r\n\xef" and media_type != _JSON:
            raise UnsupportedMediaType(
                "expected JSON, or a data file under a Content-Type such as text/csv or "
                f"application/x-npy, got other content as {media_type!r:.80}"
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
    """Parse a query's value, or leave it for the error to quote. Python's clients write `True`."""
    try:
        return orjson.loads(text.lower() if text.isalpha() else text)
    except ValueError:
        return text


def make_router(tag: str, route_class: type[APIRoute] = APIRoute) -> APIRouter:
    """Make a router whose operations take their endpoints' names, as generated clients then do."""
    return APIRouter(
        tags=[tag], route_class=route_class, generate_unique_id_function=lambda route: route.name
    )


def service_of(connection: HTTPConnection) -> Service:
    service: Service = connection.scope["state"]["service"]
    return service


def fleet_of(connection: HTTPConnection, name: str) -> Fleet:
    """Give the caller's own streams of a model."""
    scope = connection.scope
    return Fleet(scope["state"]["service"].streams, name, scope[CONTEXT].owner)


def context_of(connection: HTTPConnection) -> Context:
    context: Context = connection.scope[CONTEXT]
    return context


def make_room(connection: HTTPConnection, steps: int, probabilities: int) -> int:
    """Refuse work that is past a limit, or whose reply has no room now; give the reply's size."""
    require_at_most(MOST_STEPS, steps, "steps")
    require_at_most(MOST_PROBABILITIES, probabilities, "probabilities in the reply")
    size = probabilities * _BYTES_A_PROBABILITY
    connection.scope[CONTEXT].grow(size)
    return size


async def _read_body(scope: Scope, receive: Receive, promised: int) -> bytes:
    """Read and inflate a body. Room is claimed as bytes arrive, so a promise alone holds none."""
    context: Context = scope[CONTEXT]
    limit = scope["state"]["service"].settings.max_body_bytes
    if promised > limit:
        raise body_too_large(limit)
    if promised > SMALL:  # worth refusing before it is sent
        context.require_room(promised)
    parts, size, has_more = [], 0, True
    while has_more:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        size += len(message["body"])
        if size > limit:
            raise body_too_large(limit)
        context.grow(size)
        parts.append(message["body"])
        has_more = message["more_body"]
    content = b"".join(parts)
    if coding := context.headers.get(b"content-encoding"):
        name = coding.decode("latin-1").lower()
        content = await by_size(size * MOST_EXPANSION, inflate, content, name, limit)
        context.grow(len(content))
    context.body_size = len(content)
    return content


def body_size(request: Request) -> int:
    """Give the size of the body that a direct route has read."""
    size: int = request.scope[CONTEXT].body_size
    return size


def encode(reply: object) -> bytes:
    return orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z)


class _JsonResponse(Response):
    def __init__(self, body: bytes, status: int) -> None:
        self.body, self.status_code, self.background = body, status, None
        self.raw_headers = [(b"content-length", b"%d" % len(body)), _JSON_HEADER]


def json_response(reply: object, status: int = 200) -> Response:
    return _JsonResponse(encode(reply), status)


def header(request: Request, name: bytes) -> str:
    """Give a header's value, or "", more quickly than `request.headers` does."""
    value: bytes = request.scope[CONTEXT].headers.get(name, b"")
    return value.decode("latin-1")
