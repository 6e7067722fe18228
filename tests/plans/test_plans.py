"""Many more shapes of trunk than torch has time to export, against the unoptimised graph."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import tcn_model
from tcn_model.engine.provider import CPU
from tcn_model.engine.selfcheck import run_plain
from tests.architectures import CLASSES, CUDA_ON_CPU, pick
from tests.graphs import random_model


@pytest.mark.parametrize("seed", range(120))
def test_every_plan_matches_the_graph(seed):
    random = np.random.default_rng(seed)
    content = random_model(random)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    plain = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    for provider in (CPU, CUDA_ON_CPU):
        model = tcn_model.Model(content, provider)
        steps = random.standard_normal((150, len(model.spec.channels)), np.float32)
        for lengths in (random.integers(1, 150, 6), [random.integers(1, 150)] * 2):
            sequences = [steps[-length:] for length in lengths]
            for answer, sequence in zip(model.predict(sequences), sequences, strict=True):
                assert_allclose(answer.values, run_plain(plain, sequence), atol=1e-4)

    stream = model.stream()
    while stream.offset < len(steps):
        answer = stream.push(steps[stream.offset :][: pick(random, 1, 1, 2, 5, 13)])
        expected = run_plain(plain, steps[answer.start : answer.offset])
        assert_allclose(answer.values, expected.reshape(-1, len(CLASSES))[-1], atol=1e-4)
