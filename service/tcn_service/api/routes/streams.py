"""The stream routes over HTTP."""

from collections.abc import Sequence
from dataclasses import fields
from functools import partial
from http import HTTPStatus
from typing import Annotated

from fastapi import Path, Query, Request, Response
from starlette.requests import HTTPConnection

from tcn_model import Model
from tcn_service.api.routing import (
    DirectRoute,
    ModelName,
    body_size,
    by_size,
    context_of,
    json_response,
    make_room,
    make_router,
    streams_of,
)
from tcn_service.api.wire.json_body import validate
from tcn_service.api.wire.many_chunks import read_chunks, read_envelopes
from tcn_service.api.wire.stream_schemas import (
    AppendManyReply,
    AppendManyRequest,
    AppendRequest,
    NamedStream,
    OpenRequest,
    StreamAnswer,
    StreamStatus,
)
from tcn_service.limits import MOST_PROBABILITIES, MOST_TRACE_POINTS
from tcn_service.problems import Problem
from tcn_service.replies import Reply
from tcn_service.streams.chunks import UNREAD, Chunk, Unreadable
from tcn_service.streams.fleet import refusal
from tcn_service.streams.opening import Opening

STREAMS = "/v1/models/{name}/streams"
STREAM = STREAMS + "/{stream}"
StreamName = Annotated[str, Path(description="Your own id, of up to 128 characters.")]

direct = make_router("Streams", DirectRoute)
ordinary = make_router("Streams")


@direct.post(STREAM, response_model=StreamAnswer)
async def append(
    request: Request, name: ModelName, stream: StreamName, body: AppendRequest
) -> Response:
    """Append a chunk to an open stream, whole or not at all, and answer.

    The same frames can go over a WebSocket, at this path with `/ws` added.
    """
    streams = streams_of(request)
    model = await streams.model_of(name, stream)
    chunk = Chunk(stream, model, UNREAD, body.offset, body.every, body.hole, body.steps)
    reply = streams.gather(name, chunk) or append_alone(request, name, chunk, body_size(request))
    return json_response(await reply)


@direct.post(STREAMS, response_model=AppendManyReply)
async def append_to_many(request: Request, name: ModelName, body: AppendManyRequest) -> Response:
    """Append to many streams in one run. Each chunk succeeds or fails on its own."""
    streams = streams_of(request)
    envelopes = await by_size(body_size(request), read_envelopes, body.chunks)
    named = [one.stream for one in envelopes if not isinstance(one, Unreadable)]
    models = await streams.models_of(name, named)
    chunks = await by_size(body_size(request), read_chunks, envelopes, models)
    _make_room_for(request, chunks)
    outcomes = await streams.append_many(name, chunks)
    results = [
        refusal(chunk.stream, outcome) if isinstance(outcome, Problem) else outcome
        for outcome, chunk in zip(outcomes, chunks, strict=True)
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
    reply, created = await streams_of(request).open(name, stream, body.version, read)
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
    response = json_response(await streams_of(request).describe(name, stream, history))
    context_of(request).grow(len(response.body))
    return response


@ordinary.delete(
    STREAM, response_model=StreamAnswer, responses={204: {"description": "It was not open"}}
)
async def close_stream(request: Request, name: ModelName, stream: StreamName) -> Response:
    """Close a stream, and return its last answer."""
    reply = await streams_of(request).close(name, stream)
    return json_response(reply) if reply else Response(status_code=HTTPStatus.NO_CONTENT)


async def append_alone(connection: HTTPConnection, name: str, chunk: Chunk, size: int) -> Reply:
    """Read a chunk that came in this many bytes, and append it."""
    context_of(connection).grow(size)
    chunk.steps = await by_size(size, chunk.model.reader.read, chunk.sent)
    _make_room_for(connection, [chunk])
    return await streams_of(connection).append(name, chunk)


def _make_room_for(connection: HTTPConnection, chunks: Sequence[Chunk | Unreadable]) -> None:
    """Before any is applied, since the reply to a stored chunk can't be refused."""
    steps = probabilities = 0
    for chunk in chunks:
        if isinstance(chunk, Chunk):
            classes, answers = len(chunk.model.classes), 1
            if chunk.every:  # a trace that is too long by itself is refused later, with advice
                points = min(len(chunk.steps) // chunk.every, MOST_TRACE_POINTS)
                answers += min(points, MOST_PROBABILITIES // classes - 1)
            steps += len(chunk.steps)
            probabilities += answers * classes
    make_room(connection, steps, probabilities)


def read_opening(body: OpenRequest, model: Model) -> Opening:
    history = None
    if body.history is not None:
        history = model.reader.no_steps
        if not isinstance(body.history, list) or body.history:
            history = model.reader.read(body.history, "history")
    stated = {field.name: getattr(body, field.name) for field in fields(Opening)}
    stated["history"] = history
    return Opening(**stated)
