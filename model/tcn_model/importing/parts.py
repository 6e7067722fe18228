"""Divides a network at its reductions over time, and writes its trunk and head as graphs."""

import numpy as np
import onnx

from tcn_model.graph.program import Input, Program, Selection, Signal, Summary, in_order
from tcn_model.graph.writer import FLOAT, GraphWriter, Shape
from tcn_model.importing.rewriting import rewrite
from tcn_model.plans.batch_trunks import EveryStep
from tcn_model.plans.layouts import Lines, Rows


def divide(output: Signal) -> tuple[Program, Signal]:
    """The trunk, and `output` as computed from a row of the trunk's outputs, side by side."""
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
