"""A stream over a WebSocket: from attaching to closing."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress
from typing import Any, Protocol

from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.frames import CloseCode

from tcn_model import InputError
from tcn_service.api.admission.gate import REFUSAL
from tcn_service.api.errors import as_problem
from tcn_service.api.routes.streams import STREAM, append_one
from tcn_service.api.routing import context_of, encode, fleet_of, service_of
from tcn_service.api.wire import json_body
from tcn_service.api.wire.stream_schemas import AppendRequest
from tcn_service.problems import NotFound, Overloaded, Problem
from tcn_service.scheduler import by_size
from tcn_service.streams.queue import Call, Chunk
from tcn_service.telemetry.metrics import FRAMES

LINE = "tcn.line"  # in a socket's `extensions`
_SUBPROTOCOL = "tcn"
_CLOSE_CODES = 4000  # plus the HTTP status
_LONGEST_CHECK_INTERVAL = 30  # seconds
_LONGEST_REASON = 123  # bytes, by RFC 6455


class Line(Protocol):
    """A socket's connection, without the layers of ASGI, each of which costs every message."""

    def next_message(self) -> Awaitable[dict[str, Any]]:
        """ASGI's next message, but with text too as `bytes`, and `is_text` beside it."""

    def send_text(self, text: bytes) -> Awaitable[object] | None:
        """Send a message, unless the socket has closed. If the client lags, await the result."""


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
    """Answer each message in its turn, until the client leaves or one is refused."""
    line: Line = socket.scope["extensions"][LINE]
    fleet, context = fleet_of(socket, name), context_of(socket)
    stated = _stated_offset(socket)
    reply, epoch = await fleet.attach(stream)
    # Whether the client has shown that it agrees on the offset, which it must once one is in doubt.
    offset, is_vouched_for = reply["offset"] if stated is None else stated, stated is not None
    while True:
        behind = line.send_text(encode(reply))
        context.release()
        if behind:
            await behind
        message = await line.next_message()
        if message["type"] == "websocket.disconnect":
            if message["code"] == CloseCode.SERVICE_RESTART:
                await socket.close(message["code"], "this server is stopping; connect again")
            return None
        try:
            content = message["bytes"]
            context.grow(size := len(content))
            chunk = Chunk(stream, content)
            if message["is_text"]:
                body = await by_size(size, json_body.parse, content, AppendRequest)
                chunk = Chunk(stream, body.steps, body.offset, body.every, body.hole)
                del body
            call = Call(name, size, epoch=epoch)
            if chunk.offset is None:
                chunk.offset, call.assumes_offset = offset, not is_vouched_for
            reply = await append_one(socket, fleet, call, chunk)
            offset, is_vouched_for = reply["offset"], True
        except (Problem, InputError, MemoryError) as error:
            # Closing keeps the messages that were sent behind this one from taking its place.
            problem = as_problem(error)
            line.send_text(encode(problem.document()))
            return problem
        del message, content, chunk  # a socket that is idle, or slow to read, must not keep them
        FRAMES.inc()


def _stated_offset(socket: WebSocket) -> int | None:
    if (text := socket.query_params.get("offset")) is None:
        return None
    offset = int(text) if text.isdecimal() and len(text) < 20 else text
    return json_body.validate({"steps": [], "offset": offset}, AppendRequest).offset


async def _watch_for_expiry(socket: WebSocket, name: str, stream: str) -> None:
    """Raises once the stream is gone. A timeout on each frame would slow every one of them."""
    while True:
        await asyncio.sleep(min(service_of(socket).settings.stream_ttl, _LONGEST_CHECK_INTERVAL))
        with suppress(Overloaded):  # a socket that is idle can sit out an outage of the store
            await fleet_of(socket, name).attach(stream)


async def _no_such_socket(_: WebSocket) -> None:
    raise NotFound(f"expected a WebSocket only at {STREAM}/ws")


routes = [
    WebSocketRoute(f"{STREAM}/ws", stream_socket),
    WebSocketRoute("/{path:path}", _no_such_socket),
]
