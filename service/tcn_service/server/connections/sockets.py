"""One WebSocket's connection."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Hashable
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.exceptions import InvalidState
from websockets.frames import CloseCode, Frame
from websockets.protocol import State

from tcn_service.api.admission.gate import REFUSAL
from tcn_service.api.routes.sockets import LINE, closing_for
from tcn_service.budget import SMALL, Budget, Claim
from tcn_service.problems import Overloaded, Problem
from tcn_service.server.connections.pace import Paced

_FRAGMENT_OVERHEAD = 64  # bytes that even an empty one takes up
_MESSAGE_OVERHEAD = 256
_MOST_AHEAD = 2**22  # bytes of messages that are read before their turn
_AHEAD_SHARE = 4  # and only while no more than this fraction of the budget is in use

Message = dict[str, Any]


class _Inbox:
    """What uvicorn uses of `asyncio.Queue`, for one reader, at a third of the cost."""

    __slots__ = ("_messages", "_reader", "size")

    def __init__(self) -> None:
        self._messages: deque[Message] = deque()
        self._reader: asyncio.Future[Message] | None = None
        self.size = 0  # in bytes

    def empty(self) -> bool:
        return not self._messages

    def clear(self) -> None:
        self._messages.clear()
        self.size = 0

    def put_nowait(self, message: Message) -> None:
        reader, self._reader = self._reader, None
        if reader and not reader.done():
            reader.set_result(message)
        else:
            self._messages.append(message)
            self.size += len(message.get("bytes", b"")) + _MESSAGE_OVERHEAD

    def get(self) -> asyncio.Future[Message]:
        self._reader = reader = asyncio.get_running_loop().create_future()
        if self._messages:
            message = self._messages.popleft()
            self.size -= len(message.get("bytes", b"")) + _MESSAGE_OVERHEAD
            self.put_nowait(message)
        return reader


class SocketConnection(Paced, WebSocketsSansIOProtocol):
    """Unlike uvicorn, it reads on while messages wait, so that a ping behind them is answered."""

    queue: Any
    _fragment_bytes = 0
    _messages = 0

    def __init__(self, *, budget: Budget, **options: Any) -> None:
        super().__init__(budget=budget, **options)
        self._arriving = Claim(budget)
        self.queue = _Inbox()

    async def run_asgi(self) -> None:
        self.scope["extensions"][LINE] = self  # type: ignore[assignment]
        await super().run_asgi()

    def next_message(self) -> Awaitable[Message]:
        message: Awaitable[Message] = self.queue.get()
        if (self._arriving.size or self.read_paused) and not self.queue.size:
            self._arriving.hold(self._unfinished_bytes())  # its route claims a message from here on
            if self.read_paused and not self.transport.is_closing():
                self.transport.resume_reading()
            self.read_paused = False
        return message

    def send_text(self, text: bytes) -> Awaitable[object] | None:
        if self.disconnected or self.conn.state is not State.OPEN:
            return None
        self.conn.send_text(text)
        self.transport.write(b"".join(self.conn.data_to_send()))
        return None if self.writable.is_set() else self.writable.wait()

    def data_received(self, data: bytes) -> None:
        if self.disconnected:
            return
        self._received += len(data)
        try:
            WebSocketsSansIOProtocol.data_received(self, data)
            unfinished, waiting = self._unfinished_bytes(), self.queue.size
            if unfinished + waiting <= SMALL:
                return
            if not waiting:
                self._arriving.grow(unfinished)
                return
            self._arriving.hold(unfinished + waiting)
            budget = self._budget
            is_full = (
                self._arriving.size > _MOST_AHEAD or budget.held > budget.limit // _AHEAD_SHARE
            )
            if is_full and not (self.close_sent or self.transport.is_closing()):
                self.read_paused = True
                self.transport.pause_reading()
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
        self._drop_unfinished()
        self.close_timer = self.loop.call_later(self.close_timeout, self.transport.close)
        self.loop.call_soon(self._finish_writing)

    def handle_ping(self) -> None:
        if self.writable.is_set():
            super().handle_ping()
        else:
            self.conn.data_to_send()  # or pongs would pile up for a client that reads nothing

    def send_receive_event_to_app(self) -> None:
        content, is_text = b"".join(self.frames), self.curr_msg_data_type == "text"
        if self.close_sent or (is_text and not _is_utf8(content)):
            WebSocketsSansIOProtocol.send_receive_event_to_app(self)  # which drops it, or closes
            return
        self.frames = []
        self._messages += 1
        if self._arriving.size and not self.queue.size:
            self._arriving.release()
        self.queue.put_nowait({"type": "websocket.receive", "bytes": content, "is_text": is_text})

    def shutdown(self) -> None:
        """The frames that have arrived are answered first, which uvicorn wouldn't wait for."""
        if self.close_sent:
            super().shutdown()
        else:
            code = CloseCode.SERVICE_RESTART
            self.queue.put_nowait({"type": "websocket.disconnect", "code": code})

    def connection_lost(self, exc: Exception | None) -> None:
        if not self.writable.is_set():  # it read no answers, so it is owed no more work
            self.queue.clear()
        self._drop_unfinished()
        super().connection_lost(exc)

    def _drop_unfinished(self) -> None:
        """Forget a message that can't be finished, or taking the next one would claim it again."""
        self.frames = []
        self.conn.reader.discard()
        self._arriving.release()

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


def _is_utf8(content: bytes) -> bool:
    return content.isascii() or content.decode(errors="ignore").encode() == content
