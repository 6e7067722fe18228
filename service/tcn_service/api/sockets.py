"""A stream over a WebSocket: one reply for each frame."""

import asyncio
import struct
from contextlib import suppress
from typing import Any, Protocol

import numpy as np
from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.frames import CloseCode

from tcn_model import InputError, Model
from tcn_service.api import json_body
from tcn_service.api.errors import as_problem
from tcn_service.api.gate import REFUSAL
from tcn_service.api.routing import by_size, encode, service_of, streams_of
from tcn_service.api.stream_schemas import AppendRequest
from tcn_service.api.streams import STREAM, append_alone
from tcn_service.api.visit import visit_of
from tcn_service.metrics import FRAMES
from tcn_service.problems import NotFound, Overloaded, Problem
from tcn_service.streams.chunks import UNREAD, Chunk

LINE = "tcn.line"  # in a socket's `extensions`
_SUBPROTOCOL = "tcn"
_CLOSE_CODES = 4000  # plus the HTTP status
_LONGEST_CHECK_INTERVAL = 30  # seconds
_LONGEST_REASON = 123  # bytes, by RFC 6455
_NO_OPTIONS = AppendRequest(steps=[])


class Line(Protocol):
    """A socket's connection, without the layers of ASGI, each of which costs every frame."""

    def send_at_once(self, text: bytes) -> bool:
        """Send a text message, unless the client is behind or the socket is closing."""

    async def receive(self) -> Any: ...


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
    line: Line = socket.scope["extensions"][LINE]
    reply, epoch, model = await streams.attach(name, stream)
    while True:
        if not line.send_at_once(encode(reply)):
            await socket.send_text(encode(reply).decode())
        visit.release()
        frame = await line.receive()
        if frame["type"] == "websocket.disconnect":
            if frame["code"] == CloseCode.SERVICE_RESTART:
                await socket.close(frame["code"], "this server is stopping; connect again")
            return None
        try:
            if reply["version"] != model.version:  # the stream was moved
                model = await streams.model(name, reply["version"])
            if (text := frame.get("text")) is None:
                size, body = len(frame["bytes"]), _NO_OPTIONS
                sent = _floats_in(model, frame["bytes"])
            else:
                visit.grow(size := len(text))
                body = await by_size(size, json_body.parse, text, AppendRequest)
                sent = body.steps
            offset = reply["offset"] if body.offset is None else body.offset
            chunk = Chunk(stream, model, UNREAD, offset, body.every, body.hole, sent, epoch)
            reply = await (streams.gather(name, chunk) or append_alone(socket, name, chunk, size))
        except (Problem, InputError, MemoryError) as error:
            # Closing keeps the frames that were sent behind this one from shifting into its place.
            problem = as_problem(error)
            await socket.send_text(encode(problem.document()).decode())
            return problem
        del frame, text, body, sent, chunk  # an idle socket must not keep them
        FRAMES.add()


async def _watch_for_expiry(socket: WebSocket, name: str, stream: str) -> None:
    """Raises once the stream is gone. A timeout on each frame would slow every one of them."""
    while True:
        await asyncio.sleep(min(service_of(socket).settings.stream_ttl, _LONGEST_CHECK_INTERVAL))
        with suppress(Overloaded):  # a socket that is idle can sit out an outage of the store
            await streams_of(socket).attach(name, stream)


def _floats_in(model: Model, content: bytes) -> Any:
    if model.spec.channels is None:
        raise Problem("expected a JSON frame, since this model takes tokens, got a binary one")
    width = len(model.spec.channels)
    if len(content) % (4 * width):
        raise Problem(
            f"expected whole steps of {width} little-endian float32 values, {4 * width} bytes "
            f"each, got a frame of {len(content)} bytes"
        )
    if len(content) == 4 * width:  # as JSON gives it, so that the two can be read together
        return [list(struct.unpack(f"<{width}f", content))]
    return np.frombuffer(content, "<f4").reshape(-1, width)


async def _no_such_socket(_: WebSocket) -> None:
    raise NotFound(f"expected a WebSocket only at {STREAM}/ws")


routes = [
    WebSocketRoute(f"{STREAM}/ws", stream_socket),
    WebSocketRoute("/{path:path}", _no_such_socket),
]
