"""A run says how sure its figures are, and when a simple model would have done as well."""

import numpy as np
import pytest
from scipy.stats import binomtest

from tcn_model.training.data.splits import hold_out
from tcn_model.training.intervals import accuracy_interval, holds_across_groups
from tcn_model.training.recipes import Options
from tcn_model.training.run import TrainingRun
from tests.commands import tcn
from tests.training.tasks import dataset_of, ramps, scores_of, write_npz


def test_without_groups_the_interval_is_wilsons():
    expected = binomtest(41, 50).proportion_ci(method="wilson")
    assert accuracy_interval(np.arange(50) < 41) == pytest.approx(expected)


def test_an_interval_over_groups_holds_the_accuracy_on_new_groups():
    random, groups, held = np.random.default_rng(0), np.arange(6).repeat(500), np.zeros(2)
    for _ in range(300):
        right = random.random(len(groups)) < random.beta(8, 2, 6)[groups]
        intervals = accuracy_interval(right, groups), accuracy_interval(right)
        held += [low <= 0.8 <= high for low, high in intervals]
    assert held[0] / 300 > 0.9 > 0.4 > held[1] / 300
    assert accuracy_interval(right, groups % 2) is None


def test_a_gain_must_hold_across_groups_however_many_rows_each_has():
    noise, groups = np.random.default_rng(0).normal(0, 0.1, 4000), np.arange(4).repeat(1000)
    assert holds_across_groups(noise + 0.1, groups)
    assert not holds_across_groups(noise + (groups == 0), groups)


def test_several_groups_are_held_out_however_large_each_is():
    labels = [np.arange(200_000) // 1000 % 2] * 22
    split = hold_out(dataset_of(labels, labels, per_step=True), None, 0)
    assert split.method == "4 of 22 recordings"
    assert len(set(split.validation.groups)) == 4


def test_a_model_that_a_guess_or_trees_can_match_is_called_so(tmp_path):
    def verdicts(sequences, labels, *options):
        data = write_npz(tmp_path / "data.npz", sequences, labels)
        return tcn("train", data, "-o", tmp_path / "m.onnx", "--width", 4, *options).stdout

    random = np.random.default_rng(0)
    noise = random.standard_normal((300, 12, 1))
    said = verdicts(noise, np.arange(300) % 4 == 0, "--epochs", 3, "--filters", 0)
    assert "no better than guessing always 'False'" in said
    assert "no better than guessing" in (tmp_path / "m.html").read_text()
    # One step can't show the first, which the trees' outline holds.
    noise[:, 0, 0] = 3 * (labels := np.arange(300) % 2)
    noise[:, -1, 0] += labels
    options = "--readout", "last", "--kernel-size", 1, "--epochs", 10
    assert "no better than trees" in verdicts(noise, labels, *options)
    assert "no better" not in verdicts(*ramps(random), "--epochs", 20)


def test_a_hurried_model_is_calibrated_as_it_is_written(monkeypatch):
    """The clock is moved so that the first stage has one update, and the second some hundred."""
    ticks = iter(np.concatenate([np.arange(5) * 4.0, 16 + np.arange(10**5) * 0.01]))
    monkeypatch.setattr("time.perf_counter", lambda: next(ticks))
    random = np.random.default_rng(0)
    run = TrainingRun(dataset_of(*ramps(random, 300)), Options(width=8, filters=0, epochs=10**4))
    outcome = run.fit(seconds=30)
    assert outcome.was_hurried
    held = scores_of(outcome, outcome.validation.dataset)
    assert held.log_loss == pytest.approx(outcome.validation.scores.log_loss, abs=1e-5)
    assert scores_of(outcome, dataset_of(*ramps(random, 300))).calibration_error < 0.05
