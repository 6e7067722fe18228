"""Runs that are stopped, resumed, hurried, or that diverge."""

import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import tcn_model
from tcn_model.errors import TrainingError
from tcn_model.training.recipes import Options
from tcn_model.training.run import TrainingRun
from tcn_model.training.supervisor import Observer
from tests.commands import refusal, tcn
from tests.processes import TCN
from tests.training.tasks import dataset_of, ramps, scores_of, write_npz

RELEASED = Path(__file__).with_name("released")
TINY = {"width": 4, "levels": 1, "filters": 18, "epochs": 10}


class StopAfter(Observer):
    def __init__(self, updates):
        self.left = updates

    def updated(self, epochs):
        self.left -= 1
        self.wants_to_stop = self.left <= 0


def tiny_run(seed=0, **options):
    return TrainingRun(dataset_of(*ramps(np.random.default_rng(seed))), Options(**TINY | options))


@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.2, "allow_gaps": True},
        {"recipe": "paper", "filters": 0},
        {"streaming": True, "background": "still", "filters": 0},
    ],
)
@pytest.mark.parametrize("stops", [[1], [5, 3], [12], [20, 4]])
def test_a_resumed_run_ends_with_the_weights_of_one_that_never_stopped(tmp_path, options, stops):
    checkpoint = tmp_path / "state"
    for index, updates in enumerate(stops):
        stopped = tiny_run(**options).fit(StopAfter(updates), checkpoint=checkpoint, resume=index)
        assert stopped.was_stopped
    resumed, whole = (
        tiny_run(**options).fit(checkpoint=checkpoint, resume=True),
        tiny_run(**options).fit(),
    )
    states = (one.model.classifier.state_dict() for one in (resumed, whole))
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert [epoch.loss for epoch in resumed.history] == [epoch.loss for epoch in whole.history]


def test_a_checkpoint_of_format_1_still_resumes(tmp_path):
    """It was saved by `tiny_run().fit(StopAfter(20), ...)`, in the second stage."""
    checkpoint = Path(shutil.copy(RELEASED / "format-1.checkpoint", tmp_path))
    with pytest.raises(TrainingError, match="allow gaps False"):
        tiny_run(allow_gaps=True).fit(checkpoint=checkpoint, resume=True)
    saved = torch.load(checkpoint, weights_only=True)["stages"][0]["history"]
    outcome = tiny_run().fit(checkpoint=checkpoint, resume=True)
    assert [vars(epoch) for epoch in outcome.history[:4]] == saved
    assert outcome.history[-1].number == 10
    assert scores_of(outcome, dataset_of(*ramps(np.random.default_rng(1)))).accuracy > 0.95


def test_resuming_with_other_data_or_options_or_a_damaged_file_is_refused(tmp_path):
    checkpoint = tmp_path / "state"
    tiny_run().fit(StopAfter(2), checkpoint=checkpoint)
    for run, words in [(tiny_run(seed=1), "other data"), (tiny_run(width=5), "width 4, and")]:
        with pytest.raises(TrainingError, match=words):
            run.fit(checkpoint=checkpoint, resume=True)
    content = checkpoint.read_bytes()
    for damaged in (b"", b"words", content[: len(content) // 2]):
        checkpoint.write_bytes(damaged)
        with pytest.raises(TrainingError, match="damaged"):
            tiny_run().fit(checkpoint=checkpoint, resume=True)


def test_a_time_limit_shortens_both_stages():
    outcome = tiny_run(epochs=10**6).fit(seconds=0)
    assert [epoch.number for epoch in outcome.history] == [1, 400_001]
    assert (outcome.was_hurried, outcome.was_stopped) == (True, False)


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


@pytest.mark.parametrize("recipe", ["default", "paper"])
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_a_diverged_run_leaves_the_good_file_alone(tmp_path, command, recipe, optimizer):
    wild = ["--recipe", recipe, "--optimizer", optimizer, "--learning-rate", 1e3, "--epochs", 10]
    assert "diverged" in refusal(*command, *wild)
    assert (tmp_path / "model.onnx").read_bytes() == b"a good model"


def test_a_run_whose_model_could_not_be_written_resumes_without_training(command, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("tcn_model.training.export.write_atomically", fail)
        assert "No space" in refusal(*command, "--epochs", 3)
    assert " loss " not in tcn(*command, "--epochs", 3, "--resume").stderr


def test_only_its_own_report_is_replaced(tmp_path, command):
    page = tmp_path / "model.html"
    page.write_text("my notes")
    assert "give --no-report" in refusal(*command)
    assert page.read_text() == "my notes"
    page.unlink()
    tcn(*command, "--epochs", 1, "--filters", 0)
    tcn(*command, "--epochs", 1, "--filters", 0, "--no-report")
    assert not page.exists()
