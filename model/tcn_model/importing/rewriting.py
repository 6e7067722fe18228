"""Rewrites a source's signals as a model file holds them: a scaled, folded trunk, and a head."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx

from tcn_model.graph.program import (
    Convolution,
    Elementwise,
    Input,
    Program,
    Selection,
    Signal,
    Summary,
    in_order,
)
from tcn_model.graph.writer import FLOAT, GraphWriter, Shape
from tcn_model.plans.batch_plans import EveryStep
from tcn_model.plans.layouts import Lines, Rows
from tcn_model.spec import ChannelStatistics


def rewrite(output: Signal, change: Callable[[Signal, Signal], Signal]) -> Signal:
    """Replace each signal with `change(original, copy)`, where the copy reads the replacements."""
    new: dict[Signal, Signal] = {}
    for signal in in_order([output]):
        copy = replace(signal, sources=tuple(new[source] for source in signal.sources))
        if isinstance(copy, Elementwise):
            operands = (new[one] if isinstance(one, Signal) else one for one in copy.operands)
            copy = replace(copy, operands=tuple(operands))
        new[signal] = change(signal, copy)
    return new[output]


def with_scaling(output: Signal, statistics: ChannelStatistics) -> Signal:
    def scale(_: Signal, signal: Signal) -> Signal:
        if not isinstance(signal, Input):
            return signal
        centred = Elementwise.of("Sub", signal, np.array(statistics.mean, np.float32))
        return Elementwise.of("Div", centred, np.array(statistics.spread, np.float32))

    return rewrite(output, scale)


def simplified(output: Signal) -> Signal:
    """Fold biases and batch norms into their convolutions.

    A stream's step is nearly all overhead, so each node that is left would cost it time.
    """
    users = Counter(source for signal in in_order([output]) for source in signal.sources)

    def simplify(original: Signal, signal: Signal) -> Signal:
        if not isinstance(signal, Elementwise) or len(signal.sources) > 1:
            return signal
        [source] = signal.sources
        if isinstance(source, Convolution) and users[original.sources[0]] == 1:
            return _folded(source, signal)
        return signal

    return rewrite(output, simplify)


def _folded(layer: Convolution, after: Elementwise) -> Signal:
    match after.operator, *after.operands:
        case ("Add", _, np.ndarray() as shift) | ("Add", np.ndarray() as shift, _):
            return replace(layer, bias=layer.bias + shift)
        case "Sub", _, np.ndarray() as shift:
            return replace(layer, bias=layer.bias - shift)
        case ("Mul", _, np.ndarray() as gain) | ("Mul", np.ndarray() as gain, _):
            weight = layer.weight * gain.reshape(-1, 1, 1)
            return replace(layer, weight=weight, bias=layer.bias * gain)
    return after


def divide(output: Signal) -> tuple[Program, Signal]:
    """Split a network at its reductions over time, into a trunk and the head that reads it."""
    summaries = [signal for signal in in_order([output]) if isinstance(signal, Summary)]
    features = Input(sum(summary.width for summary in summaries) or output.width, (), tokens=False)
    if not summaries:
        return Program(in_order([output]), ((output, "none"),)), features

    parts: dict[Signal, Signal] = {}
    start = 0
    for summary in summaries:
        channels = np.arange(start, start := start + summary.width)
        whole = summary.width == features.width
        parts[summary] = features if whole else Selection(summary.width, (features,), channels)
    outputs = tuple((summary.sources[0], summary.reduction) for summary in summaries)
    trunk = Program(in_order(signal for signal, _ in outputs), outputs)
    return trunk, rewrite(output, lambda original, copy: parts.get(original, copy))


def write_trunk(trunk: Program) -> onnx.ModelProto:
    return _write(trunk, Lines, ["batch", "time"])


def write_head(probabilities: Signal) -> onnx.ModelProto:
    return _write(Program(in_order([probabilities]), ((probabilities, "none"),)), Rows, ["rows"])


def _write(program: Program, layout: type[Rows], rows: Shape) -> onnx.ModelProto:
    writer = GraphWriter()
    source = writer.input("input", FLOAT, [*rows, program.input.width])
    for index, tensor in enumerate(EveryStep(program, layout(writer)).write(source)):
        writer.output(f"output_{index}", tensor)
    return writer.finish()
