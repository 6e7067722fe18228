"""The base install, in a new environment outside the checkout, and the choice of PyTorch."""

import os
import sys
import zipfile

import httpx
import pytest

from tcn_service.demo import TRAINING_FILE
from tests.processes import CHECKOUT, TCN, run, serving, system_program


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


@pytest.fixture
def cpu_index(tmp_path):
    """An index whose only wheel is an empty one, named as PyTorch's CPU build is."""
    (folder := tmp_path / "index/torch").mkdir(parents=True)
    name = "torch-1.2+cpu-py3-none-any.whl"
    with zipfile.ZipFile(folder / name, "w") as wheel:
        for file, text in {
            "METADATA": "Metadata-Version: 2.1\nName: torch\nVersion: 1.2+cpu\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"torch-1.2+cpu.dist-info/{file}", text)
    (folder / "index.html").write_text(f'<a href="{name}">{name}</a>')
    return folder.parent


@pytest.mark.parametrize(
    ("has_gpu", "variables", "told"),
    [
        (False, {}, None),
        (True, {}, "CUDA build will come from PyPI"),
        (False, {"TORCH_BUILD": "cuda"}, "CUDA build will come from PyPI"),
        (False, {"TORCH_INDEX": "file:///absent"}, "PyPI's will be used"),
    ],
)
def test_the_cpu_build_of_torch_is_taken_where_it_suits_and_can_be_had(
    cpu_index, tmp_path, has_gpu, variables, told
):
    (tmp_path / "constraints.txt").write_text("pytorch-tcn==3.4\ntorch==1.2\n")
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nexit {int(not has_gpu)}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    environment = {
        "PATH": os.pathsep.join([str(tmp_path), str(TCN.parent), os.defpath]),
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_TARGET": str(tmp_path / "installed"),
        "TORCH_INDEX": cpu_index.as_uri(),
    }
    done = run(CHECKOUT / "deploy/install-torch", cwd=tmp_path, env=environment | variables)
    assert (tmp_path / "installed/torch-1.2+cpu.dist-info").exists() == (told is None)
    assert told is None or told in done.stderr
