"""uvicorn's protocols, with limits on what one slow or greedy connection can hold.

uvicorn bounds neither a request's headers nor the time that a client takes to send or to read.
No request pays for a timer here: the server looks over all connections about once a second.
"""

import asyncio
import sys
from collections.abc import Hashable
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn._types import ASGIReceiveEvent
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.exceptions import InvalidState
from websockets.frames import CloseCode, Frame

from tcn_service.api.errors import refusal
from tcn_service.api.gate import REFUSAL
from tcn_service.api.sockets import closing_for
from tcn_service.budget import SMALL, Budget, Claim
from tcn_service.limits import LEAST_PROGRESS, MOST_HEADER_BYTES, MOST_PIPELINED
from tcn_service.metrics import STALLED
from tcn_service.problems import HeadersTooLarge, Overloaded, Problem, TooSlow
from tcn_service.settings import Settings

_FRAGMENT_OVERHEAD = 64  # bytes that even an empty one takes up
_NOT_HTTP = "Invalid HTTP request received."


def _held_by_kernel(transport: asyncio.Transport) -> int:
    """Linux takes more from the transport only once a client has read a megabyte or so of this."""
    if sys.platform != "linux":
        return 0
    from fcntl import ioctl
    from termios import TIOCOUTQ

    count = ioctl(transport.get_extra_info("socket").fileno(), TIOCOUTQ, bytes(4))
    return int.from_bytes(count, sys.byteorder)


class Paced(asyncio.Protocol):
    """While the server waits on a client, the client must keep bytes moving."""

    transport: asyncio.Transport

    def __init__(self, *, settings: Settings, budget: Budget, **options: Any) -> None:
        super().__init__(**options)
        self._settings = settings
        self._unread = Claim(budget)
        self._received = 0
        self._wait: Hashable = None
        self._since = self._mark = 0.0

    def check_pace(self, now: float) -> None:
        if unread := self.transport.get_write_buffer_size():
            unread += _held_by_kernel(self.transport)
        wait, progress = ("reading", -unread) if unread else (self._awaited(), self._received)
        if wait is None or wait != self._wait or progress - self._mark >= LEAST_PROGRESS:
            self._wait, self._since, self._mark = wait, now, progress
        elif now - self._since > self._settings.client_timeout:
            STALLED.add()
            if unread:
                self.transport.abort()  # closing would wait for the client to read
            else:
                self._refuse(
                    TooSlow(
                        f"expected the rest of the request, or {LEAST_PROGRESS:,} bytes more of "
                        f"it, within {self._settings.client_timeout:g} seconds"
                    )
                )

    def pause_writing(self) -> None:
        self._unread.hold(self.transport.get_write_buffer_size())
        super().pause_writing()

    def resume_writing(self) -> None:
        self._unread.release()
        self._wait = None
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unread.release()
        super().connection_lost(exc)

    def _awaited(self) -> Hashable:
        """What the client has yet to send, if anything. It differs from one message to the next."""
        raise NotImplementedError

    def _refuse(self, problem: Problem) -> None:
        raise NotImplementedError


class HttpConnection(Paced, HttpToolsProtocol):
    _header_bytes = 0  # in reads that held nothing else; trailers count too
    _answered = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > (most := self._settings.max_connections):
            problem = Overloaded(
                f"the limit of {most:,} connections is reached; "
                "try again shortly, or raise --max-connections"
            )
            self.app_state = self.app_state | {REFUSAL: problem}
            self.deadline = 0  # its first reply closes it

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._header_bytes += len(data)
        self._unset_keepalive_if_required()
        while data:
            data = self._parse(data)
        if self._header_bytes > MOST_HEADER_BYTES:
            self._refuse(HeadersTooLarge(f"expected at most {MOST_HEADER_BYTES:,} header bytes"))
        elif len(self.pipeline) > MOST_PIPELINED:
            self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        HttpToolsProtocol.on_body(self, body)

    def on_response_complete(self) -> None:
        self._header_bytes = 0
        self._answered += 1
        HttpToolsProtocol.on_response_complete(self)

    def _parse(self, data: bytes) -> bytes:
        """Give any bytes that must be parsed again."""
        try:
            self.parser.feed_data(data)
        except HttpParserError:
            self.logger.warning(_NOT_HTTP)
            self.send_400_response(_NOT_HTTP)
        except HttpParserUpgrade as upgrade:
            if self._get_upgrade() == b"websocket":
                self.handle_websocket_upgrade()
            elif self._should_upgrade():
                return self._decline_upgrade() + data[upgrade.args[0] :]
        return b""

    def _should_upgrade(self) -> bool:
        """uvicorn begins no request if so, which leaves every offer to `_parse`."""
        return any(name == b"upgrade" for name, _ in self.headers)

    def _decline_upgrade(self) -> bytes:
        """The request's head without its offer, at which the parser stops and skips the body.

        Java's own client offers HTTP/2 unasked.
        """
        version = self.parser.get_http_version().encode()
        lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
        lines += (b": ".join(header) for header in self.headers if header[0] != b"upgrade")
        self.parser = HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's is
        return b"\r\n".join([*lines, b"", b""])

    def _awaited(self) -> Hashable:
        cycle = self.cycle
        is_our_turn = cycle and not cycle.response_complete and not cycle.more_body
        is_idle = self.timeout_keep_alive_task is not None  # which uvicorn is timing
        return None if is_our_turn or is_idle or self.flow.read_paused else self._answered

    def _refuse(self, problem: Problem) -> None:
        is_unanswered = self.scope and not (
            self.cycle and self.cycle.scope is self.scope and self.cycle.response_started
        )
        if is_unanswered and not self.transport.is_closing():
            response = refusal(self.scope.get("path", ""), problem)
            lines = [f"HTTP/1.1 {problem.status} {problem.status.phrase}".encode()]
            lines += map(b": ".join, [*response.raw_headers, (b"connection", b"close")])
            self.transport.write(b"\r\n".join([*lines, b"", response.body]))
        if self.cycle:
            self.cycle.scope["state"][REFUSAL] = problem  # in case its route has yet to begin
            self.cycle.disconnected = True
        self.transport.close()


class SocketConnection(Paced, WebSocketsSansIOProtocol):
    _fragment_bytes = 0
    _messages = 0

    def __init__(self, *, budget: Budget, **options: Any) -> None:
        super().__init__(budget=budget, **options)
        self._arriving = Claim(budget)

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

    async def receive(self) -> ASGIReceiveEvent:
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
