import numpy as np
import pytest
import torch
from torch.nn import functional

import tcn_model
from tcn_model.scoring.evaluation import evaluate
from tcn_model.training.data.examples import Examples
from tcn_model.training.fitting.loop import Stage
from tcn_model.training.recipes import Options
from tcn_model.training.run import TrainingRun, build_network
from tests.training.tasks import SMALL, dataset_of, fit, noisy_levels, ramps, scores_of


def accuracy(tmp_path, make, **options):
    """Train on one draw of `make`, and score the file on another."""
    training, test = (dataset_of(*make(np.random.default_rng(seed))) for seed in (0, 1))
    fit(training, **options).write(tmp_path / "model.onnx")
    return evaluate(tcn_model.load(tmp_path / "model.onnx"), test).accuracy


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


@pytest.mark.parametrize("gaps", [False, True])
def test_a_shape_is_learned_at_sizes_that_span_decades(tmp_path, gaps):
    def appliances(random):
        sequences, labels = ramps(random, 96)
        for index, ramp in enumerate(sequences):
            ramp[random.integers(11)] += np.nan if gaps else 0
            sized = (1 + ramp) * 10 ** random.uniform(-5, 3)
            sequences[index] = np.hstack([random.standard_normal((12, 1)), sized])
        return sequences, labels

    assert accuracy(tmp_path, appliances, recipe="fast", epochs=10) >= 0.9


@pytest.mark.parametrize(("glitch", "gaps"), [(-9999, False), (1e9, True)])
def test_one_wild_value_does_not_flatten_a_channel(tmp_path, glitch, gaps):
    def glitched(random):
        sequences, labels = ramps(random)
        sequences[3][5] = glitch
        if gaps:
            sequences = [np.hstack([ramp, random.standard_normal((12, 1))]) for ramp in sequences]
            sequences[4][2] = np.nan
        return sequences, labels

    assert accuracy(tmp_path, glitched, recipe="fast", epochs=10) >= 0.95


def test_lopsided_classes_train_and_the_rare_ones_are_learned():
    def lopsided(random, rare):
        sequences, _ = ramps(random, 196)
        sequences = [*sequences[0::2], *sequences[1::2][:rare], random.normal(0, 0.02, (12, 1))]
        return dataset_of(sequences, ["common"] * 98 + ["rare"] * rare + ["lone"])

    outcome = fit(lopsided(np.random.default_rng(0), rare=2), **SMALL)
    classes = scores_of(outcome, lopsided(np.random.default_rng(1), rare=20)).per_class
    assert {name: row.count for name, row in classes.items()} == {
        "common": 98,
        "lone": 1,
        "rare": 20,
    }
    assert min(classes["common"].recall, classes["rare"].recall) > 0.9


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_probabilities_are_calibrated_where_classes_overlap(recipe):
    random = np.random.default_rng(0)
    outcome = fit(
        dataset_of(*noisy_levels(random, 2000)), recipe=recipe, validation=0.5, width=8, epochs=5
    )
    scores = scores_of(outcome, dataset_of(*noisy_levels(random, 3000)))
    assert scores.accuracy > 0.71
    assert scores.calibration_error < 0.05
    assert outcome.validation.scores.accuracy == pytest.approx(scores.accuracy, abs=0.04)


def test_probabilities_follow_the_classes_shares_unless_they_are_balanced():
    random = np.random.default_rng(0)
    training, test = (dataset_of(*noisy_levels(random, 1500, 0.06, shift=0.5)) for _ in range(2))
    plain, balanced = (
        fit(training, balance=balance, width=8, epochs=5, filters=0) for balance in (False, True)
    )
    assert plain.model.probabilities(test.sequences)[:, 1].mean() == pytest.approx(0.06, abs=0.025)
    assert scores_of(plain, test).per_class["1"].recall < 0.5
    assert min(row.recall for row in scores_of(balanced, test).per_class.values()) > 0.7


def test_training_stops_early_and_goes_back_once_it_only_memorises():
    random = np.random.default_rng(0)
    noise = dataset_of(random.standard_normal((200, 16, 1)), random.integers(2, size=200))
    outcome = fit(noise, recipe="paper", epochs=500)
    assert outcome.history[-1].number < 100
    best = min(outcome.history, key=lambda epoch: epoch.validation_loss)
    assert outcome.went_back_to == best.number
    assert outcome.validation.scores.accuracy == best.validation_accuracy


def test_the_logged_loss_and_accuracy_are_means_over_examples():
    sequences, labels = ramps(np.random.default_rng(0), 10)
    dataset = dataset_of(sequences, labels)
    run = TrainingRun(dataset, Options(recipe="paper", batch_size=4, learning_rate=1e-12))
    network, steps = build_network(run.description, run.recipe), np.float32(sequences)
    examples = Examples.of(dataset, run.description, per_step=False)
    *_, epoch = Stage(network, run.recipe, range(1, 2), examples).run()

    logits, targets = network(torch.tensor(steps), torch.full((10,), 12)), torch.tensor(labels)
    assert epoch.loss == pytest.approx(functional.cross_entropy(logits, targets).item(), abs=1e-6)
    assert epoch.accuracy == (logits.argmax(dim=1) == targets).sum().item() / 10


@pytest.mark.parametrize(
    "sequences",
    [[[1.0], [2.0]], [[5.0] * 4] * 4, [[1.0], [2.0, 1.0], [3.0], [0.0] * 9, [1.0], [2.0]]],
    ids=["one step and one example a class", "all the same", "nearly nothing"],
)
def test_the_smallest_data_gives_a_model(tmp_path, sequences):
    dataset = dataset_of(sequences, np.arange(len(sequences)) % 2)
    fit(dataset, batch_size=1, width=4, epochs=3, filters=18).write(tmp_path / "model.onnx")
    model = tcn_model.load(tmp_path / "model.onnx")
    assert evaluate(model, dataset).count == len(sequences)
