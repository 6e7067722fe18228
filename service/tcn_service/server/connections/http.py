"""One HTTP connection."""

import asyncio
from collections.abc import Hashable
from math import inf
from time import monotonic
from typing import Any

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn._types import ASGI3Application
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from tcn_service.api.admission.gate import REFUSAL
from tcn_service.api.errors import refusal
from tcn_service.limits import MOST_HEADER_BYTES, MOST_PIPELINED
from tcn_service.problems import HeadersTooLarge, Overloaded, Problem
from tcn_service.server.connections.pace import Paced

_NOT_HTTP = "Invalid HTTP request received."
_SUCCESS = b"HTTP/1.1 200"


class _JoiningWriter:
    """Sends a success's head with its body, which saves a system call and a packet."""

    __slots__ = ("_head", "_transport", "expects_head", "is_closing")

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""
        self.expects_head = False
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head:
            head, self._head = self._head, b""
            self._transport.writelines((head, data))
        elif self.expects_head and data.startswith(_SUCCESS):
            self._head, self.expects_head = data, False
        else:
            self._transport.write(data)

    def close(self) -> None:
        self._transport.close()


class HttpConnection(Paced, HttpToolsProtocol):
    _header_bytes = 0  # in reads that held nothing else; trailers count too
    _answered = 0
    _idle_since = inf  # finite only between a reply and the next request

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._writer: Any = _JoiningWriter(transport)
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
        self._idle_since = inf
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
        """As uvicorn's, without the timer that it would start for an idle connection."""
        self._header_bytes = 0
        self._answered += 1
        if self.transport.is_closing():
            return
        self.flow.resume_reading()
        if self.pipeline:
            self._start_asgi_task(*self.pipeline.pop())
        else:
            self._idle_since = monotonic()

    def check_pace(self, now: float) -> None:
        super().check_pace(now)
        if now - self._idle_since > self.timeout_keep_alive:
            self.transport.close()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: ASGI3Application) -> None:
        self._writer.expects_head = cycle.scope["method"] == "POST"  # whose reply has a body
        cycle.transport = self._writer
        HttpToolsProtocol._start_asgi_task(self, cycle, app)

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
        is_idle = self._idle_since < inf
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
