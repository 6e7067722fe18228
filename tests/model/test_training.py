import numpy as np
import pytest
import torch
from torch.nn import functional

import tcn_model
from tcn_model.data.dataset import one_for_each_place
from tcn_model.errors import TrainingError
from tcn_model.evaluation import evaluate
from tcn_model.training.loop import fit
from tcn_model.training.recipes import Options, choose_recipe, receptive_field
from tcn_model.training.run import TrainingRun, build_network


def dataset_of(sequences, labels):
    steps = [values.astype(np.float32) for values in sequences]
    return one_for_each_place("data", steps, ["somewhere"] * len(steps), list(map(str, labels)))


def accuracy(tmp_path, make, **options):
    """Train on one draw of `make`, and score the file on another."""
    training, test = (dataset_of(*make(np.random.default_rng(seed))) for seed in (0, 1))
    TrainingRun(training, Options(**options)).train(tmp_path / "model.onnx")
    return evaluate(tcn_model.load(tmp_path / "model.onnx"), test).accuracy


def ramps(random, count=48, lengths=None):
    """Rising or falling, and all within ±0.5, so that a cast to integers would erase them."""
    labels = np.arange(count) % 2
    sequences = [
        np.linspace(-0.3, 0.3, length)[:, None] * (1 - 2 * label)
        + random.uniform(-0.1, 0.1, (length, 1))
        for label, length in zip(labels, lengths or [12] * count, strict=True)
    ]
    return sequences, labels


def test_the_papers_recipe_learns(tmp_path):
    assert accuracy(tmp_path, ramps, recipe="paper", epochs=30) == 1


def test_the_defaults_learn_a_spike_at_the_first_of_a_thousand_steps(tmp_path):
    def spikes(random):
        sequences, labels = random.standard_normal((48, 1000, 1)), np.arange(48) % 2
        sequences[:, 0, 0] += 10 * labels
        return sequences, labels

    assert accuracy(tmp_path, spikes, epochs=25) >= 0.95


def test_the_last_real_step_is_read_beside_one_very_long_sequence(tmp_path):
    def uneven(random):
        return ramps(random, lengths=[2000, *random.integers(20, 51, 47)])

    assert accuracy(tmp_path, uneven, readout="last", levels=2, width=8, epochs=15) >= 0.95


def test_scaling_and_gaps_are_inside_the_file(tmp_path):
    def awkward(random):
        sequences, labels = ramps(random)
        for index, ramp in enumerate(sequences):
            ramp[random.integers(11)] = np.nan
            noise = random.standard_normal((12, 1))
            columns = [0.001 + 1e-5 * ramp, 1000 + noise, 1e9 + 1e4 * noise, 0 * noise + 7]
            sequences[index] = np.hstack(columns)
        return sequences, labels

    assert accuracy(tmp_path, awkward, width=16, epochs=30) >= 0.95


def test_a_huge_learning_rate_gives_a_finite_model_or_a_clear_failure(tmp_path):
    try:
        score = accuracy(tmp_path, ramps, recipe="paper", learning_rate=1e3, epochs=20)
    except TrainingError:
        assert not list(tmp_path.iterdir())
    else:
        assert 0 <= score <= 1  # scoring refuses any answer that isn't finite


def test_lopsided_classes_train_and_each_gets_a_recall(tmp_path):
    sequences, _ = ramps(np.random.default_rng(0), 101)
    dataset = dataset_of(sequences, ["common"] * 98 + ["rare"] * 2 + ["lone"])
    TrainingRun(dataset, Options(epochs=15, width=8)).train(tmp_path / "model.onnx")
    scores = evaluate(tcn_model.load(tmp_path / "model.onnx"), dataset)
    assert {name: row.count for name, row in scores.per_class.items()} == {
        "common": 98,
        "lone": 1,
        "rare": 2,
    }
    assert scores.per_class["common"].recall > 0.9


@pytest.mark.parametrize("readout", ["pooled", "last"])
def test_depth_is_the_least_that_covers_the_data(readout):
    for longest in (30, 57, 58, 1000):
        recipe = choose_recipe(Options(readout=readout), 100, longest)
        fields = [receptive_field(recipe.levels - less, recipe.kernel_size) for less in (1, 0)]
        assert fields[0] < longest <= fields[1]


def test_the_logged_loss_and_accuracy_are_means_over_examples():
    sequences, labels = ramps(np.random.default_rng(0), 10)
    options = Options(recipe="paper", epochs=1, batch_size=4, learning_rate=1e-12)
    run = TrainingRun(dataset_of(sequences, labels), options)
    network, steps = build_network(run.description, run.recipe), np.float32(sequences)
    [epoch] = fit(network, list(zip(steps, labels.tolist(), strict=True)), run.recipe)

    logits, targets = network(torch.tensor(steps), torch.full((10,), 12)), torch.tensor(labels)
    assert epoch.loss == pytest.approx(functional.cross_entropy(logits, targets).item(), abs=1e-6)
    assert epoch.accuracy == (logits.argmax(dim=1) == targets).sum().item() / 10
