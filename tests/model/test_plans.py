"""Many more shapes of trunk than torch has time to export, against the unoptimised graph."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import tcn_model
from tcn_model.graph.model_file import join
from tcn_model.graph.writer import FLOAT, GraphWriter
from tcn_model.runtime.provider import CPU
from tcn_model.runtime.selfcheck import run_plain
from tcn_model.spec import Description
from tests.architectures import CLASSES, CudaPlansOnCpu, pick


def weights(random, *shape):
    return (random.standard_normal(shape) / np.prod(shape[1:]) ** 0.5).astype(np.float32)


def random_trunk(random, channels, outputs):
    """A graph in which any signal may feed any later one, and the widths of its outputs."""
    writer = GraphWriter()
    node = writer.node
    source = writer.input("x", FLOAT, ["batch", "time", channels])
    signals = [(node("Transpose", source, perm=[0, 2, 1]), channels)]

    def convolve(name, width, new_width):
        kernel, dilation = pick(random, 1, 2, 3, 4), pick(random, 1, 2, 3, 4, 6, 8, 12)
        filters, bias = weights(random, new_width, width, kernel), weights(random, new_width)
        pads = [(kernel - 1) * dilation, 0]
        return node("Conv", name, filters, bias, dilations=[dilation], pads=pads)

    for _ in range(random.integers(1, 9)):
        (name, width), (other, other_width) = pick(random, *signals[-2:]), pick(random, *signals)
        match pick(random, "convolve", "convolve", "residual", "scale", "join", "select"):
            case "convolve":
                new_width = pick(random, 1, 7, 10, 16, 33)
                name = node(pick(random, "Relu", "Tanh"), convolve(name, width, new_width))
                width = new_width
            case "residual":
                name = node("Relu", node("Add", convolve(other, other_width, width), name))
            case "scale":
                gate = node("Sigmoid", convolve(other, other_width, 1))
                name = node("Mul", node("Sub", name, weights(random, width, 1)), gate)
            case "join":
                name, width = node("Concat", name, other, axis=1), width + other_width
            case "select":
                name, width = node("Slice", name, [0], [width], [1], [2]), (width + 1) // 2
        signals.append((name, width))

    chosen = [signals[-1], *(pick(random, *signals) for _ in range(outputs - 1))]
    for index, (name, _) in enumerate(chosen):
        writer.output(f"out{index}", node("Transpose", name, perm=[0, 2, 1]))
    return writer.finish(), [width for _, width in chosen]


def random_model(random):
    channels = pick(random, 1, 3, 9, 17)
    reductions = pick(random, ["last"], ["last"] * 3, ["none"] * 2, ["mean"], ["max", "last"])
    trunk, widths = random_trunk(random, channels, len(reductions))
    head = GraphWriter()
    features = head.input("features", FLOAT, ["rows", sum(widths)])
    logits = head.node("MatMul", features, weights(random, len(CLASSES), sum(widths)).T)
    head.output("answer", head.node("Softmax", logits))
    description = Description(classes=CLASSES, channels=tuple(map(str, range(channels))))
    return join(trunk, reductions, head.finish(), description, pooled_window=60)


@pytest.mark.parametrize("seed", range(120))
def test_every_plan_matches_the_graph(seed):
    random = np.random.default_rng(seed)
    content = random_model(random)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    plain = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])

    for provider in (CPU, CudaPlansOnCpu("cpu")):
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
