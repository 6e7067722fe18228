"""Runs the real `tcn` command, and real servers."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

TCN = Path(sys.executable).with_name("tcn")
CHECKOUT = Path(__file__).parents[1]


def run(*command, check=True, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=600, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    return done


def system_program(name):
    path = shutil.which(name)
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")
    return path


@dataclass
class Server:
    process: subprocess.Popen
    log: Path
    url: str = ""

    @property
    def port(self):
        return int(self.url.rpartition(":")[2])

    def wait_for(self, pattern):
        deadline = time.monotonic() + 180
        while not (found := re.search(pattern, self.log.read_text())):
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.05)
        return found


@contextmanager
def serving(*arguments, program=TCN, **options):
    """A server on a free loopback port, whose log must end with no traceback."""
    with tempfile.NamedTemporaryFile() as log:
        command = [program, *map(str, arguments), "--port", "0"]
        # Nothing routes requests here, so there is nobody to wait for on stopping.
        options["env"] = {"TCN_DRAIN_SECONDS": "0", **(options.get("env") or os.environ)}
        server = Server(
            subprocess.Popen(command, stdout=log, stderr=log, **options), Path(log.name)
        )
        try:
            server.url = server.wait_for(r"Serving on (\S+),")[1]
            yield server
        finally:
            server.process.terminate()
            try:
                server.process.wait(30)
            finally:
                server.process.kill()
        assert "Traceback" not in server.log.read_text(), server.log.read_text()
