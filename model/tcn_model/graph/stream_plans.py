"""Plans for streams: gathered rows in, new rows out.

A layer keeps `(kernel - 1) * dilation` past steps of its input in a ring, but a new step reads
only `kernel - 1` of them. These plans take just the rows that are read, for many streams at once.
Their first output is for the readout. The others hold the new rows of each bank of rings.
"""

from collections import defaultdict
from dataclasses import dataclass

import onnx

from tcn_model.graph.layouts import Rows, Value, as_matrix
from tcn_model.graph.lowering import Lowering
from tcn_model.graph.model_file import ModelParts, input_type
from tcn_model.graph.program import Convolution, Program
from tcn_model.graph.writer import FLOAT, INT64, GraphWriter


@dataclass(frozen=True)
class Ring:
    """The past of one layer's input."""

    layer: Convolution
    name: str  # the plans' input for its past rows

    @property
    def taps_name(self) -> str:
        """The chunk plan's input that lists, for each new row, the rows that it reads."""
        return f"taps_{self.layer.kernel}_{self.layer.dilation}"


def banks_of_rings(program: Program) -> list[list[Ring]]:
    """The rings, grouped by width and kernel, so that a group can move as one array."""
    banks: dict[tuple[int, int], list[Ring]] = defaultdict(list)
    for index, layer in enumerate(program.convolutions):
        if layer.reach:
            banks[layer.sources[0].width, layer.kernel].append(Ring(layer, f"past_{index}"))
    return list(banks.values())


def write_step_plan(parts: ModelParts) -> onnx.ModelProto:
    """One new step for each stream, a row a stream, with each ring's past rows side by side.

    A lone step is nearly all overhead, so this plan includes the head, unless running reductions
    stand in between.
    """
    lowering = _OneStep(parts.program)
    features = lowering.features()
    if parts.spec.readout != "pooled":
        [features] = lowering.writer.include(parts.head, features, "head")
    return lowering.finish(features)


def write_chunk_plan(program: Program) -> onnx.ModelProto:
    """`n` new steps for each of `S` streams, as `n * S` rows, oldest step first.

    A layer with dilation `d` takes `(kernel - 1) * min(d, n)` past steps. With the new rows after
    those, each tap stands `min(d, n)` steps from the next, so one plan serves every chunk size.
    """
    lowering = _SeveralSteps(program)
    return lowering.finish(lowering.features())


class _StreamLowering(Lowering):
    def __init__(self, program: Program) -> None:
        self.writer = GraphWriter()
        super().__init__(program, Rows(self.writer))
        self.banks = banks_of_rings(program)
        self.rings = {ring.layer: ring for bank in self.banks for ring in bank}

    def features(self) -> str:
        element, shape = input_type(self.program)
        outputs = self.write(self.writer.input("steps", element, ["rows", *shape[2:]]))
        return self.node("Concat", *outputs, axis=1) if len(outputs) > 1 else outputs[0]

    def finish(self, result: str) -> onnx.ModelProto:
        self.writer.output("result", result)
        for index, rings in enumerate(self.banks):
            rows = [self.values[ring.layer.sources[0]].name for ring in rings]
            self.writer.output(f"new_{index}", self.node("Concat", *rows, axis=0))
        return self.writer.finish()


class _OneStep(_StreamLowering):
    def convolve(self, layer: Convolution) -> Value:
        new, width = self.values[layer.sources[0]]
        weight = as_matrix(layer.weight)
        if not layer.reach:
            return Value(self.node("Gemm", new, weight, layer.bias), layer.width)
        past = self.writer.input(self.rings[layer].name, FLOAT, ["rows", len(weight) - width])
        from_past = self.node("Gemm", past, weight[:-width], layer.bias)
        return Value(self.node("Gemm", new, weight[-width:], from_past), layer.width)


class _SeveralSteps(_StreamLowering):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        kernels = {ring.taps_name: layer.kernel for layer, ring in self.rings.items()}
        for name, kernel in kernels.items():
            self.writer.input(name, INT64, ["rows", kernel])

    def convolve(self, layer: Convolution) -> Value:
        rows, width = self.values[layer.sources[0]]
        if layer.reach:
            ring = self.rings[layer]
            past = self.writer.input(ring.name, FLOAT, [None, width])
            taps = self.node("Gather", self.node("Concat", past, rows, axis=0), ring.taps_name)
            rows = self.node("Flatten", taps)  # [rows, kernel * width]
        return Value(self.node("Gemm", rows, as_matrix(layer.weight), layer.bias), layer.width)
