"""The Winograd plan gives the graph's answers, and keeps sequences apart."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tcn_model
from tcn_model.engine.batches import WinogradRunner
from tcn_model.engine.provider import CPU
from tcn_model.engine.selfcheck import run_plain
from tcn_model.graph.model_file import cut
from tcn_model.plans import winograd
from tests.graphs import random_model, residual_model


@pytest.mark.parametrize("seed", range(40))
def test_any_trunk_matches_its_graph(seed, monkeypatch):
    monkeypatch.setattr(winograd, "_tile_cost", lambda layer: 0)  # so every layer counts as wide
    random = np.random.default_rng(seed)
    content = random_model(random, ["mean", "max"])
    parts, plain = cut(content), CPU.open(content)
    runner = WinogradRunner(parts, CPU)
    for length in (1, 2, *random.integers(3, 40, 3), random.integers(40, 400)):
        shape = random.integers(1, 4), length, len(parts.spec.channels)
        sequences = random.standard_normal(shape, np.float32)
        expected = [run_plain(plain, steps) for steps in sequences]
        assert_allclose(runner.run(sequences), expected, rtol=0, atol=2e-5)


@pytest.fixture(scope="module")
def wide():
    return residual_model(np.random.default_rng(0), ["mean", "max"], width=160, kernel=5)


def test_a_wide_model_takes_this_plan_only_for_enough_steps(wide, monkeypatch):
    plain, taken, run = CPU.open(wide), [], WinogradRunner.run

    def recording(runner, sequences):
        taken.append(sequences.shape[1])
        return run(runner, sequences)

    monkeypatch.setattr(WinogradRunner, "run", recording)
    model = tcn_model.Model(wide, CPU)
    taken.clear()
    random = np.random.default_rng(1)
    sequences = [random.standard_normal((length, 3), np.float32) for length in (9, 700)]
    for answer, steps in zip(model.predict(sequences), sequences, strict=True):
        assert_allclose(answer.values, run_plain(plain, steps), rtol=0, atol=2e-5)
    assert taken == [700]


def test_a_wild_sequence_leaves_its_neighbours_alone(wide):
    runner = WinogradRunner(cut(wide), CPU)
    sequences = np.random.default_rng(2).standard_normal((3, 50, 3), np.float32)
    calm = runner.run(sequences)
    sequences[1] = np.inf
    assert_array_equal(runner.run(sequences)[::2], calm[::2])


@pytest.mark.parametrize("reductions", [["none"], ["last"], ["mean", "last"]])
def test_an_answer_for_one_step_never_takes_it(reductions):
    """A later step's rounding error would reach an earlier one's answer."""
    content = residual_model(np.random.default_rng(0), reductions, width=160, kernel=5)
    assert not winograd.wide_layers(cut(content).program)


def test_loading_checks_this_plan_too(wide, monkeypatch):
    monkeypatch.setattr(WinogradRunner, "run", lambda runner, sequences: np.float32([[1, 0, 0]]))
    with pytest.raises(tcn_model.ModelFileError, match="batch plan differs"):
        tcn_model.Model(wide, CPU)


@pytest.mark.parametrize("kernel", [2, 3, 5, 7, 8, 9])
def test_rounding_stays_far_within_the_promise_for_every_kernel(kernel, monkeypatch):
    monkeypatch.setattr(winograd, "_tile_cost", lambda layer: 0)
    random = np.random.default_rng(kernel)
    content = residual_model(random, ["max"], width=48, kernel=kernel)
    sequences = random.standard_normal((4, 200, 3), np.float32)
    expected = [run_plain(CPU.open(content), steps) for steps in sequences]
    assert_allclose(WinogradRunner(cut(content), CPU).run(sequences), expected, rtol=0, atol=1e-5)
