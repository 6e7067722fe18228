"""`tcn train` leaves a good model alone when it is interrupted, diverges or fills the disk."""

import signal
import subprocess

import numpy as np
import pytest
import torch

import tcn_model
from tests.commands import fill_disk_under, refusal, tcn
from tests.processes import TCN
from tests.training.tasks import ramps, write_npz


@pytest.fixture
def command(tmp_path):
    (tmp_path / "model.onnx").write_bytes(b"a good model")
    data = write_npz(tmp_path / "ramps.npz", *ramps(np.random.default_rng(0)))
    return ["train", data, "-o", tmp_path / "model.onnx", "--width", 8]


def test_ctrl_c_keeps_the_best_model_beside_a_good_file_and_resume_goes_on(tmp_path, command):
    command += ["--epochs", 100_000]
    with subprocess.Popen([TCN, *map(str, command)], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert any("epoch      9/" in line for line in process.stderr)
            process.send_signal(signal.SIGINT)
            told = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert (process.returncode, "--resume" in told, "Traceback" in told) == (130, True, False)
    assert (tmp_path / "model.onnx").read_bytes() == b"a good model"
    sequences, labels = ramps(np.random.default_rng(1))
    answers = tcn_model.load(tmp_path / "model.stopped.onnx").predict(sequences)
    assert [int(answer.label) for answer in answers] == labels.tolist()

    told = tcn(*command, "--resume", "--max-time", "10s").stderr
    assert "epoch      1/" not in told
    assert tcn_model.load(tmp_path / "model.onnx").classes == ("0", "1")
    assert not (tmp_path / "model.tcn-checkpoint").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_after_the_last_epoch_leaves_the_good_file_alone(
    tmp_path, command, monkeypatch, number
):
    command += ["--epochs", 3, "--filters", 0, "--no-report"]
    export = torch.onnx.export

    def interrupted(*arguments, **options):
        monkeypatch.undo()
        signal.raise_signal(number)
        return export(*arguments, **options)

    monkeypatch.setattr(torch.onnx, "export", interrupted)
    assert "--resume" in refusal(*command)
    assert (tmp_path / "model.onnx").read_bytes() == b"a good model"
    assert " loss " not in tcn(*command, "--resume").stderr
    assert (tmp_path / "model.onnx").read_bytes() == (tmp_path / "model.stopped.onnx").read_bytes()


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_diverged_run_leaves_the_good_file_alone(tmp_path, command, recipe, optimizer):
    wild = ["--recipe", recipe, "--optimizer", optimizer, "--learning-rate", 1e3, "--epochs", 10]
    assert "diverged" in refusal(*command, *wild)
    assert (tmp_path / "model.onnx").read_bytes() == b"a good model"


def test_a_run_whose_model_found_the_disk_full_resumes_without_training(tmp_path, command):
    fill_disk_under(model := tmp_path / "model.onnx")
    error = refusal(*command, "--epochs", 3).splitlines()[-1]
    assert error.startswith(f"Error: can't write {model}: No space left on device")
    assert f"--resume, which goes on from {tmp_path / 'model.tcn-checkpoint'}" in error
    assert model.read_bytes() == b"a good model"
    assert " loss " not in tcn(*command, "--epochs", 3, "--resume").stderr


@pytest.mark.parametrize("name", ["model.tcn-checkpoint", "model.html"])
def test_a_full_disk_names_the_file_and_offers_no_absent_checkpoint(tmp_path, command, name):
    fill_disk_under(tmp_path / name)
    error = refusal(*command, "--epochs", 1, "--filters", 0).splitlines()[-1]
    assert error == f"Error: can't write {tmp_path / name}: No space left on device"
    assert {file.name for file in tmp_path.iterdir()} == {"model.onnx", "ramps.npz"}


def test_only_its_own_report_is_replaced(tmp_path, command):
    page = tmp_path / "model.html"
    page.write_text("my notes")
    assert "give --no-report" in refusal(*command)
    assert page.read_text() == "my notes"
    page.unlink()
    tcn(*command, "--epochs", 1, "--filters", 0)
    tcn(*command, "--epochs", 1, "--filters", 0, "--no-report")
    assert not page.exists()
