import numpy as np
import pytest

import tcn_model
from tcn_model.engine.provider import CPU
from tcn_model.engine.selfcheck import run_plain
from tcn_model.graph.model_file import cut
from tcn_model.training.recipes import Options, Task, choose_recipe, receptive_field
from tests.training.tasks import dataset_of, fit


def recipe_for(sequences, length, **options):
    task = Task(sequences=sequences, steps=sequences * length, longest=length, channels=1)
    return choose_recipe(Options(**options), task)


def test_a_last_step_model_is_just_deep_enough_to_see_every_step():
    for longest in (30, 57, 58, 1000):
        recipe = recipe_for(100, longest, readout="last")
        fields = [receptive_field(recipe.levels - less, recipe.kernel_size) for less in (1, 0)]
        assert fields[0] < longest <= fields[1]


def test_effort_grows_with_the_data():
    sizes = [20, 100, 1000, 10_000, 100_000]
    seen = [size * recipe_for(size, 128).epochs for size in sizes]
    assert seen == sorted(set(seen))
    assert recipe_for(100_000, 128).epochs >= 10


def test_the_default_costs_at_most_100_000_multiply_adds_a_step_on_one_channel(tmp_path):
    sequences = np.random.default_rng(0).standard_normal((4, 3000))
    sequences[0, 5] = np.nan  # a gap adds a channel
    costs = {}
    for recipe in ("default", "fast"):
        fit(dataset_of(sequences, [0, 1] * 2), recipe=recipe, epochs=1, stride=1).write(
            tmp_path / "m.onnx"
        )
        costs[recipe] = cut((tmp_path / "m.onnx").read_bytes()).program.multiply_adds
    assert costs["fast"] < costs["default"] <= 100_000


def plateaus(random, count):
    """Mostly flat, at a few exact levels: so filters' thresholds fall right on those levels."""
    labels = np.arange(count) % 3
    steps = [
        np.repeat(random.integers(label, label + 3, (6, 2)), random.integers(3, 12), axis=0)
        for label in labels
    ]
    return [np.float32(100 + 0.1 * one) for one in steps], labels


@pytest.mark.parametrize("recipe", ["default", "fast", "paper"])
def test_streams_match_the_plain_file_on_flat_signals(tmp_path, recipe):
    random = np.random.default_rng(0)
    fit(dataset_of(*plateaus(random, 60)), recipe=recipe, epochs=8).write(tmp_path / "model.onnx")
    model = tcn_model.load(tmp_path / "model.onnx")
    plain = CPU.open((tmp_path / "model.onnx").read_bytes())
    flats = [np.full((90, 2), level, np.float32) for level in (100, 100.2, 100.25)]
    for steps in [*plateaus(random, 3)[0], *flats]:
        stream, offset = model.stream(), 0
        while offset < len(steps):
            answer = stream.push(steps[offset : offset + random.choice([1, 1, 2, 7])])
            offset, window = answer.offset, steps[answer.start : answer.offset]
            assert np.abs(answer.values - run_plain(plain, window)).max() < 1e-4
            assert np.abs(answer.values - model.predict([window])[0].values).max() < 1e-4
