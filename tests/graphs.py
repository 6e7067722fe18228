"""Random model files that are written as graphs, which is far quicker than exporting them."""

import numpy as np

from tcn_model.graph.model_file import join
from tcn_model.graph.writer import FLOAT, GraphWriter
from tcn_model.spec import Description
from tests.architectures import CLASSES, pick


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


def random_model(random, reductions=None):
    channels = pick(random, 1, 3, 9, 17)
    usual = ["last"], ["last"] * 3, ["none"] * 2, ["mean"], ["max", "last"], ["mean", "max"] * 2
    reductions = reductions or pick(random, *usual)
    trunk, widths = random_trunk(random, channels, len(reductions))
    return _with_head(random, channels, trunk, widths, reductions)


def residual_model(random, reductions, width, kernel=3, levels=3, channels=3, activation="Relu"):
    """The usual TCN. Without an `activation` after them, the blocks' sums can be negative."""
    writer = GraphWriter()
    node = writer.node
    x = node("Transpose", writer.input("x", FLOAT, ["batch", "time", channels]), perm=[0, 2, 1])

    def convolve(name, inputs, kernel, dilation):
        filters, bias = weights(random, width, inputs, kernel), 0.3 * weights(random, width)
        pads = [(kernel - 1) * dilation, 0]
        return node("Conv", name, filters, bias, dilations=[dilation], pads=pads)

    for level, inputs in enumerate([channels] + [width] * (levels - 1)):
        branch = node("Relu", convolve(x, inputs, kernel, 2**level))
        branch = node("Relu", convolve(branch, width, kernel, 2**level))
        x = node("Add", branch, x if inputs == width else convolve(x, inputs, 1, 1))
        x = node(activation, x) if activation else x
    for index in range(len(reductions)):
        writer.output(f"out{index}", node("Transpose", x, perm=[0, 2, 1]))
    return _with_head(random, channels, writer.finish(), [width] * len(reductions), reductions)


def _with_head(random, channels, trunk, widths, reductions):
    head = GraphWriter()
    features = head.input("features", FLOAT, ["rows", sum(widths)])
    logits = head.node("MatMul", features, weights(random, len(CLASSES), sum(widths)).T)
    head.output("answer", head.node("Softmax", logits))
    description = Description(classes=CLASSES, channels=tuple(map(str, range(channels))))
    return join(trunk, reductions, head.finish(), description, pooled_window=60)
