"""Networks with a strided stem answer, once imported, as torch does."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import nn

from tests.importing.foreign import (
    CHANNELS,
    Network,
    PaperTrunk,
    each_step,
    export,
    last_step,
    mean,
)


def causal(inputs, width, kernel, stride, padding=None):
    left = kernel - 1 if padding is None else padding
    return nn.Sequential(
        nn.ConstantPad1d((left, 0), 0), nn.Conv1d(inputs, width, kernel, stride), nn.GELU()
    )


STEMS = {
    "one": (lambda: [causal(CHANNELS, 4, 7, 3)], 3),
    "two": (lambda: [causal(CHANNELS, 5, 3, 2), nn.BatchNorm1d(5), causal(5, 4, 4, 2)], 4),
    "patches": (lambda: [nn.Conv1d(CHANNELS, 4, 4, 4)], 4),
    "codec": (lambda: [causal(CHANNELS, 5, 3, 1), causal(5, 5, 4, 2, 2), causal(5, 4, 5, 3, 3)], 6),
}


def network_of(stem, compose):
    return Network(nn.Sequential(*STEMS[stem][0](), PaperTrunk([6, 6], inputs=4)), compose)


@pytest.mark.parametrize(
    ("stem", "compose", "exporter", "free"),
    [
        ("one", each_step, "dynamo", ("batch", "time")),
        ("two", each_step, "script", ()),
        ("two", last_step, "script", ("batch", "time")),
        ("patches", mean, "script", ()),
        ("patches", last_step, "script", ("batch", "time")),
        ("codec", mean, "script", ("batch", "time")),
        ("codec", last_step, "script", ()),
    ],
)
def test_batches_and_streams_match_torch(imported, source, stem, compose, exporter, free):
    network, stride = network_of(stem, compose), STEMS[stem][1]
    path = export(network, source, exporter, free=free)
    model = imported(path, "--mean", "1", "--std", "2").model
    assert model.spec.stride == stride

    def expected(steps):
        short = max(0, model.spec.phase + 1 - len(steps))  # which torch itself would refuse
        with torch.no_grad():
            scaled = (torch.tensor(np.pad(steps, [(0, short), (0, 0)])) - 1) / 2
            answer = network(scaled.T[None])[0].softmax(-1).numpy()
        return answer.repeat(stride, axis=0)[: len(steps)] if answer.ndim == 2 else answer

    random = np.random.default_rng(0)
    sequences = [3 * random.standard_normal((n, CHANNELS), np.float32) for n in (1, 6, 25, 200)]
    answers = [answer.values for answer in model.predict(sequences)]
    for answer, steps in zip(answers, sequences, strict=True):
        assert_allclose(answer, expected(steps), atol=1e-4)
    assert np.ptp(np.vstack(answers), axis=0).max() > 1e-2, "these weights would hide a fault"

    stream, steps = model.stream(), sequences[-1]
    for chunk in np.split(steps, [*range(1, 15), 50, 51, 52, 170]):
        answer = stream.push(chunk)
        assert answer.start % stride == 0
        seen = steps[answer.start if compose is mean else 0 : answer.offset]
        assert_allclose(answer.values, np.atleast_2d(expected(seen))[-1], atol=1e-4)


def test_labels_on_steps_need_an_answer_from_the_first(refused, source):
    path = export(network_of("patches", each_step), source, "script")
    assert "no answer until step 3" in refused(path)


def test_a_norm_across_channels_before_the_stride_is_refused(refused, source):
    stem = causal(CHANNELS, 4, 3, 1), nn.Softmax(dim=1), causal(4, 6, 3, 2)
    path = export(Network(nn.Sequential(*stem), mean), source, "script")
    assert "before the last stride" in refused(path)
