"""Runs `tcn` commands in this process, which spares each test PyTorch's import."""

import contextlib
import io
import json
import sys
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


def refusal(*arguments):
    return tcn(*arguments, succeeds=False).stderr
