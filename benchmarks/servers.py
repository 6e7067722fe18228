"""Servers as real processes on loopback, which always stop. Tests use these too."""

import os
import re
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from benchmarks.commands import TCN
from benchmarks.timing import pinned

LOOPBACK = "127.0.0.1"
_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port() -> int:
    """One below the range of outgoing connections, none of which can then take it in a restart."""
    while True:
        port = 20_000 + int.from_bytes(os.urandom(2)) % 12_000
        with suppress(OSError), socket.create_server((LOOPBACK, port)):
            return port


def wait_until(condition: Callable[[], object], seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} did not come true in {seconds} seconds")
        time.sleep(0.02)


class Program:
    """A server that can be killed, and started again on the same port."""

    ready_path = "/readyz"

    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.log = folder / f"{type(self).__name__}-{self.port}.log"
        self.command: Sequence[object] = ()
        self.environment = {"TMPDIR": str(folder)}  # a killed process can't tidy up
        self.cores: Collection[int] | None = None

    def on(self, *cores: int) -> Self:
        """Keeps it, and every process that it starts, to these cores."""
        self.cores = cores
        return self

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        with self.log.open("ab") as log, pinned(self.cores):
            self.process = subprocess.Popen(
                list(map(str, self.command)),
                stdout=log,
                stderr=log,
                env=os.environ | self.environment,
            )

    def kill(self) -> None:
        for pid in self.family():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()

    def ready(self) -> Self:
        wait_until(lambda: self.process.poll() is not None or self._answers())
        if self.process.poll() is not None:
            raise RuntimeError(self.log.read_text())
        return self

    def family(self) -> list[int]:
        """The ids of its process and of that one's descendants."""
        if self.process.poll() is not None:
            return []
        parents = {}
        for stat in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
        family = [self.process.pid]
        for member in family:
            family += [pid for pid, parent in parents.items() if parent == member]
        return family

    def cpu_seconds(self) -> float:
        # These are the clocks of clock_getcpuclockid(3). /proc counts only in hundredths.
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.family())

    def megabytes(self, field: str = "VmRSS") -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6

    def _answers(self) -> bool:
        with suppress(OSError), _DIRECT.open(self.url + self.ready_path, timeout=5):
            return True
        return False


class Service(Program):
    """`tcn serve`, at its defaults but for these options."""

    def __init__(self, folder: Path, models: Path, *options: object) -> None:
        super().__init__(folder)
        self.command = [TCN, "serve", models, "--port", self.port, *options]
