"""Models that run on frames: what is chosen from the data, and what they then answer."""

import csv
import io
from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import signal

import tcn_model
from tcn_model.errors import TrainingError
from tcn_model.training.fitting.loop import Observer
from tcn_model.training.network.frames import Bands
from tcn_model.training.recipes import Options
from tcn_model.training.run import TrainingRun
from tests.commands import refusal, tcn, tcn_json
from tests.data.samples import table
from tests.training.tasks import dataset_of, fit, scores_of, write_npz

DELAY = 24


def hums(seed, count=48, length=2100):
    """Two pitches a tenth apart, in noise that is as loud."""
    random, labels = np.random.default_rng(seed), np.arange(count) % 2
    angles = (0.9 + 0.1 * labels[:, None]) * np.arange(length) + random.uniform(0, 7, (count, 1))
    return (np.sin(angles) + random.standard_normal(angles.shape))[..., None], labels


def far_apart(seed, count=160):
    """The class is whether the first and the last of four spikes agree."""
    random = np.random.default_rng(seed)
    steps, signs = 0.1 * random.standard_normal((count, 400)), random.choice([-1, 1], (count, 4))
    steps[:, np.arange(400) % 125 < 8] = signs.repeat(8, axis=1)
    return steps, signs[:, 0] == signs[:, -1]


def told_later(seed, stretches=120):
    """Each stretch shows its class only from DELAY / 2 steps after it begins."""
    random = np.random.default_rng(seed)
    labels = random.integers(2, size=stretches).repeat(40)
    return np.roll(labels, DELAY // 2) + 0.1 * random.standard_normal(len(labels)), labels


def test_bands_are_the_logarithms_of_a_spectrogram():
    steps, stride = np.random.default_rng(0).standard_normal(200), 8
    steps += 3 * np.sin(1.4 * np.arange(200))
    window = signal.get_window("hann", 4 * stride)
    padded = np.pad(steps, (len(window) - 1, 0))
    frames = np.lib.stride_tricks.sliding_window_view(padded, len(window))[::stride]
    # Every second bin of a transform twice as long lies halfway between the usual ones.
    power = np.abs(np.fft.rfft(frames * window, 2 * len(window))[:, 1::2]) ** 2 / (window @ window)
    expected = power.reshape(len(frames), stride, 2).mean(axis=2) + 1e-4 * power.mean(1)[:, None]
    logs = Bands(1, stride)(torch.tensor(steps).float()[None, :, None])[0]
    assert_allclose(logs, np.log(expected + 1e-6), atol=1e-3)


def test_a_long_oscillating_signal_gets_bands_and_costs_little(tmp_path):
    outcome = fit(dataset_of(*hums(0)), epochs=5)
    assert (outcome.recipe.stride, outcome.recipe.bands, outcome.partner) == (64, True, "bands")
    outcome.write(tmp_path / "hums.onnx")
    model, (sequences, labels) = tcn_model.load(tmp_path / "hums.onnx"), hums(1)
    assert model.multiply_adds < 2500, "the network and its partner share one transform"
    assert [one.label for one in model.predict(sequences)] == list(map(str, labels))
    tone = 3 * np.sin(np.arange(2100, dtype=np.float32))[:, None]  # most of whose bands are empty
    assert_allclose(
        model.predict([tone])[0].values, outcome.model.probabilities([tone])[0], atol=1e-4
    )
    data = write_npz(tmp_path / "hums.npz", sequences, labels)
    assert "--no-bands" in refusal(
        "quantize", tmp_path / "hums.onnx", data, "-o", tmp_path / "8.onnx"
    )


def test_classes_that_differ_only_a_little_in_loudness_are_told_apart():
    def noises(seed):
        labels = np.arange(400) % 2
        steps = np.random.default_rng(seed).standard_normal((400, 2048))
        return dataset_of(steps * (1 + 0.1 * labels[:, None]), labels)

    assert scores_of(fit(noises(0), width=4, epochs=1), noises(1)).accuracy > 0.95


@pytest.mark.parametrize(("length", "stride"), [(300, 1), (1100, 4), (40_000, 16)])
def test_a_smooth_signal_is_framed_only_as_far_as_leaves_many_frames(length, stride):
    sequences = np.sin(np.arange(length) / 200 + np.arange(8)[:, None])
    recipe = TrainingRun(dataset_of(sequences, [0, 1] * 4), Options()).recipe
    assert (recipe.stride, recipe.bands) == (stride, False)


def test_validation_finds_a_context_that_spans_the_sequence_and_a_resumed_run_agrees(tmp_path):
    class StopInTheTrial(Observer):
        def trying(self, recipe):
            self.wants_to_stop = True

    def run():
        return TrainingRun(dataset_of(*far_apart(0)), Options(width=12, filters=36, epochs=25))

    assert run().recipe.receptive_field < 340
    outcome = run().fit()
    assert (outcome.recipe.receptive_field >= 400, outcome.partner) == (True, None)
    assert scores_of(outcome, dataset_of(*far_apart(1))).accuracy > 0.95

    assert run().fit(StopInTheTrial(), checkpoint=tmp_path / "state").was_stopped
    resumed = run().fit(checkpoint=tmp_path / "state", resume=True)
    states = (one.model.classifier.state_dict() for one in (resumed, outcome))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_what_a_user_states_is_kept():
    dataset = dataset_of(*hums(0, count=10))
    recipe = TrainingRun(dataset, Options(stride=5, bands=False, context=700)).recipe
    assert (recipe.stride, recipe.bands) == (5, False)
    assert 700 <= recipe.receptive_field < 1500
    assert not TrainingRun(dataset, Options(stride=1)).recipe.bands
    for options, words in [
        ({"delay": 3}, "add --streaming"),
        ({"bands": True, "stride": 1}, "above 1"),
    ]:
        with pytest.raises(TrainingError, match=words):
            TrainingRun(dataset, Options(**options))


def write_steps(path, seed):
    steps, labels = told_later(seed)
    rows = zip(
        np.arange(len(steps)) / 10, steps.round(3), np.array(["off", "on"])[labels], strict=True
    )
    path.write_text(table([["time_s", "x", "label"], *rows]))
    return path


@pytest.fixture(scope="module")
def delayed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("delayed")
    options = ["--stride", 4, "--delay", "2.4s", "--width", 8, "--epochs", 40, "--rate", 10]
    tcn("train", write_steps(folder / "train.csv", 0), "-o", folder / "model.onnx", *options)
    return folder / "model.onnx", write_steps(folder / "test.csv", 1)


def test_delayed_answers_scores_and_events_are_about_their_own_steps(delayed):
    model, (steps, labels) = tcn_model.load(delayed[0]), told_later(1)
    assert (model.spec.stride, model.spec.delay, model.spec.format) == (4, DELAY, 2)
    [answer] = model.predict([steps.round(3)[:, None]])
    accuracy = np.mean(answer.values.argmax(axis=1) == labels)
    assert accuracy > 0.95, "with no delay, 85% is the most"
    starts = np.flatnonzero(np.diff(labels, prepend=0) == 1)
    found = [event for event in answer.events if event.type == "start"]
    assert_allclose([event.start for event in found], starts, atol=5)
    assert all(event.offset > event.start + DELAY for event in found)

    scores, streamed = (tcn_json("evaluate", *delayed, *more) for more in ([], ["--stream"]))
    assert_allclose([scores["accuracy"], streamed["accuracy"]], accuracy)
    assert scores["events"] == streamed["events"]
    assert scores["events"]["delay"]["median"] >= DELAY


def test_every_keeps_the_last_row_of_each_so_many(delayed):
    whole, thinned = (
        list(csv.reader(io.StringIO(tcn("predict", *delayed, *more).stdout)))
        for more in ([], ["--every", "0.7s"])
    )
    assert thinned == whole[::7]


def test_a_strided_model_becomes_int8(delayed, tmp_path):
    report = tcn_json("quantize", *delayed, "-o", tmp_path / "int8.onnx")
    assert report["agreement"] > 0.99
    spec = tcn_model.load(tmp_path / "int8.onnx").spec
    assert (spec.stride, spec.delay) == (4, DELAY)


@pytest.mark.parametrize("at_instants", [False, True])
@pytest.mark.parametrize("span", [30, 400, 100_000])
def test_what_is_chosen_for_labelled_steps_goes_with_any_stated_shape(at_instants, span):
    labels = np.arange(400_000) // span % 2
    dataset = dataset_of([labels], [labels], per_step=True)
    if at_instants:
        codes = np.where(np.arange(len(labels)) % span, -1, labels).astype(np.int32)
        marks = replace(dataset.labels, codes=codes)
        dataset = replace(dataset, labels=marks, labels_at_instants=True)
    for stated in [{}, {"levels": 1}, {"kernel_size": 1}, {"stride": 1}, {"context": 9}]:
        recipe = TrainingRun(dataset, Options(**stated)).recipe
        assert recipe.delay < recipe.receptive_field <= 2**16
        assert bool(recipe.delay) == at_instants or stated
        assert stated.items() - {("context", 9)} <= dict(recipe).items()
