"""Writes the plans for whole sequences: from `sequences`, and any `lengths`, to `probabilities`.

A plan is a trunk, at every step or at only those that the last one needs, a readout and the head.
"""

from functools import cached_property
from itertools import groupby

import numpy as np
import onnx

from tcn_model.arrays import Floats
from tcn_model.graph.model_file import ModelParts, input_type
from tcn_model.graph.program import Convolution, Input, Program, Signal
from tcn_model.graph.readout import ReadoutWriter
from tcn_model.graph.writer import DOUBLE, FLOAT, INT64, GraphWriter
from tcn_model.plans.layouts import END, Planes, Rows, Taps, Value
from tcn_model.plans.lowering import Lowering, widened
from tcn_model.spec import Reduction

SHORT = 256  # steps that float32 can sum, even on a flat signal, with no drift to speak of
STRETCH = 64  # steps of a longer sequence that are summed in float32, before float64 takes over


class EveryStep(Lowering):
    """Computes every signal at every step."""

    def convolve(self, layer: Convolution) -> Value:
        taps = Taps(layer.dilation, stride=1, pads=(layer.reach, 0))
        return self._apply(layer, self.read(layer.sources[0], layer), layer.weight, taps)

    def _apply(self, layer: Convolution, source: Value, weight: Floats, taps: Taps) -> Value:
        inputs = self.layout.input_width(source.width)
        width = self.layout.stored_width(layer.width)
        weight = np.pad(widened(weight, width), [(0, 0), (0, inputs - weight.shape[1]), (0, 0)])
        bias = widened(layer.bias, width)
        return Value(self._product(layer, self.resized(source, inputs), weight, bias, taps), width)

    def _product(
        self, layer: Convolution, source: str, weight: Floats, bias: Floats, taps: Taps
    ) -> str:
        return self.layout.convolve(source, weight, bias, taps)


class LastStep(EveryStep):
    """Computes only what the last step depends on.

    With time reversed, a signal that is needed at every Nth step from the end starts at index 0
    whatever the length, and dilated convolutions become strided ones.
    """

    def __init__(self, program: Program, layout: Rows) -> None:
        super().__init__(program, layout)
        self._strides = program.last_step_strides | {program.input: 1}  # it arrives whole
        self.real: str | None = None  # if lengths differ: which steps are not padding
        self._convolved: set[Signal] = set(program.convolutions)
        for signal in program.signals:
            if self._convolved.intersection(signal.sources):
                self._convolved.add(signal)

    def read(self, source: Signal, user: Signal | None) -> Value:
        value, stride = self.values[source], self._stride_between(source, user)
        if stride == 1:
            return value
        if source in self._convolved:
            return self.layout.every(stride, value)
        # Before any convolution a signal may hold tokens, flags or gaps, which only Slice keeps.
        axis = 1 if isinstance(source, Input) and source.tokens else self.layout.time_axis
        return value._replace(name=self._slice(value.name, stride, axis))

    def convolve(self, layer: Convolution) -> Value:
        source = layer.sources[0]
        value = self.values[source]
        dilation = layer.dilation // self._strides[source] if layer.reach else 1
        if layer.reach and self.real:
            # A shorter sequence's padding now lies before its start, where taps must read zero.
            value = value._replace(name=self._masked(source, value.name))
        stride = self._stride_between(source, layer)
        taps = Taps(dilation, stride, pads=(0, (layer.kernel - 1) * dilation))
        return self._apply(layer, value, layer.weight[:, :, ::-1], taps)

    def _masked(self, signal: Signal, tensor: str) -> str:
        return self.node("Mul", tensor, self.once(self._mask, self._strides[signal]))

    def _stride_between(self, source: Signal, user: Signal | None) -> int:
        held, wanted = self._strides[source], self._strides[user] if user else 0
        if wanted == 0:
            return self.program.receptive_field if held else 1
        return wanted // held

    def _mask(self, stride: int) -> str:
        assert self.real is not None
        real = self.node("Cast", self._slice(self.real, stride, axis=1), to=FLOAT)
        return self.layout.from_rows(self.node("Unsqueeze", real, [2]))

    def _slice(self, tensor: str, stride: int, axis: int) -> str:
        return self.node("Slice", tensor, [0], [END], [axis], [stride])


class PoolWriter(ReadoutWriter):
    """Reduces [batch, width, 1, time] tensors, which spares transposing and widening each.

    Only short sequences may have `lengths`. A long one may have a `lead`: the number of its first
    steps, in whole stretches, that are left out.
    """

    def __init__(
        self,
        layout: Planes,
        sequences: str,
        lengths: str | None = None,
        short: bool = False,
        lead: str | None = None,
    ) -> None:
        super().__init__(layout.writer, sequences, lengths)
        self._to_rows = layout.to_rows
        self._short = short
        self._lead = lead

    def features(self, reduced: list[tuple[str, Reduction]]) -> str:
        node, parts = self._node, []
        for reduction, alike in groupby(reduced, key=lambda one: one[1]):
            tensors = [tensor for tensor, _ in alike]
            if reduction == "mean":
                parts.append(self._short_means(tensors) if self._short else self._means(tensors))
            elif reduction == "max" and self._lengths is None:
                if self._lead:
                    tensors = [node("Slice", one, self._lead, [END], [3]) for one in tensors]
                parts.append(node("Flatten", self._pooled("GlobalMaxPool", tensors)))
            else:
                parts += [self._reduce(self._to_rows(tensor), reduction) for tensor in tensors]
        return self._joined(parts)

    def _short_means(self, tensors: list[str]) -> str:
        node = self._node
        if self._lengths is None:
            return node("Flatten", self._pooled("GlobalAveragePool", tensors))
        means = [node("MatMul", self._shares, self._to_rows(tensor)) for tensor in tensors]
        return node("Flatten", self._joined(means, axis=2))

    def _means(self, tensors: list[str]) -> str:
        node = self._node
        pooled = self._pooled(
            "AveragePool",
            tensors,
            kernel_shape=[1, STRETCH],
            strides=[1, STRETCH],
            pads=[0, 0, 0, STRETCH - 1],
            count_include_pad=1,
        )
        stretches = node("Cast", self._to_rows(pooled), to=DOUBLE)  # [batch, stretches, width]
        time = node("Shape", self._sequences, start=1, end=2)
        if self._lead:
            stretches = node("Slice", stretches, node("Div", self._lead, [STRETCH]), [END], [1])
            time = node("Sub", time, self._lead)
        count = node("Div", node("Cast", time, to=DOUBLE), np.float64(STRETCH))
        total = node("ReduceSum", stretches, [1], keepdims=0)
        return node("Cast", node("Div", total, count), to=FLOAT)

    def _pooled(self, operator: str, tensors: list[str], **settings: int | list[int]) -> str:
        return self._joined(
            [self._node(operator, tensor, copied=(), **settings) for tensor in tensors]
        )

    @cached_property
    def _shares(self) -> str:
        """Write each step's weight in its sequence's mean, as [batch, 1, time]."""
        real = self._node("Cast", self._node("Unsqueeze", self.real, [1]), to=FLOAT)
        return self._node("Div", real, self._node("ReduceSum", real, [2]))


def write_batch_plan(parts: ModelParts, layout_type: type[Rows], ragged: bool) -> onnx.ModelProto:
    """Write the plan that any provider can run."""
    trunk_type = LastStep if parts.spec.readout == "last" else EveryStep
    return write_plan(parts, trunk_type(parts.program, layout_type(GraphWriter())), ragged)


def write_plan(
    parts: ModelParts, trunk: EveryStep, ragged: bool = False, short: bool = False
) -> onnx.ModelProto:
    """Write a batch plan around a trunk.

    A last-step model's plan takes at most its receptive field, with the newest step first.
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
    """Write the plan that reduces a piece of a long sequence, but for its first `lead` steps."""
    program, layout = trunk.program, trunk.layout
    assert isinstance(layout, Planes)
    writer = layout.writer
    sequences = writer.input("sequences", *input_type(program))
    pools = PoolWriter(layout, sequences, lead=writer.input("lead", INT64, [1]))
    reduced = zip(trunk.write_outputs(sequences), program.outputs, strict=True)
    writer.output("features", pools.features([(tensor, kind) for tensor, (_, kind) in reduced]))
    return writer.finish()
