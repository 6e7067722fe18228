"""Plans for streams: gathered rows in, new rows out.

A layer keeps `(kernel - 1) * dilation` past steps of its input in a ring, but a new step reads
only `kernel - 1` of them. These plans take just the rows that are read, for many streams at once.
Their first output is for the readout. The others hold the rings' new rows, one for each width.
"""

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
    name: str  # the chunk plan's input for its past rows

    @property
    def taps_name(self) -> str:
        """The chunk plan's input that lists, for each new row, the rows that it reads."""
        return f"taps_{self.layer.kernel}_{self.layer.dilation}"


def rings_by_width(program: Program) -> dict[int, list[Ring]]:
    rings: dict[int, list[Ring]] = {}
    for index, layer in enumerate(program.convolutions):
        if layer.reach:
            rings.setdefault(layer.sources[0].width, []).append(Ring(layer, f"past_{index}"))
    return rings


def bank_name(width: int) -> str:
    """The step plan's input for the past rows of all the rings of one width."""
    return f"bank_{width}"


def write_step_plan(parts: ModelParts) -> onnx.ModelProto:
    """One new step for each stream, a row a stream, with its past rows side by side.

    A lone step is nearly all overhead, so this plan has few inputs, and it includes the head
    unless running reductions stand in between.
    """
    lowering = _OneStep(parts.program)
    features = lowering.features()
    if parts.spec.readout != "pooled":
        [features] = lowering.writer.include(parts.head, features, "head")
    return lowering.finish(features, join_axis=1)


def write_chunk_plan(program: Program) -> onnx.ModelProto:
    """`n` new steps for each of `S` streams, as `n * S` rows, oldest step first.

    A layer with dilation `d` takes `(kernel - 1) * min(d, n)` past steps. With the new rows after
    those, each tap stands `min(d, n)` steps from the next, so one plan serves every chunk size.
    """
    lowering = _SeveralSteps(program)
    return lowering.finish(lowering.features(), join_axis=0)


class _StreamLowering(Lowering):
    def __init__(self, program: Program) -> None:
        self.writer = GraphWriter()
        super().__init__(program, Rows(self.writer))
        self.rings = rings_by_width(program)

    def features(self) -> str:
        element, shape = input_type(self.program)
        outputs = self.write(self.writer.input("steps", element, ["rows", *shape[2:]]))
        return self.node("Concat", *outputs, axis=1) if len(outputs) > 1 else outputs[0]

    def finish(self, result: str, join_axis: int) -> onnx.ModelProto:
        self.writer.output("result", result)
        for width, rings in self.rings.items():
            rows = [self.values[ring.layer.sources[0]].name for ring in rings]
            self.writer.output(f"new_{width}", self.node("Concat", *rows, axis=join_axis))
        return self.writer.finish()


class _OneStep(_StreamLowering):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._past: dict[Convolution, str] = {}
        for width, rings in self.rings.items():
            layers = [ring.layer for ring in rings]
            sizes = [(layer.kernel - 1) * width for layer in layers]
            bank = self.writer.input(bank_name(width), FLOAT, ["rows", sum(sizes)])
            self._past.update(zip(layers, self.writer.split(bank, sizes), strict=True))

    def convolve(self, layer: Convolution) -> Value:
        new, width = self.values[layer.sources[0]]
        weight = as_matrix(layer.weight)
        if not layer.reach:
            return Value(self.node("Gemm", new, weight, layer.bias), layer.width)
        from_past = self.node("Gemm", self._past[layer], weight[:-width], layer.bias)
        return Value(self.node("Gemm", new, weight[-width:], from_past), layer.width)


class _SeveralSteps(_StreamLowering):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self._ring_of = {ring.layer: ring for rings in self.rings.values() for ring in rings}
        kernels = {ring.taps_name: layer.kernel for layer, ring in self._ring_of.items()}
        for name, kernel in kernels.items():
            self.writer.input(name, INT64, ["rows", kernel])

    def convolve(self, layer: Convolution) -> Value:
        rows, width = self.values[layer.sources[0]]
        if layer.reach:
            ring = self._ring_of[layer]
            past = self.writer.input(ring.name, FLOAT, [None, width])
            taps = self.node("Gather", self.node("Concat", past, rows, axis=0), ring.taps_name)
            rows = self.node("Flatten", taps)  # [rows, kernel * width]
        return Value(self.node("Gemm", rows, as_matrix(layer.weight), layer.bias), layer.width)
