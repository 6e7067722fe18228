"""Writes trunks that hold an int8 model's bytes as uint8, and convolve them in integers."""

import numpy as np

from tcn_model.arrays import Floats
from tcn_model.graph.program import Bytes, Convolution, Elementwise, Program, Signal
from tcn_model.plans.batch_plans import EveryStep, LastStep
from tcn_model.plans.layouts import Lines, Planes, Rows, Taps, Value
from tcn_model.plans.lowering import widened

_ONE = np.float32(1)


class IntegerTrunk(EveryStep):
    """Convolves bytes by QLinearConv, and leaves it to ONNX Runtime to fuse their sums."""

    layout: Lines

    def __init__(self, program: Program, layout: Lines) -> None:
        super().__init__(program, layout)
        self._results = {
            signal.sources[0]: (signal.gain, signal.zero_point)
            for signal in program.signals
            if isinstance(signal, Bytes) and signal.gain is not None
        }

    def _product(
        self, layer: Convolution, source: str, weight: Floats, bias: Floats, taps: Taps
    ) -> str:
        layout = self.layout
        if layer not in self._results:
            if layer.reach or not isinstance(layout, Planes):
                return super()._product(layer, source, weight, bias, taps)
            # The integer kernels want channels last. ONNX Runtime keeps the residual sums that
            # way only if the first shortcut starts so, and else transposes twice in each block.
            rows = Rows(layout.writer).convolve(layout.to_rows(source), weight, bias, taps)
            return layout.from_rows(rows)
        gain, zero_point = self._results[layer]
        filters, settings = layout.as_convolution(weight.astype(np.int8), taps)
        return self.node(
            "QLinearConv",
            *(source, _ONE, _zero_point(layer.sources[0])),
            *(filters, widened(gain, len(filters)), np.zeros(len(filters), np.int8)),
            *(_ONE, np.uint8(zero_point)),
            bias.astype(np.int32),
            **settings,
        )

    def _bytes(self, signal: Bytes) -> Value:
        value = self.read(signal.sources[0], signal)
        if signal.gain is not None:  # its convolution has done the rounding
            return value
        return value._replace(name=self._quantized(signal, value.name))

    def _elementwise(self, signal: Elementwise) -> Value:
        match signal.operator, *signal.operands:
            case "Mul", Bytes() as source, np.ndarray() as scale:
                name, width = self.read(source, signal)
                return Value(self.node("DequantizeLinear", name, scale, _zero_point(source)), width)
        return super()._elementwise(signal)

    def _quantized(self, signal: Signal, tensor: str) -> str:
        return self.node("QuantizeLinear", tensor, _ONE, _zero_point(signal))


class IntegerLastStep(IntegerTrunk, LastStep):
    def _masked(self, signal: Signal, tensor: str) -> str:
        if not isinstance(signal, Bytes):
            return super()._masked(signal, tensor)
        numbers = self.node("DequantizeLinear", tensor, _ONE, _zero_point(signal))
        return self._quantized(signal, super()._masked(signal, numbers))


def _zero_point(signal: Signal) -> np.uint8:
    assert isinstance(signal, Bytes)
    return np.uint8(signal.zero_point)
