"""The base install, in a new environment outside the checkout."""

import sys

import httpx
import pytest

from tcn_service.demo import TRAINING_FILE
from tests.processes import CHECKOUT, run, serving, system_program


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """Installs the last commit, which pip builds into a wheel on the way."""
    system_program("git")
    if not (CHECKOUT / ".git").exists():
        pytest.skip("this is not a git checkout")
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    constraints = ["--constraint", CHECKOUT / "constraints.txt"]
    run(folder / "bin/pip", "install", "--no-compile", *constraints, f"git+{CHECKOUT.as_uri()}")
    return folder / "bin"


def test_it_serves_without_torch(scripts, heavy_model, tmp_path):
    installed = run(scripts / "pip", "list").stdout
    assert "torch" not in installed
    assert installed.count("onnxruntime") == 1
    with serving("serve", heavy_model, program=scripts / "tcn", cwd=tmp_path) as server:
        reply = httpx.post(f"{server.url}/v1/models/heavy/predict", json={"sequences": [[1, 2]]})
        assert reply.json()["predictions"][0]["label"]
        for page in ["", "docs", "playground/main.js", "playground/uplot/LICENSE"]:
            assert httpx.get(f"{server.url}/{page}").is_success


def test_it_has_the_demo_data_and_names_the_extra_that_training_needs(scripts, tmp_path):
    [bundled] = scripts.parent.rglob(TRAINING_FILE.name)
    assert "270" in run(scripts / "tcn", "inspect", bundled, cwd=tmp_path).stdout
    done = run(scripts / "tcn", "train", bundled, "-o", "model.onnx", check=False, cwd=tmp_path)
    assert "[train]" in done.stderr
