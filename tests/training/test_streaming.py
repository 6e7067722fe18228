"""From labelled sequences to a model for an endless stream."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import tcn_model
from tcn_model.data.labels import Labels
from tcn_model.errors import TrainingError
from tcn_model.training.data.augmentation import join
from tcn_model.training.data.examples import Batch, padded
from tcn_model.training.data.preparation import choose_background
from tcn_model.training.recipes import Options
from tcn_model.training.run import TrainingRun
from tests.commands import tcn, tcn_json
from tests.training.tasks import dataset_of, fit, write_npz

PERIODS = {"jog": 7, "run": 4, "walk": 12}
QUICK = {"streaming": True, "width": 16, "epochs": 25}


def wave(random, name, length):
    """No single step tells the class."""
    angles = 2 * np.pi * (np.arange(length) / PERIODS[name] + random.random())
    return np.float32(np.sin(angles) + random.normal(0, 0.1, length))[:, None]


def gaits(seed, count=90):
    """Listed class by class, as files often are."""
    random, labels = np.random.default_rng(seed), np.repeat(list(PERIODS), count // 3)
    return [wave(random, name, 24) for name in labels], labels


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streaming")
    data, test = (write_npz(folder / f"{seed}.npz", *gaits(seed)) for seed in (0, 1))
    options = ["--streaming", "--background", "still", "--width", 16, "--epochs", 40]
    told = tcn("train", data, "--test", test, "-o", folder / "model.onnx", *options)
    return folder / "model.onnx", test, told


def test_a_stream_follows_each_change_however_long_a_class_lasts(trained):
    random, stream = np.random.default_rng(2), tcn_model.load(trained[0]).stream()
    for name in ["run", "walk", "jog", "walk", "run", "jog"]:
        steps = wave(random, name, random.integers(30, 300))
        stream.push(steps[:20])
        labels = [stream.push(step[None]).label for step in steps[20:]]
        assert labels.count(name) > 0.95 * len(labels)


def test_a_new_background_is_learned_as_a_signal_at_rest_and_raises_no_events(trained):
    model = tcn_model.load(trained[0])
    assert (model.spec.background, set(model.spec.events)) == ("still", set(PERIODS))
    assert "made-up" in trained[2].stderr
    stream, random = model.stream(), np.random.default_rng(3)
    assert stream.push(wave(random, "walk", 50)).label == "walk"
    assert stream.push(random.normal(0.2, 0.02, (50, 1))).label == "still"


def test_training_reports_what_the_stream_path_gives_for_the_test_data(trained):
    path, test, told = trained
    streamed = tcn_json("evaluate", path, test, "--stream")
    assert streamed["accuracy_at_ends"] > 0.95
    assert f"Test accuracy: {streamed['accuracy']:.2%} of 2160 steps" in told.stdout
    assert f"at the sequences' ends: {streamed['accuracy_at_ends']:.2%} of 90" in told.stdout


def test_each_kind_of_run_says_when_to_use_the_other(trained, tmp_path):
    small = ["--epochs", 1, "--width", 4, "--filters", 0, "--no-report"]
    usual = tcn("train", trained[1], "-o", tmp_path / "model.onnx", *small)
    assert "train with --streaming" in " ".join(usual.stderr.split())
    assert "train without --streaming" in " ".join(trained[2].stderr.split())


@pytest.mark.parametrize("count", [1, 2, 5, 16])
def test_joining_keeps_each_step_with_its_label_and_leaves_out_the_padding(count):
    torch.manual_seed(count)
    lengths = torch.randint(1, 30, [count]).tolist()
    tokens = [100 * (1 + index) + np.arange(length) for index, length in enumerate(lengths)]
    for _ in range(20):
        streams, sizes, targets = join(Batch(*padded(tokens), torch.arange(count)))
        assert torch.equal(streams.flatten() // 100 - 1, targets)
        assert sizes.tolist() == [streams.shape[1]] * len(streams)
        assert (streams.diff()[(streams // 100).diff() == 0] == 1).all()


def test_tokens_and_several_labels_at_once_can_be_streamed():
    random = np.random.default_rng(0)
    holds = random.random((120, 2)) < 0.5
    sequences = [random.integers(2, size=10) + 2 * (row @ [1, 2]) for row in holds]
    dataset = replace(
        dataset_of(sequences, holds), sequences=sequences, channels=(), vocabulary=tuple("abcdefgh")
    )
    model = fit(dataset, **QUICK).model
    steps = np.concatenate(dataset.as_input_of(model.description))
    assert ((model.probabilities([steps])[9::10] > 0.5) == holds).mean() > 0.97


def test_one_long_recording_for_each_class_is_enough_to_train_and_validate():
    random = np.random.default_rng(0)
    dataset = dataset_of([wave(random, name, 2100) for name in PERIODS], list(PERIODS))
    assert fit(dataset, **QUICK, levels=2, batch_size=2).validation.scores.accuracy > 0.95


@pytest.mark.parametrize(
    ("labels", "per_step", "asked", "background"),
    [
        (["walk", "Idle", "run"], False, None, "Idle"),
        (["walk", "Idle", "run"], False, "", None),
        (["walk", "Idle", "run"], False, "walk", "walk"),
        (["walk", "walk", "walk", "run"], False, None, None),
        (["walk", "walk", "walk", "run"], True, None, "walk"),
        (["0", "1", "1"], True, None, "0"),
        (["0", "1", "2"], True, "2.0", "2"),
    ],
)
def test_the_background_is_as_asked_or_plainly_meant(labels, per_step, asked, background):
    assert choose_background(Labels.of(labels, per_step), asked, may_add=True) == background


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"streaming": True, "background": "wallk"}, "did you mean 'walk'"),
        ({"background": "walk"}, "add --streaming"),
        ({"streaming": True, "readout": "last"}, "--streaming labels steps"),
        ({"streaming": True, "filters": 90}, "--filters is for a pooled model"),
    ],
)
def test_options_that_cannot_be_meant_are_refused(options, words):
    with pytest.raises(TrainingError, match=words):
        TrainingRun(dataset_of(*gaits(0)), Options(**options))


def test_the_file_keeps_the_sample_rate_and_the_statistics_of_the_real_data_alone():
    dataset = replace(dataset_of(*gaits(0)), sample_rate=50.0)
    options = Options(streaming=True, background="still", allow_gaps=True)
    usual, streaming = (TrainingRun(dataset, one).description for one in (Options(), options))
    assert usual.sample_rate == streaming.sample_rate == 50
    assert usual.statistics == streaming.statistics
