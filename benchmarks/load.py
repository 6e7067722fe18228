"""The load generator: one thread that sends ready-made bytes, and checks every reply.

    clients = [Client([request("POST", path, body)]) for _ in range(32)]
    run = drive(server, clients, seconds=2)

Each run says how much of its core the generator used, which shows whether it was the limit.
"""

import gc
import heapq
import re
import select
import socket
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from benchmarks.servers import LOOPBACK, Program
from benchmarks.wire import request, upgrade

PATIENCE = 60  # seconds without any reply
_HEAD = re.compile(rb"HTTP/1\.1 (\d+) .*?\r\n\r\n", re.DOTALL)
_LENGTH = re.compile(rb"\ncontent-length: *(\d+)", re.IGNORECASE)
_TEXT, _PING = 0x81, 0x89


class Client:
    """Sends its messages in turn, round and round, each once the last has been answered."""

    def __init__(self, messages: Sequence[bytes]) -> None:
        self.messages = messages
        self.sent = 0
        self.reply = b""  # the body of the latest
        self.unsent = memoryview(b"")
        self._received = bytearray()

    def connect(self, server: Program) -> socket.socket:
        """Returns once the server has taken the connection, so that a run doesn't pay for that."""
        self.socket = socket.create_connection((LOOPBACK, server.port), PATIENCE)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._greet(server)
        return self.socket

    def call(self, message: bytes) -> bytes:
        self.socket.sendall(message)
        while not self.receive():
            pass
        return self.reply

    def send(self) -> bool:
        """Begins the next message, or goes on with the last. Says whether all of it has left."""
        if not self.unsent:
            self.unsent = memoryview(self.messages[self.sent % len(self.messages)])
            self.sent += 1
        self.unsent = self.unsent[self.socket.send(self.unsent) :]
        return not self.unsent

    def receive(self) -> bool:
        """Reads what has come, and says whether that completes the reply."""
        if not (data := self.socket.recv(2**16)):
            raise ConnectionError(f"the server hung up after {bytes(self._received[:500])}")
        self._received += data
        if (reply := self._take_reply(self._received)) is None:
            return False
        # A warning has a `detail`, and so has the error of one chunk among many.
        if (place := reply.find(b'"detail"')) >= 0:
            raise RuntimeError(f"expected a plain answer, got {reply[place : place + 500]}")
        self.reply = reply
        return True

    def _greet(self, server: Program) -> None:
        self.call(request("GET", server.ready_path))

    def _take_reply(self, received: bytearray) -> bytes | None:
        if not (head := _HEAD.match(received)):
            return None
        length = _LENGTH.search(received, 0, head.end())
        if len(received) < head.end() + (int(length[1]) if length else 0):
            return None
        if not head[1].startswith(b"2"):
            raise RuntimeError(f"expected success, got {bytes(received[:1000])}")
        body = bytes(received[head.end() :])
        received.clear()
        return body


class SocketClient(Client):
    """The same, for frames on a stream's WebSocket."""

    def __init__(self, path: str, frames: Sequence[bytes]) -> None:
        super().__init__(frames)
        self._path = path

    def _greet(self, server: Program) -> None:
        self.call(upgrade(self._path))  # the stream's offset follows the handshake

    def _take_reply(self, received: bytearray) -> bytes | None:
        if received.startswith(b"H"):
            if not (head := _HEAD.match(received)):
                return None
            if head[1] != b"101":
                raise RuntimeError(f"expected a WebSocket, got {bytes(received[:1000])}")
            del received[: head.end()]
        while len(received) >= 2:
            kind, size = received[:2]
            start = 2 if size < 126 else 4 if size == 126 else 10
            end = start + (size if size < 126 else int.from_bytes(received[2:start]))
            if len(received) < end:
                break
            payload = bytes(received[start:end])
            del received[:end]
            if kind == _TEXT:
                return payload
            if kind != _PING:
                raise RuntimeError(f"expected a text frame, got {kind:#x} with {payload}")
        return None


@dataclass(frozen=True)
class Run:
    latencies: list[float]  # seconds
    seconds: float
    server_seconds: float  # of CPU, in all its processes
    generator_seconds: float
    each: int = 1  # sequences or steps in a message

    @property
    def rate(self) -> float:
        return len(self.latencies) * self.each / self.seconds

    @property
    def median(self) -> float:
        return statistics.median(self.latencies)

    @property
    def p99(self) -> float:
        return float(np.quantile(self.latencies, 0.99))

    @property
    def cost(self) -> float:
        """The server's CPU seconds for each sequence or step, which hold up on a busy machine."""
        return self.server_seconds / len(self.latencies) / self.each

    @property
    def server_share(self) -> float:
        return self.server_seconds / self.seconds

    @property
    def generator_share(self) -> float:
        return self.generator_seconds / self.seconds


def ask(server: Program, *requests: bytes) -> list[bytes]:
    client = Client([])
    with client.connect(server):
        return [client.call(one) for one in requests]


def drive(
    server: Program,
    clients: Sequence[Client],
    seconds: float,
    rate: float | None = None,
    beside: Sequence[Client] = (),
) -> Run:
    """Send for this long, and then wait for the last replies.

    With a `rate`, for all `clients` together, messages are due at even intervals. A latency then
    counts from when its message was due, so a stall can't hide by holding others back, and the
    generator spins to keep time. The clients `beside` them go flat out, and aren't counted.
    """
    with ExitStack() as stack:
        poller = stack.enter_context(select.epoll())
        by_file = {}
        for client in [*clients, *beside]:
            link = stack.enter_context(client.connect(server))
            link.setblocking(False)
            poller.register(link, select.EPOLLIN)
            by_file[link.fileno()] = client
        stack.enter_context(_no_collection())
        counted = list(by_file)[: len(clients)]
        server_before, generator_before = server.cpu_seconds(), time.thread_time()
        start = time.perf_counter()
        latencies = _exchange(poller, by_file, counted, seconds, rate)
        elapsed, generator = time.perf_counter() - start, time.thread_time() - generator_before
        run = Run(latencies, elapsed, server.cpu_seconds() - server_before, generator)
    _let_settle(server)
    return run


def _let_settle(server: Program) -> None:
    """Closing hundreds of connections takes it a while, which the next run must not pay for."""
    for _ in range(20):
        before = server.cpu_seconds()
        time.sleep(0.005)
        if server.cpu_seconds() - before < 0.001:
            return


def _exchange(
    poller: select.epoll,
    clients: dict[int, Client],
    counted: list[int],
    seconds: float,
    rate: float | None,
) -> list[float]:
    start, latencies = time.perf_counter(), []
    periods = dict.fromkeys(counted, len(counted) / rate if rate else 0)
    firsts = {file: start + turn / rate for turn, file in enumerate(counted)} if rate else {}
    schedule = sorted((firsts.get(file, start), file) for file in clients)
    awaited = {}  # when each message that has no reply yet was due
    while schedule or awaited:
        while schedule and schedule[0][0] <= time.perf_counter():
            due, file = heapq.heappop(schedule)
            awaited[file] = due
            if not clients[file].send():
                poller.modify(file, select.EPOLLIN | select.EPOLLOUT)
        events = poller.poll(0 if schedule else PATIENCE, 16)
        if not events and not schedule:
            raise TimeoutError(f"no reply came in {PATIENCE} seconds")
        for file, event in events:
            if event == select.EPOLLOUT:
                if clients[file].send():
                    poller.modify(file, select.EPOLLIN)
            elif clients[file].receive():
                now, due, period = time.perf_counter(), awaited.pop(file), periods.get(file)
                if period is not None:
                    latencies.append(now - due)
                if (due := due + period if period else now) < start + seconds:
                    heapq.heappush(schedule, (due, file))
    return latencies


@contextmanager
def _no_collection() -> Iterator[None]:
    """With torch loaded, a full collection would pause the generator for a tenth of a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
