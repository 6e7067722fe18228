"""Plans for whole sequences: `sequences`, and `lengths` if they differ, to `probabilities`."""

import onnx

from tcn_model.graph.model_file import ModelParts, input_type
from tcn_model.graph.readout import ReadoutWriter
from tcn_model.graph.writer import INT64, GraphWriter
from tcn_model.plans.batch_trunks import EveryStep, LastStep
from tcn_model.plans.layouts import Planes, Rows
from tcn_model.plans.pools import PoolWriter


def write_batch_plan(parts: ModelParts, layout_type: type[Rows], ragged: bool) -> onnx.ModelProto:
    """The plan that any provider can run."""
    trunk_type = LastStep if parts.spec.readout == "last" else EveryStep
    return write_plan(parts, trunk_type(parts.program, layout_type(GraphWriter())), ragged)


def write_plan(
    parts: ModelParts, trunk: EveryStep, ragged: bool = False, short: bool = False
) -> onnx.ModelProto:
    """A last-step model's plan takes at most its receptive field, with the newest step first.

    A pooled model's `short` plan takes at most `pools.SHORT` steps.
    """
    program, readout, layout = parts.program, parts.spec.readout, trunk.layout
    writer = layout.writer
    sequences = writer.input("sequences", *input_type(program))
    lengths = writer.input("lengths", INT64, ["batch"]) if ragged else None
    reader = ReadoutWriter(writer, sequences, lengths)
    reductions = [reduction for _, reduction in program.outputs]

    if isinstance(trunk, LastStep):
        trunk.real = reader.real if ragged else None
        features = reader.features([(output, "none") for output in trunk.write(sequences)])
    elif readout == "pooled" and isinstance(layout, Planes) and (short or not ragged):
        outputs = trunk.write_outputs(sequences)
        pools = PoolWriter(layout, sequences, lengths, short)
        features = pools.features(list(zip(outputs, reductions, strict=True)))
    else:
        outputs = trunk.write(sequences)
        features = reader.features(list(zip(outputs, reductions, strict=True)))
    [answers] = writer.include(parts.head, features, "head")
    writer.output("probabilities", reader.by_step(answers) if readout == "per_step" else answers)
    return writer.finish()


def write_piece_plan(trunk: EveryStep) -> onnx.ModelProto:
    """From a piece of a long sequence to the reductions of its steps after the first `lead`."""
    program, layout = trunk.program, trunk.layout
    assert isinstance(layout, Planes)
    writer = layout.writer
    sequences = writer.input("sequences", *input_type(program))
    pools = PoolWriter(layout, sequences, lead=writer.input("lead", INT64, [1]))
    reduced = zip(trunk.write_outputs(sequences), program.outputs, strict=True)
    writer.output("features", pools.features([(tensor, kind) for tensor, (_, kind) in reduced]))
    return writer.finish()
