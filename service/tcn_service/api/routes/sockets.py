"""A stream over a WebSocket: from attaching to closing."""

import asyncio
from contextlib import suppress

from starlette.routing import WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from tcn_service.api.admission.gate import REFUSAL
from tcn_service.api.routes.conversation import Conversation
from tcn_service.api.routes.streams import STREAM
from tcn_service.api.routing import service_of, streams_of
from tcn_service.problems import NotFound, Overloaded, Problem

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
    attached = await streams_of(socket).attach(name, stream)
    return await Conversation(socket, name, *attached).run()


async def _watch_for_expiry(socket: WebSocket, name: str, stream: str) -> None:
    """Raises once the stream is gone. A timeout on each frame would slow every one of them."""
    while True:
        await asyncio.sleep(min(service_of(socket).settings.stream_ttl, _LONGEST_CHECK_INTERVAL))
        with suppress(Overloaded):  # a socket that is idle can sit out an outage of the store
            await streams_of(socket).attach(name, stream)


async def _no_such_socket(_: WebSocket) -> None:
    raise NotFound(f"expected a WebSocket only at {STREAM}/ws")


routes = [
    WebSocketRoute(f"{STREAM}/ws", stream_socket),
    WebSocketRoute("/{path:path}", _no_such_socket),
]
