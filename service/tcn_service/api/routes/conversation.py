"""The frames of one socket, each answered in its turn."""

import asyncio
import struct
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from starlette.websockets import WebSocket
from websockets.frames import CloseCode

from tcn_model import InputError, Model
from tcn_service.api.errors import as_problem
from tcn_service.api.routes.streams import append_alone
from tcn_service.api.routing import by_size, context_of, encode, streams_of
from tcn_service.api.wire import json_body
from tcn_service.api.wire.stream_schemas import AppendRequest
from tcn_service.problems import Problem
from tcn_service.replies import Reply
from tcn_service.streams.chunks import UNREAD, Chunk
from tcn_service.telemetry.metrics import FRAMES

LINE = "tcn.line"  # in a socket's `extensions`
_NO_OPTIONS = AppendRequest(steps=[])
_LONGEST_AT_ONCE = 4096  # bytes

Taker = Callable[[bytes, bool], bool]  # given a frame and whether it is text, says if it took it


class Line(Protocol):
    """A socket's connection, without the layers of ASGI, each of which costs every frame."""

    def send_at_once(self, text: bytes) -> bool:
        """Send a text message, unless the client is behind or the socket is closing."""

    async def receive_unless(self, taker: Taker | None) -> Any:
        """The next message that `taker` doesn't take as it arrives."""

    def interrupt(self) -> None:
        """Give the receiver a message that has only a type."""


class Conversation:
    """Waking a task twice costs a fifth of a step, so runs of single steps go by callbacks."""

    def __init__(self, socket: WebSocket, name: str, reply: Reply, epoch: str, model: Model):
        self._socket = socket
        self._line: Line = socket.scope["extensions"][LINE]
        self._streams = streams_of(socket)
        self._name = name
        self._reply = reply  # the last one
        self._epoch = epoch
        self._model = model
        self._sends_single_steps = False
        self._gathered: asyncio.Future[Reply] | None = None  # a reply that is still to be sent

    async def run(self) -> Problem | None:
        """Until the client leaves, or a frame is refused."""
        try:
            await self._send(self._reply)
            while await self._answer_next():
                pass
        except (Problem, InputError, MemoryError) as error:
            # Closing keeps the frames that were sent behind this one from shifting into its place.
            problem = as_problem(error)
            await self._socket.send_text(encode(problem.document()).decode())
            return problem
        return None

    async def _answer_next(self) -> bool:
        frame = await self._line.receive_unless(self._take if self._sends_single_steps else None)
        if gathered := self._gathered:
            self._gathered = None
            await self._send(await gathered)
            FRAMES.add()
        if frame["type"] == "websocket.receive":
            reply = await self._append(frame)
            del frame  # a socket whose client is slow to read must not keep it
            await self._send(reply)
            FRAMES.add()
        elif frame["type"] == "websocket.disconnect":
            if frame["code"] == CloseCode.SERVICE_RESTART:
                await self._socket.close(frame["code"], "this server is stopping; connect again")
            return False
        return True

    async def _append(self, frame: dict[str, Any]) -> Reply:
        if self._reply["version"] != self._model.version:  # the stream was moved
            self._model = await self._streams.model(self._name, self._reply["version"])
        if (text := frame.get("text")) is None:
            size, chunk = len(frame["bytes"]), self._read(frame["bytes"], False)
        else:
            context_of(self._socket).grow(size := len(text))
            chunk = await by_size(size, self._read, text, True)
        gathered = self._streams.gather(self._name, chunk)
        self._sends_single_steps = gathered is not None
        return await (gathered or append_alone(self._socket, self._name, chunk, size))

    async def _send(self, reply: Reply) -> None:
        self._reply = reply
        if not self._line.send_at_once(encode(reply)):
            await self._socket.send_text(encode(reply).decode())
        context_of(self._socket).release()

    def _take(self, content: bytes, is_text: bool) -> bool:
        """Anything out of the ordinary is left to `_append`, which also words refusals."""
        if self._gathered or len(content) > _LONGEST_AT_ONCE:
            return False
        try:
            self._gathered = self._streams.gather(self._name, self._read(content, is_text))
        except Problem:
            return False
        if self._gathered:
            self._gathered.add_done_callback(self._send_gathered)
        return self._gathered is not None

    def _send_gathered(self, gathered: asyncio.Future[Reply]) -> None:
        if gathered is not self._gathered:  # a later frame came, and the task has taken over
            return
        if gathered.exception() or not self._line.send_at_once(encode(gathered.result())):
            self._line.interrupt()
        else:
            self._reply, self._gathered = gathered.result(), None
            FRAMES.add()

    def _read(self, content: Any, is_text: bool) -> Chunk:
        body = json_body.parse(content, AppendRequest) if is_text else _NO_OPTIONS
        model, stream = self._model, self._reply["stream"]
        sent = body.steps if is_text else _floats_in(model, content)
        offset = self._reply["offset"] if body.offset is None else body.offset
        return Chunk(stream, model, UNREAD, offset, body.every, body.hole, sent, self._epoch)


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
