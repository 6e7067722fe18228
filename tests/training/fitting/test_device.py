"""Where training runs, on machines whose GPU PyTorch can see and can't use."""

import numpy as np
import pytest
import torch

from tcn_model.training.recipes import Options
from tcn_model.training.run import TrainingRun
from tests.commands import refusal, tcn
from tests.training.tasks import dataset_of, ramps, write_npz

without_cuda = pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA works here")


@pytest.fixture
def command(tmp_path):
    data = write_npz(tmp_path / "ramps.npz", *ramps(np.random.default_rng(0)))
    tiny = ["--width", 4, "--epochs", 1, "--filters", 0, "--no-report"]
    return ["train", data, "-o", tmp_path / "model.onnx", *tiny]


@without_cuda
@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_a_gpu_whose_driver_is_too_old_is_left_alone(command, monkeypatch, device):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # which needs no working driver
    told = tcn(*command, "--device", device).stderr
    assert "Training on cpu" in told
    assert ("can't use the GPU" in told) == (device == "auto")


@without_cuda
def test_a_gpu_that_is_available_and_runs_no_kernel_is_not_chosen(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    run = TrainingRun(dataset_of(*ramps(np.random.default_rng(0))), Options())
    assert run.device.name == "cpu"


@without_cuda
def test_asking_for_cuda_where_it_fails_is_refused_before_any_training(command):
    told = refusal(*command, "--device", "cuda")
    assert "--device cuda: PyTorch can't use a GPU here" in told
    assert "Training on" not in told


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="PyTorch has no CUDA device")
@pytest.mark.parametrize(("asked", "used"), [("auto", "cuda"), ("cuda", "cuda"), ("cpu", "cpu")])
def test_a_working_gpu_is_used_unless_the_cpu_is_asked_for(command, asked, used):
    assert f"Training on {used}" in tcn(*command, "--device", asked).stderr
