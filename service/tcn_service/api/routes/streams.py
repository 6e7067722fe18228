"""The stream routes over HTTP."""

from collections.abc import Sequence
from functools import partial
from http import HTTPStatus
from typing import Annotated, Any

from fastapi import Path, Query, Request, Response
from pydantic import BaseModel
from starlette.requests import HTTPConnection

from tcn_model import Model
from tcn_model.streams.events import MOST_EVENTS
from tcn_model.streams.options import StreamOptions
from tcn_service.api.routing import (
    DirectRoute,
    ModelName,
    body_size,
    context_of,
    fleet_of,
    header,
    json_response,
    make_room,
    make_router,
)
from tcn_service.api.wire import arrow
from tcn_service.api.wire.chunks import Chunks, read_chunks
from tcn_service.api.wire.json_body import validate
from tcn_service.api.wire.stream_schemas import (
    AppendManyReply,
    AppendManyRequest,
    AppendRequest,
    NamedStream,
    OpenRequest,
    StreamAnswer,
    StreamStatus,
)
from tcn_service.limits import MOST_PROBABILITIES, MOST_REQUEST_EVENTS, MOST_TRACE_POINTS
from tcn_service.problems import NotFound, Overloaded, Problem
from tcn_service.replies import Reply
from tcn_service.scheduler import by_size
from tcn_service.streams.fleet import Fleet, refusal
from tcn_service.streams.opening import Opening
from tcn_service.streams.queue import Call, Chunk
from tcn_service.streams.replies import Answers, reply_to

STREAMS = "/v1/models/{name}/streams"
STREAM = STREAMS + "/{stream}"
StreamName = Annotated[str, Path(description="Your own id, of up to 128 characters.")]


class _ManyChunksRoute(DirectRoute):
    """Gives its endpoint `Chunks`, from JSON or from Arrow."""

    async def read(self, request: Request, content: bytes, schema: type[BaseModel]) -> object:
        if header(request, b"content-type").partition(";")[0].strip().lower() != arrow.MEDIA_TYPE:
            return await by_size(len(content), read_chunks, content)
        return await by_size(len(content), arrow.read_chunks, content, dict(request.query_params))


direct = make_router("Streams", DirectRoute)
many = make_router("Streams", _ManyChunksRoute)
ordinary = make_router("Streams")


@direct.post(STREAM, response_model=StreamAnswer)
async def append(
    request: Request, name: ModelName, stream: StreamName, body: AppendRequest
) -> Response:
    """Append a chunk to an open stream, whole or not at all, and answer.

    The same frames can go over a WebSocket, at this path with `/ws` added.
    """
    fleet, chunk = (
        fleet_of(request, name),
        Chunk(stream, body.steps, body.offset, body.every, body.hole),
    )
    try:
        return json_response(
            await append_one(request, fleet, Call(name, body_size(request)), chunk)
        )
    except NotFound:
        await fleet.model()  # an unknown name is the more useful thing to say
        raise


@many.post(STREAMS, response_model=AppendManyReply)
async def append_to_many(request: Request, name: ModelName, body: AppendManyRequest) -> Response:
    """Append to many streams in one run. Each chunk succeeds or fails on its own.

    The body may also be an Arrow stream with a row for each step: `stream`, optionally `offset`,
    and the channels. The reply is then one too, with a row for each stream.
    """
    assert isinstance(body, Chunks)
    fleet, chunks, count = fleet_of(request, name), body.chunks, len(body.chunks)
    most_events = min(MOST_EVENTS, MOST_REQUEST_EVENTS // (count or 1))
    call = Call(
        name, body_size(request), body.place, body.channels, count=count, most_events=most_events
    )
    _make_room_for(request, fleet, chunks, body.steps)
    await fleet.append(call, [chunk for chunk in chunks if chunk.stream is not None])
    await _raise_a_common_failure(fleet, [chunk.outcome for chunk in chunks])
    if body.is_arrow:
        return Response(arrow.write_answers(chunks), media_type=arrow.MEDIA_TYPE)
    results = [
        one.replies[chunk.at]
        if type(one := chunk.outcome) is Answers
        else (refusal(chunk.stream, one) if isinstance(one, Problem) else one)
        for chunk in chunks
    ]
    return json_response({"results": results})


@direct.put(
    STREAM,
    response_model=StreamStatus,
    status_code=HTTPStatus.CREATED,
    responses={200: {"model": StreamStatus, "description": "It was open already, and agrees"}},
)
async def open_stream(
    request: Request, name: ModelName, stream: StreamName, body: OpenRequest | None = None
) -> Response:
    """Open a stream under your own id, or resume one from its last steps."""
    validate({"stream": stream}, NamedStream)
    body = body or OpenRequest()
    read = partial(by_size, body_size(request), read_opening, body)
    reply, created = await fleet_of(request, name).open(stream, body.version, read)
    return json_response(reply, HTTPStatus.CREATED if created else HTTPStatus.OK)


@ordinary.get(STREAM, response_model=StreamStatus)
async def read_stream(
    request: Request,
    name: ModelName,
    stream: StreamName,
    history: Annotated[
        bool, Query(description="Add the last steps. The reply is then a body that resumes it.")
    ] = False,
) -> Response:
    """The stream's latest answer, and when it will expire."""
    response = json_response(await fleet_of(request, name).describe(stream, history))
    context_of(request).grow(len(response.body))
    return response


@ordinary.delete(
    STREAM, response_model=StreamAnswer, responses={204: {"description": "It was not open"}}
)
async def close_stream(request: Request, name: ModelName, stream: StreamName) -> Response:
    """Close a stream, and return its last answer."""
    reply = await fleet_of(request, name).close(stream)
    return json_response(reply) if reply else Response(status_code=HTTPStatus.NO_CONTENT)


async def append_one(connection: HTTPConnection, fleet: Fleet, call: Call, chunk: Chunk) -> Reply:
    _make_room_for(connection, fleet, (chunk,), _most_steps(chunk.steps))
    await fleet.append(call, (chunk,))
    return reply_to(chunk)


def read_opening(body: OpenRequest, model: Model) -> Opening:
    history, reader = None, model.table.reader
    if body.history is not None:
        history = reader.no_steps
        if not isinstance(body.history, list) or body.history:
            history = reader.read(body.history, "history")
    stated = {name: getattr(body, name) for name in StreamOptions.model_fields}
    options = StreamOptions.model_construct(**stated)
    return Opening(options, body.version, body.start, body.offset, history, body.open_events)


def _make_room_for(
    connection: HTTPConnection, fleet: Fleet, chunks: Sequence[Chunk], steps: int
) -> None:
    """Claim room for the reply before any chunk is applied, since it can't be refused after."""
    classes, answers = fleet.most_classes(), len(chunks)
    for chunk in chunks:
        if chunk.every:  # a trace that is too long by itself is refused later, with advice
            points = min(_most_steps(chunk.steps) // chunk.every, MOST_TRACE_POINTS)
            answers += min(points, MOST_PROBABILITIES // classes - 1)
    make_room(connection, steps, answers * classes)


def _most_steps(sent: Any) -> int:
    """Binary steps are bounded by their message's size, and have no trace."""
    return len(sent) if hasattr(sent, "__len__") and type(sent) is not bytes else 0


async def _raise_a_common_failure(fleet: Fleet, outcomes: list[object]) -> None:
    """Fail a whole request for a fault of the server's, or one that none of its chunks escaped."""
    if not (failures := [one for one in outcomes if isinstance(one, Exception)]) and outcomes:
        return
    if fault := next((one for one in failures if not isinstance(one, Problem)), None):
        raise fault
    if len(failures) == len(outcomes):
        await fleet.model()  # an unknown name is the more useful thing to say
        if len(set(failures)) == 1 and isinstance(failures[0], Overloaded):
            raise failures[0]
