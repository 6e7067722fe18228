"""A stream over a WebSocket: one reply for each frame."""

import asyncio
from contextlib import suppress

import numpy as np
from starlette.routing import WebSocketRoute
from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.frames import CloseCode

from tcn_model import InputError, Model
from tcn_model.arrays import Floats
from tcn_service.api import json_body
from tcn_service.api.errors import as_problem
from tcn_service.api.gate import REFUSAL
from tcn_service.api.routing import by_size, encode, service_of, streams_of
from tcn_service.api.stream_schemas import AppendRequest
from tcn_service.api.streams import STREAM, make_room_for
from tcn_service.api.visit import visit_of
from tcn_service.metrics import FRAMES
from tcn_service.problems import NotFound, Overloaded, Problem
from tcn_service.streams.chunks import Chunk

_SUBPROTOCOL = "tcn"
_CLOSE_CODES = 4000  # plus the HTTP status
_LONGEST_CHECK_INTERVAL = 30  # seconds
_LONGEST_REASON = 123  # bytes, by RFC 6455


async def stream_socket(socket: WebSocket) -> None:
    # A browser that offers its key as a subprotocol needs one of its offers to be chosen.
    await socket.accept(_SUBPROTOCOL if _SUBPROTOCOL in socket.scope["subprotocols"] else None)
    with suppress(WebSocketDisconnect):
        if problem := await _talk_until_refused(socket, **socket.path_params):
            socket.scope["state"][REFUSAL] = problem
            await socket.close(*closing_for(problem))


def closing_for(problem: Problem) -> tuple[int, str]:
    """The code and reason with which a refusal closes a socket."""
    reason = problem.document()["detail"].encode()[:_LONGEST_REASON]
    return _CLOSE_CODES + problem.status, reason.decode(errors="ignore")


async def _talk_until_refused(socket: WebSocket, name: str, stream: str) -> Problem | None:
    tasks = [
        asyncio.create_task(_converse(socket, name, stream)),
        asyncio.create_task(_watch_for_expiry(socket, name, stream)),
    ]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return next(filter(None, await asyncio.gather(*done)), None)
    except Problem as problem:
        return problem
    finally:
        for task in tasks:
            task.cancel()


async def _converse(socket: WebSocket, name: str, stream: str) -> Problem | None:
    streams, visit = streams_of(socket), visit_of(socket)
    reply, epoch, model = await streams.attach(name, stream)
    while True:
        await socket.send_text(encode(reply).decode())
        visit.release()
        frame = await socket.receive()
        if frame["type"] == "websocket.disconnect":
            if frame["code"] == CloseCode.SERVICE_RESTART:
                await socket.close(frame["code"], "this server is stopping; connect again")
            return None
        try:
            size = len(frame.get("text") or frame.get("bytes") or "")
            visit.grow(size)
            chunk = await by_size(size, _read_frame, model, frame, stream, reply["offset"])
            chunk.epoch = epoch
            make_room_for(socket, [chunk])
            reply = await streams.append(name, chunk)
        except (Problem, InputError, MemoryError) as error:
            # Closing keeps the frames that were sent behind this one from shifting into its place.
            problem = as_problem(error)
            await socket.send_text(encode(problem.document()).decode())
            return problem
        model = chunk.model  # the stream may have been moved
        del frame, chunk  # an idle socket must not keep them
        FRAMES.add()


async def _watch_for_expiry(socket: WebSocket, name: str, stream: str) -> None:
    """Raises once the stream is gone. A timeout on each frame would slow every one of them."""
    while True:
        await asyncio.sleep(min(service_of(socket).settings.stream_ttl, _LONGEST_CHECK_INTERVAL))
        with suppress(Overloaded):  # a socket that is idle can sit out an outage of the store
            await streams_of(socket).attach(name, stream)


def _read_frame(model: Model, frame: Message, stream: str, offset: int) -> Chunk:
    if frame.get("text") is None:
        floats = _floats_in(model, frame["bytes"])
        return Chunk(stream, model, model.reader.read(floats), offset, sent=floats)
    body = json_body.parse(frame["text"], AppendRequest)
    stated = offset if body.offset is None else body.offset
    steps = model.reader.read(body.steps)
    return Chunk(stream, model, steps, stated, body.every, body.hole, body.steps)


def _floats_in(model: Model, content: bytes) -> Floats:
    if model.spec.channels is None:
        raise Problem("expected a JSON frame, since this model takes tokens, got a binary one")
    width = len(model.spec.channels)
    if len(content) % (4 * width):
        raise Problem(
            f"expected whole steps of {width} little-endian float32 values, {4 * width} bytes "
            f"each, got a frame of {len(content)} bytes"
        )
    return np.frombuffer(content, "<f4").reshape(-1, width)


async def _no_such_socket(_: WebSocket) -> None:
    raise NotFound(f"expected a WebSocket only at {STREAM}/ws")


routes = [
    WebSocketRoute(f"{STREAM}/ws", stream_socket),
    WebSocketRoute("/{path:path}", _no_such_socket),
]
