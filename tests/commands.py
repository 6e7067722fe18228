"""Runs `tcn` commands in this process, which spares each test PyTorch's import."""

import contextlib
import io
import json
import os
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest

from tcn_service.cli.commands import main


def tcn(*arguments, succeeds=True):
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["tcn", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as stopped,
    ):
        main()
    assert (not stopped.value.code) == succeeds, err.getvalue()
    return SimpleNamespace(stdout=out.getvalue(), stderr=err.getvalue())


def tcn_json(*arguments):
    return json.loads(tcn(*arguments, "--json").stdout)


def full_device():
    """A file that answers every write as a full disk does."""
    if not Path("/dev/full").exists():
        pytest.skip("this system has no /dev/full")
    return Path("/dev/full")


def fill_disk_under(path):
    """Make this process's next write of `path` run out of space."""
    path.with_name(f".{path.name}.{os.getpid()}.partial").symlink_to(full_device())


def refusal(*arguments):
    return tcn(*arguments, succeeds=False).stderr
