"""Runs that are stopped, resumed or hurried."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tcn_model.errors import TrainingError
from tcn_model.training.fitting.loop import Observer
from tcn_model.training.recipes import Options
from tcn_model.training.run import TrainingRun
from tests.training.tasks import dataset_of, ramps, scores_of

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
