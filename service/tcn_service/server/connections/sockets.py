"""One WebSocket's connection."""

from collections.abc import Hashable
from typing import Any

from uvicorn._types import ASGIReceiveEvent
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.exceptions import InvalidState
from websockets.frames import CloseCode, Frame
from websockets.protocol import State

from tcn_service.api.admission.gate import REFUSAL
from tcn_service.api.routes.conversation import LINE, Taker
from tcn_service.api.routes.sockets import closing_for
from tcn_service.budget import SMALL, Budget, Claim
from tcn_service.problems import Overloaded, Problem
from tcn_service.server.connections.inbox import Inbox
from tcn_service.server.connections.pace import Paced

_FRAGMENT_OVERHEAD = 64  # bytes that even an empty one takes up
_INTERRUPTION: Any = {"type": "tcn.interrupt"}


class SocketConnection(Paced, WebSocketsSansIOProtocol):
    _fragment_bytes = 0
    _messages = 0
    _is_awaited = False  # its route is waiting for a message
    _taker: Taker | None = None

    def __init__(self, *, budget: Budget, **options: Any) -> None:
        super().__init__(budget=budget, **options)
        self._arriving = Claim(budget)
        self.queue = Inbox()  # type: ignore[assignment]

    async def run_asgi(self) -> None:
        self.scope["extensions"][LINE] = self  # type: ignore[assignment]
        await super().run_asgi()

    def send_at_once(self, text: bytes) -> bool:
        if self.disconnected or self.conn.state is not State.OPEN or not self.writable.is_set():
            return False
        self.conn.send_text(text)
        self.transport.write(b"".join(self.conn.data_to_send()))
        return True

    async def receive_unless(self, taker: Taker | None) -> ASGIReceiveEvent:
        self._taker = taker
        try:
            return await self.receive()
        finally:
            self._taker = None

    def interrupt(self) -> None:
        self._is_awaited = False
        self.queue.put_nowait(_INTERRUPTION)

    def data_received(self, data: bytes) -> None:
        if self.disconnected:
            return
        self._received += len(data)
        try:
            WebSocketsSansIOProtocol.data_received(self, data)
            if (unfinished := self._unfinished_bytes()) > SMALL:
                self._arriving.grow(unfinished)
        except Overloaded as problem:
            self._refuse(problem)
        except InvalidState:  # uvicorn refuses a frame by closing, but the client closed behind it
            self.transport.close()

    def handle_cont(self, event: Frame) -> None:
        self._fragment_bytes += len(event.data) + _FRAGMENT_OVERHEAD
        super().handle_cont(event)

    def handle_parser_exception(self) -> None:
        """Unlike uvicorn, go on reading: closing on a sender would lose the frame that says why."""
        self.transport.write(b"".join(self.conn.data_to_send()))
        self.queue.put_nowait({"type": "websocket.disconnect", "code": CloseCode.GOING_AWAY})
        self.close_sent = self.disconnected = True
        self.frames = []
        self.conn.reader.discard()
        self._arriving.release()
        self.close_timer = self.loop.call_later(self.close_timeout, self.transport.close)
        self.loop.call_soon(self._finish_writing)

    def handle_ping(self) -> None:
        if self.writable.is_set():
            super().handle_ping()
        else:
            self.conn.data_to_send()  # or pongs would pile up for a client that reads nothing

    def send_receive_event_to_app(self) -> None:
        """uvicorn stops reading until a message is taken, which an awaited one is at once."""
        is_taken_at_once = self._is_awaited and not self.read_paused
        taker = self._taker if is_taken_at_once and len(self.frames) == 1 else None
        if (
            taker
            and not self.close_sent
            and taker(self.frames[0], self.curr_msg_data_type == "text")
        ):
            self.frames = []
            self._messages += 1
            return
        self._is_awaited = False
        self.read_paused |= is_taken_at_once  # so that it skips two system calls
        WebSocketsSansIOProtocol.send_receive_event_to_app(self)
        self.read_paused &= not is_taken_at_once

    async def receive(self) -> ASGIReceiveEvent:
        self._is_awaited = self.queue.empty()
        message = await WebSocketsSansIOProtocol.receive(self)
        self._messages += 1
        if self._arriving.size and not self.read_paused:  # its route claims a frame from here on
            self._arriving.release()
        return message

    def shutdown(self) -> None:
        """The frames that have arrived are answered first, which uvicorn wouldn't wait for."""
        if self.close_sent:
            super().shutdown()
        else:
            code = CloseCode.SERVICE_RESTART
            self.queue.put_nowait({"type": "websocket.disconnect", "code": code})

    def connection_lost(self, exc: Exception | None) -> None:
        self._arriving.release()
        super().connection_lost(exc)

    def _unfinished_bytes(self) -> int:
        if not self.frames:
            self._fragment_bytes = 0
            return len(self.conn.reader.buffer)
        return len(self.conn.reader.buffer) + len(self.frames[0]) + self._fragment_bytes

    def _awaited(self) -> Hashable:
        return self._messages if self._unfinished_bytes() and not self.read_paused else None

    def _refuse(self, problem: Problem) -> None:
        if self.handshake_complete and not self.close_sent and not self.transport.is_closing():
            self.scope["state"][REFUSAL] = problem
            self.conn.fail(*closing_for(problem))
            self.handle_parser_exception()
        else:
            self.transport.close()

    def _finish_writing(self) -> None:
        if not self.transport.is_closing():
            self.transport.write_eof()
            self.transport.resume_reading()
