from types import SimpleNamespace

import pytest

import tcn_model
from tests.commands import refusal, tcn


@pytest.fixture
def source(tmp_path):
    return tmp_path / "source.onnx"


@pytest.fixture
def imported(tmp_path):
    """Runs `tcn import`, and gives the model with what the command said of it."""

    def run(source, *options):
        path = tmp_path / "models" / "imported.onnx"
        done = tcn("import", source, "-o", path, *options)
        assert not done.stdout
        said = dict(line.split(maxsplit=1) for line in done.stderr.splitlines())
        return SimpleNamespace(model=tcn_model.load(path, "cpu"), said=said, path=path)

    return run


@pytest.fixture
def refused(tmp_path):
    """Runs a `tcn import` that must fail and write nothing, and gives its message."""

    def run(source, *options):
        message = refusal("import", source, "-o", tmp_path / "refused.onnx", *options)
        assert not (tmp_path / "refused.onnx").exists()
        return message

    return run
