"""Rewrites a source's signals as a model file holds them: a scaled trunk, and a head."""

import numpy as np
import onnx

from tcn_model.graph.program import (
    Elementwise,
    Input,
    Program,
    Selection,
    Signal,
    Summary,
    in_order,
)
from tcn_model.graph.rewriting import rewrite, simplified
from tcn_model.graph.writer import FLOAT, GraphWriter
from tcn_model.plans.batch_plans import EveryStep
from tcn_model.plans.layouts import Rows
from tcn_model.spec import ChannelStatistics


def with_scaling(output: Signal, statistics: ChannelStatistics) -> Signal:
    def scale(_: Signal, signal: Signal) -> Signal:
        if not isinstance(signal, Input):
            return signal
        centred = Elementwise.of("Sub", signal, np.array(statistics.mean, np.float32))
        return Elementwise.of("Div", centred, np.array(statistics.spread, np.float32))

    return rewrite([output], scale)[0]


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
    return trunk, rewrite([output], lambda original, copy: parts.get(original, copy))[0]


def write_head(probabilities: Signal) -> onnx.ModelProto:
    program = simplified(Program(in_order([probabilities]), ((probabilities, "none"),)))
    writer = GraphWriter()
    features = writer.input("input", FLOAT, ["rows", program.input.width])
    writer.output("output_0", *EveryStep(program, Rows(writer)).write(features))
    return writer.finish()
