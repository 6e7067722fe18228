"""Models that are taught gaps which their data doesn't have."""

import numpy as np
import pytest
import torch

import tcn_model
from tcn_model.spec import ChannelStatistics
from tcn_model.training.data.augmentation import with_dropouts
from tcn_model.training.network.filters import Bridging
from tcn_model.training.network.scaling import Scaling
from tests.training.tasks import dataset_of, fit, scores_of

QUICK = {"recipe": "fast", "epochs": 20}


def twin_sensors(random, shape, labels):
    """Both tell the class, the first clearly and the second faintly."""
    return random.standard_normal((*shape, 2)) * [0.1, 1] + labels[..., None]


def sequences(seed):
    labels = np.arange(160) % 2
    return dataset_of(twin_sensors(np.random.default_rng(seed), (160, 24), labels[:, None]), labels)


def recordings(seed):
    labels = np.tile(np.arange(1500) // 150 % 2, (4, 1))
    steps = twin_sensors(np.random.default_rng(seed), labels.shape, labels)
    return dataset_of(steps, labels, per_step=True)


@pytest.mark.parametrize(
    ("training", "test", "streaming"),
    [(sequences, sequences, False), (sequences, recordings, True), (recordings, recordings, False)],
)
def test_a_taught_model_outlives_its_best_sensor(training, test, streaming):
    def accuracy(allow_gaps, first_channel):
        outcome = fit(training(0), **QUICK, streaming=streaming, allow_gaps=allow_gaps)
        data = test(1)
        for steps in data.sequences:
            steps[:, 0] = first_channel
        return scores_of(outcome, data).accuracy

    assert accuracy(True, np.nan) > max(0.88, accuracy(False, 0.5) + 0.03)


def test_a_stream_with_gaps_gives_the_batch_answer(tmp_path):
    path = tmp_path / "model.onnx"
    fit(sequences(0), recipe="fast", epochs=3, allow_gaps=True).write(path)
    model, random = tcn_model.load(path), np.random.default_rng(0)
    steps = np.concatenate(sequences(1).sequences[:3])
    steps[random.random(steps.shape) < 0.3] = steps[:2] = steps[30:40] = np.nan
    stream = model.stream()
    for chunk in np.split(steps, [1, 2, 3, 10, 11, 35, 36, 50]):
        answer = stream.push(chunk)
        [batch] = model.predict([steps[answer.start : answer.offset]])
        np.testing.assert_allclose(answer.values, batch.values, atol=1e-4)


def test_filters_see_the_last_value_through_a_gap_of_up_to_31_steps():
    random = np.random.default_rng(0)
    steps = np.float32(random.standard_normal((120, 2)))
    steps[random.random(steps.shape) < 0.4] = steps[40:90, 0] = np.nan
    expected = np.zeros_like(steps)
    for step, channel in np.ndindex(steps.shape):
        recent = steps[max(0, step - 31) : step + 1, channel]
        expected[step, channel] = [0, *recent[~np.isnan(recent)]][-1]
    bridging = Bridging(Scaling(ChannelStatistics(mean=(0, 0), spread=(1, 1)), gaps=True))
    bridged = bridging(torch.from_numpy(steps)[None])[0].detach()
    np.testing.assert_allclose(bridged, expected, atol=1e-6)


@pytest.mark.parametrize("crop", [0, 16])
def test_dropouts_only_lose_values_and_only_in_copies(crop):
    torch.manual_seed(0)
    originals = [np.float32(np.random.default_rng(at).random((at, 3))) for at in range(1, 60)]
    steps, copied = np.concatenate(originals), np.concatenate(with_dropouts(originals, crop))
    lost = np.isnan(copied)
    assert 0.02 < lost.mean() < 0.4
    assert np.array_equal(copied[~lost], steps[~lost])
    assert not np.isnan(np.concatenate(originals)).any()
