"""Writes a program's signals as graph nodes. Plans differ only in how they convolve."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from tcn_model.arrays import Array
from tcn_model.graph.program import (
    Bytes,
    Concatenation,
    Convolution,
    Elementwise,
    Embedding,
    LayerNorm,
    Program,
    Selection,
    Signal,
    Softmax,
)
from tcn_model.graph.writer import DOUBLE, FLOAT
from tcn_model.plans.layouts import Rows, Value


class Lowering(ABC):
    def __init__(self, program: Program, layout: Rows) -> None:
        self.program = program
        self.layout = layout
        self.node = layout.writer.node
        self.values: dict[Signal, Value] = {}
        self._written: dict[Hashable, Any] = {}

    def write(self, steps: str) -> list[str]:
        """Write the trunk. `steps` and the tensors returned all have their channels last."""
        return list(map(self.layout.to_rows, self.write_outputs(steps)))

    def write_outputs(self, steps: str) -> list[str]:
        """Write the trunk, and leave the tensors returned in the layout."""
        source = self.program.input
        name = steps if source.tokens else self.layout.from_rows(steps)
        self.values[source] = Value(name, source.width)
        for signal in self.program.signals[1:]:
            self.values[signal] = self._lower(signal)
        return [
            self.resized(self.read(signal, None), signal.width)
            for signal, _ in self.program.outputs
        ]

    @abstractmethod
    def convolve(self, layer: Convolution) -> Value: ...

    def read(self, source: Signal, user: Signal | None) -> Value:
        """Give `source` at the steps that `user` is computed for; None stands for the readout."""
        return self.values[source]

    def once[T](self, write: Callable[..., T], *arguments: Hashable) -> T:
        """Call a method that writes nodes, unless it has been called with these arguments.

        `functools.cache` on the method would make a cycle, which would keep the whole graph.
        """
        key = write.__name__, *arguments
        if key not in self._written:
            self._written[key] = write(*arguments)
        written: T = self._written[key]
        return written

    def resized(self, value: Value, width: int) -> str:
        if value.width == width:
            return value.name
        channels = np.minimum(np.arange(width), value.width - 1)
        return self.node("Gather", value.name, channels, axis=self.layout.channel_axis)

    def _lower(self, signal: Signal) -> Value:
        if isinstance(signal, Convolution):
            return self.convolve(signal)
        if isinstance(signal, Elementwise):
            return self._elementwise(signal)
        if isinstance(signal, Bytes):
            return self._bytes(signal)
        layout = self.layout
        first, *others = (
            self.resized(self.read(source, signal), source.width) for source in signal.sources
        )
        match signal:
            case Embedding():
                name = layout.from_rows(self.node("Gather", signal.table, first))
            case Concatenation():
                name = self.node("Concat", first, *others, axis=layout.channel_axis)
            case Selection():
                name = self.node("Gather", first, signal.channels, axis=layout.channel_axis)
            case LayerNorm():
                inputs = layout.to_rows(first), signal.scale, signal.bias
                normed = self.node("LayerNormalization", *inputs, epsilon=signal.epsilon)
                name = layout.from_rows(normed)
            case Softmax():
                name = self.node(signal.operator, first, axis=layout.channel_axis)
        return Value(name, signal.width)

    def _bytes(self, signal: Bytes) -> Value:
        """Round to bytes in float32, which holds every sum of an int8 layer exactly."""
        name, width = self.read(signal.sources[0], signal)
        if signal.gain is not None:
            # With the gain second, ONNX Runtime would fold it into the weights, and round them.
            name = self.node("Mul", self.layout.per_channel(widened(signal.gain, width)), name)
        bounds = np.float32(-signal.zero_point), np.float32(255 - signal.zero_point)
        return Value(self.node("Clip", self.node("Round", name), *bounds), width)

    def _elementwise(self, signal: Elementwise) -> Value:
        if self.program.is_idle(signal):
            return self.read(signal.sources[0], signal)
        values = {source: self.read(source, signal) for source in signal.sources}
        width = max(value.width for value in values.values())
        inputs: list[str | Array] = []
        for operand in signal.operands:
            if isinstance(operand, Signal):
                inputs.append(self.resized(values[operand], width))
            elif operand is not None and operand.ndim:
                inputs.append(self.layout.per_channel(widened(operand, width)))
            else:
                inputs.append("" if operand is None else operand)
        if signal.operator == "Log" and self.program.is_quantized:
            # In float32 its last bit depends on a value's place in the tensor, and so on the plan.
            precise = self.node("Log", self.node("Cast", *inputs, to=DOUBLE))
            return Value(self.node("Cast", precise, to=FLOAT), width)
        return Value(self.node(signal.operator, *inputs, copied=signal.attributes), width)


def widened(constant: Array, width: int) -> Array:
    """Repeat the last channel. Copies stay finite where zeros might not, as under Log or Div."""
    return constant[np.minimum(np.arange(width), len(constant) - 1)]
