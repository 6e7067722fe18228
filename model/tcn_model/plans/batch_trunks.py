"""A trunk for whole sequences: at every step, or at only those that the last one needs."""

import numpy as np

from tcn_model.arrays import Floats
from tcn_model.graph.program import Convolution, Input, Program, Signal
from tcn_model.graph.writer import FLOAT
from tcn_model.plans.layouts import END, Rows, Taps, Value
from tcn_model.plans.lowering import Lowering, widened


class EveryStep(Lowering):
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
