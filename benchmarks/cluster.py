"""Replicas, their store and their load balancer, as real processes on loopback.

The store and the balancer run on the configuration in `deploy/`. Tests use these too.
"""

import os
import re
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry

from benchmarks.commands import TCN

DEPLOY = Path(__file__).parents[1] / "deploy"


def free_port() -> int:
    """One below the range of outgoing connections, none of which can then take it in a restart."""
    while True:
        port = 20_000 + int.from_bytes(os.urandom(2)) % 12_000
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


def wait_until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not come true in {seconds} seconds")
        time.sleep(0.02)


class Program:
    """A server that can be killed, and started again on the same port."""

    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log = folder / f"{type(self).__name__}-{self.port}.log"
        self.command: Sequence[object] = ()
        self.environment: dict[str, str] = {}

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                list(map(str, self.command)),
                stdout=log,
                stderr=log,
                env=os.environ | self.environment,
            )

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def ready(self) -> Self:
        wait_until(lambda: self.process.poll() is not None or self._answers())
        if self.process.poll() is not None:
            raise RuntimeError(self.log.read_text())
        return self

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6

    def _answers(self) -> bool:
        with suppress(OSError), urllib.request.urlopen(f"{self.url}/readyz", timeout=5):
            return True
        return False


class Store(Program):
    def __init__(self, folder: Path, *options: str, program: str = "redis-server") -> None:
        super().__init__(folder)
        self.url = f"redis://127.0.0.1:{self.port}"
        data = folder / f"store-{self.port}"
        data.mkdir()
        place = ["--bind", "127.0.0.1", "--port", self.port, "--dir", data]
        self.command = [program, DEPLOY / "valkey.conf", *place, *options]

    def ask(self, *command: object) -> object:
        with Redis.from_url(self.url, protocol=2, retry=Retry(NoBackoff(), 0)) as client:
            return client.execute_command(*command)

    def _answers(self) -> bool:
        with suppress(RedisError):
            return self.ask("DBSIZE") is not None
        return False


class Replica(Program):
    def __init__(self, folder: Path, models: Path, store: Store | None, *options: object) -> None:
        super().__init__(folder)
        self.command = [TCN, "serve", models, "--port", self.port, "--provider", "cpu", *options]
        self.environment = {"TCN_STATE_URL": store.url} if store else {}


class Balancer(Program):
    def __init__(self, folder: Path, first: Replica, second: Replica) -> None:
        super().__init__(folder)
        self.command = ["haproxy", "-db", "-f", DEPLOY / "haproxy.cfg"]
        self.environment = {
            "LISTEN_ON": f"127.0.0.1:{self.port}",
            "FIRST_REPLICA": f"127.0.0.1:{first.port}",
            "SECOND_REPLICA": f"127.0.0.1:{second.port}",
        }
