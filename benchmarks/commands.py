"""Runs `tcn` as a user does."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TCN = Path(sys.executable).with_name("tcn")


def tcn(*arguments: object, quiet: bool = True) -> tuple[str, float]:
    """The command's standard output, and its seconds from start to exit."""
    started = time.perf_counter()
    done = subprocess.run(
        [TCN, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if quiet else None,
        text=True,
    )
    if done.returncode:
        raise SystemExit(done.stderr or done.returncode)
    return done.stdout, time.perf_counter() - started


@contextmanager
def served(path: Path) -> Iterator[str]:
    """The URL of a server on loopback."""
    with subprocess.Popen(
        [TCN, "serve", path, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            announcements = (
                re.search(r"Serving on (http://[\d.:]+)", line) for line in server.stderr
            )
            yield next(filter(None, announcements))[1]
        finally:
            server.terminate()
            server.communicate()
