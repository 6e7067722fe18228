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
from tests.commands import fill_disk_under, refusal, tcn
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


def test_a_crash_just_after_resuming_loses_none_of_the_second_stage(tmp_path):
    class Crash(Observer):
        def updated(self, epochs):
            raise KeyboardInterrupt

    checkpoint = tmp_path / "state"
    tiny_run().fit(StopAfter(20), checkpoint=checkpoint)
    with pytest.raises(KeyboardInterrupt):
        tiny_run().fit(Crash(), checkpoint=checkpoint, resume=True)
    stages = torch.load(checkpoint, weights_only=True)["stages"]
    assert [stage["updates"] for stage in stages] == [12, 8]


@pytest.mark.parametrize(("version", "gaps"), [(1, False), (2, True)])
def test_a_released_checkpoint_still_resumes(tmp_path, version, gaps):
    """Each was saved by `tiny_run(allow_gaps=gaps).fit(StopAfter(20))`, in the second stage."""
    checkpoint = Path(shutil.copy(RELEASED / f"format-{version}.checkpoint", tmp_path))
    with pytest.raises(TrainingError, match=f"allow gaps {gaps}"):
        tiny_run(allow_gaps=not gaps).fit(checkpoint=checkpoint, resume=True)
    state = torch.load(checkpoint, weights_only=True)
    saved = [epoch for stage in state["stages"] for epoch in stage["history"]]
    assert (state["format"], len(saved)) == (version, 6)
    outcome = tiny_run(allow_gaps=gaps).fit(checkpoint=checkpoint, resume=True)
    assert [vars(epoch) for epoch in outcome.history[:6]] == saved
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
