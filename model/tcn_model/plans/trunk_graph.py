"""Writes a program as the plain graph that a model file holds."""

import onnx

from tcn_model.graph.model_file import input_type
from tcn_model.graph.program import Program
from tcn_model.graph.writer import GraphWriter
from tcn_model.plans.batch_plans import EveryStep
from tcn_model.plans.int8 import IntegerTrunk
from tcn_model.plans.layouts import Lines


def write_trunk(program: Program) -> onnx.ModelProto:
    writer = GraphWriter()
    source = writer.input("input", *input_type(program))
    lowering = IntegerTrunk if program.is_quantized else EveryStep
    for index, tensor in enumerate(lowering(program, Lines(writer)).write(source)):
        writer.output(f"output_{index}", tensor)
    return writer.finish()
