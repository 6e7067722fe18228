"""Runs `tcn` as a user does."""

import subprocess
import sys
import time
from pathlib import Path

TCN = Path(sys.executable).with_name("tcn")


def tcn(*arguments: object, quiet: bool = True, given: str | None = None) -> tuple[str, float]:
    """The command's standard output, and its seconds from start to exit. `given` is its input."""
    started = time.perf_counter()
    done = subprocess.run(
        [TCN, *map(str, arguments)],
        input=given,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE if quiet else None,
        text=True,
    )
    if done.returncode:
        raise SystemExit(done.stderr or done.returncode)
    return done.stdout, time.perf_counter() - started
