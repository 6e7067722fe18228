"""Serves the application on one HTTP/1.1 connection.

It takes the place of uvicorn's protocol, which makes a task, an event and a timer for each request
and writes each reply in two parts. Here one task answers all of a connection's requests in turn.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import unquote

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser, parse_url
from starlette.responses import PlainTextResponse, Response
from starlette.types import Message, Scope
from uvicorn import Config
from uvicorn.server import ServerState

from tcn_service.api.admission.gate import REFUSAL
from tcn_service.api.errors import refusal
from tcn_service.budget import SMALL, Budget
from tcn_service.limits import MOST_HEADER_BYTES, MOST_PIPELINED
from tcn_service.problems import HeadersTooLarge, Overloaded, Problem
from tcn_service.server.connections.pace import Paced
from tcn_service.settings import Settings

_Headers = list[tuple[bytes, bytes]]

_NOT_HTTP = "Invalid HTTP request received."
_STATUS_LINES = {int(code): f"HTTP/1.1 {code} {code.phrase}\r\n".encode() for code in HTTPStatus}
_HEADER_LINE = b"%b: %b\r\n".__mod__
_WITHOUT_BODY = HTTPStatus.NO_CONTENT, HTTPStatus.NOT_MODIFIED

_log = logging.getLogger("uvicorn.error")  # which is throttled


@dataclass(slots=True)
class _Request:
    scope: Scope
    keeps_alive: bool
    expects_continue: bool
    parts: list[bytes]  # of the body, that the application has yet to take
    size: int = 0  # of those
    has_arrived: bool = False
    is_taken: bool = False  # to the end of its body
    has_head: bool = False  # the reply's has been made
    is_answered: bool = False


class HttpConnection(Paced):
    """Queues requests as they are parsed, and gives each to the ASGI application in turn."""

    def __init__(
        self,
        *,
        settings: Settings,
        budget: Budget,
        config: Config,
        server_state: ServerState,
        app_state: dict[str, Any],
        _loop: object = None,
    ) -> None:
        super().__init__(settings=settings, budget=budget)
        self._config, self._server, self._state = config, server_state, app_state
        self._loop = asyncio.get_running_loop()
        self._parser: Any = self._new_parser()
        self._url = b""
        self._headers: _Headers = []
        self._expects_continue = False
        self._header_bytes = 0  # in reads that held nothing else; trailers count too
        self._offer: tuple[bytes, _Headers] = b"", []  # the head that asks for another protocol
        self._arriving: _Request | None = None  # whose body is being parsed
        self._requests: deque[_Request] = deque()  # the first is being answered
        self._head = b""  # of a reply, which leaves with the first of its body
        self._answered = 0
        self._idle = -1, 0.0  # after how many replies, and since when
        self._waiters: list[asyncio.Future[None]] = []
        self._is_last = server_state.lame_duck  # the next reply closes the connection
        self._is_gone = self._is_reading_paused = self._is_writing_paused = False

    # What the event loop and the server call.

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        self._server.connections.add(self)  # type: ignore[arg-type]
        if len(self._server.connections) > (most := self._settings.max_connections):
            problem = Overloaded(
                f"the limit of {most:,} connections is reached; "
                "try again shortly, or raise --max-connections"
            )
            self._state, self._is_last = self._state | {REFUSAL: problem}, True
        peer, own = map(transport.get_extra_info, ("peername", "sockname"))
        self._scope = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "scheme": "http",
            "root_path": "",
            "client": peer and peer[:2],
            "server": own and own[:2],
            "state": self._state,
        }
        task = asyncio.create_task(self._answer_in_turn())
        self._server.tasks.add(task)
        task.add_done_callback(self._server.tasks.discard)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        self._header_bytes += len(data)
        while data:
            try:
                self._parser.feed_data(data)
                break
            except HttpParserUpgrade as upgrade:
                data = self._answer_offer(data[upgrade.args[0] :])
            except HttpParserError:
                _log.warning(_NOT_HTTP)
                self._close_with(PlainTextResponse(_NOT_HTTP, HTTPStatus.BAD_REQUEST))
                return
        if self._header_bytes > MOST_HEADER_BYTES:
            self._refuse(HeadersTooLarge(f"expected at most {MOST_HEADER_BYTES:,} header bytes"))
        elif len(self._requests) > 1 + MOST_PIPELINED:
            self.transport.abort()
        elif self._requests:
            self._wake()
            if len(self._requests) > 1 or (self._arriving and self._arriving.size > SMALL):
                self._is_reading_paused = True
                self.transport.pause_reading()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._is_writing_paused = True

    def resume_writing(self) -> None:
        super().resume_writing()
        self._is_writing_paused = False
        self._wake()

    def connection_lost(self, exc: Exception | None) -> None:
        self._leave()

    def check_pace(self, now: float) -> None:
        super().check_pace(now)
        if not self._is_idle() or self._idle[0] != self._answered:
            self._idle = self._answered if self._is_idle() else -1, now
        elif now - self._idle[1] > self._config.timeout_keep_alive:
            self.transport.close()

    def retire(self, within: float) -> None:
        """Close after the next reply, since the server is about to stop."""
        self._is_last = True

    def shutdown(self) -> None:
        self._is_last = True
        if not self._requests:
            self.transport.close()

    # What the parser calls.

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._arriving:  # a trailer
            return
        name = name.lower()
        if name == b"expect":
            self._expects_continue = value.strip().lower() == b"100-continue"
        self._headers.append((name, value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser, target, headers = self._parser, self._url, self._headers
        method, version = parser.get_method(), parser.get_http_version()
        self._url, self._headers = b"", []
        expects_continue, self._expects_continue = self._expects_continue, False
        if method == b"CONNECT":
            raise ValueError("this is no proxy")
        if parser.should_upgrade():
            self._offer = b"%b %b HTTP/%b\r\n" % (method, target, version.encode()), headers
            return
        url, scope = parse_url(target), self._scope.copy()
        path = url.path.decode("ascii")
        scope["method"], scope["http_version"], scope["headers"] = method.decode(), version, headers
        scope["path"] = unquote(path) if "%" in path else path
        scope["raw_path"], scope["query_string"] = url.path, url.query or b""
        keeps_alive = version == "1.1" and parser.should_keep_alive()
        self._arriving = _Request(scope, keeps_alive, expects_continue, [])
        self._requests.append(self._arriving)

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        if (request := self._arriving) and not request.is_answered:
            request.parts.append(body)
            request.size += len(body)

    def on_message_complete(self) -> None:
        if self._arriving:
            self._arriving.has_arrived, self._arriving = True, None

    # The application's side.

    async def _answer_in_turn(self) -> None:
        app, requests = self._config.loaded_app, self._requests
        try:
            while requests or not self._is_gone:
                if not requests:
                    await self._next_change()
                    continue
                request = requests[0]
                await app(request.scope, self._receive, self._send)
                requests.popleft()
                goes_on = request.is_answered and request.keeps_alive
                if self._is_gone or self._is_last or not goes_on:
                    break
                del request  # whose scope may hold much
                self._answered += 1
                self._header_bytes = 0
                if self._is_reading_paused and len(requests) < 2:
                    self._resume_reading()
        finally:
            requests.clear()
            if not self._is_gone:
                self.transport.close()

    async def _receive(self) -> Message:
        while not self._is_gone:
            request = self._requests[0]
            if request.parts or (request.has_arrived and not request.is_taken):
                body, request.parts, request.size = b"".join(request.parts), [], 0
                request.is_taken, request.expects_continue = request.has_arrived, False
                return {"type": "http.request", "body": body, "more_body": not request.is_taken}
            if request.expects_continue:
                request.expects_continue = False
                self.transport.write(_STATUS_LINES[HTTPStatus.CONTINUE] + b"\r\n")
            if not request.has_arrived:
                self._resume_reading()
            await self._next_change()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        while self._is_writing_paused and not self._is_gone:
            await self._next_change()
        if self._is_gone or self.transport.is_closing():  # after a reset, writing would raise
            return
        request = self._requests[0]
        if not request.has_head:
            request.has_head = True
            request.keeps_alive &= not self._is_last
            self._head = self._head_for(message["status"], message["headers"], request)
            return
        body = b"" if request.scope["method"] == "HEAD" else message.get("body", b"")
        head, self._head = self._head, b""
        if len(body) > SMALL:
            self.transport.writelines((head, body))
        else:
            self.transport.write(head + body)
        request.is_answered = not message.get("more_body")

    def _head_for(self, status: Any, headers: _Headers, request: _Request | None) -> bytes:
        lines = b"\r\n".join(map(b": ".join, self._server.default_headers + headers))
        if request and not (b"content-length: " in lines or status in _WITHOUT_BODY):
            request.keeps_alive = False  # closing marks the body's end
        end = b"\r\n\r\n" if request and request.keeps_alive else b"\r\nconnection: close\r\n\r\n"
        return (_STATUS_LINES.get(status) or b"HTTP/1.1 %d \r\n" % status) + lines + end

    def _next_change(self) -> asyncio.Future[None]:
        """Wait until bytes have come or left, or the client has gone."""
        self._waiters.append(waiter := self._loop.create_future())
        return waiter

    def _wake(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.pop()).cancelled():
                waiter.set_result(None)

    # The connection's state.

    def _new_parser(self) -> HttpRequestParser:
        parser = HttpRequestParser(self)
        parser.set_dangerous_leniencies(lenient_data_after_close=True)  # it is ignored
        return parser

    def _answer_offer(self, rest: bytes) -> bytes:
        """Hand the connection to a WebSocket, or give the request without its offer to parse again.

        The parser stops at any offer and skips the body, and Java's client offers HTTP/2 unasked.
        """
        line, headers = self._offer
        if dict(headers)[b"upgrade"].lower() != b"websocket" or self._requests:
            self._parser = self._new_parser()
            kept = (header for header in headers if header[0] != b"upgrade")
            return b"".join([line, *map(_HEADER_LINE, kept), b"\r\n", rest])
        self._leave()
        socket_class: Any = self._config.ws_protocol_class
        socket = socket_class(config=self._config, server_state=self._server, app_state=self._state)
        socket.connection_made(self.transport)
        self.transport.set_protocol(socket)
        socket.data_received(b"".join([line, *map(_HEADER_LINE, headers), b"\r\n"]))
        return b""

    def _resume_reading(self) -> None:
        if self._is_reading_paused:
            self._is_reading_paused = False
            self.transport.resume_reading()

    def _is_idle(self) -> bool:
        is_sending = self._arriving or self._url or self._header_bytes
        return bool(self._answered) and not (is_sending or self._requests)

    def _awaited(self) -> Hashable:
        is_our_turn = self._requests and self._requests[0].has_arrived
        is_excused = is_our_turn or self._is_reading_paused or self._is_idle()
        return None if is_excused else self._answered

    def _refuse(self, problem: Problem) -> None:
        path = self._url.decode("latin-1")
        if self._requests:  # in case its route has yet to begin
            self._requests[0].scope["state"] = self._state | {REFUSAL: problem}
            path = self._requests[0].scope["path"]
        self._close_with(refusal(path, problem) if path else None)

    def _close_with(self, response: Response | None) -> None:
        is_replying = self._requests and self._requests[0].has_head
        if response and not (is_replying or self.transport.is_closing()):
            head = self._head_for(response.status_code, response.raw_headers, None)
            self.transport.write(head + response.body)
        self.transport.close()
        self._is_gone = True
        self._wake()

    def _leave(self) -> None:
        self._server.connections.discard(self)
        self._unread.release()
        self._is_gone, self._parser = True, None  # the parser refers back to this
        self._wake()
