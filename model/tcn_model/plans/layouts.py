"""Defines the ways in which a graph holds its signals, and how each one convolves."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tcn_model.arrays import Array, Floats
from tcn_model.graph.writer import GraphWriter

END = np.iinfo(np.int64).max


class Value(NamedTuple):
    """A signal in a plan. Channels past the signal's own width are copies of its last one."""

    name: str
    width: int


class Taps(NamedTuple):
    """Where a convolution reads, in steps of its input tensor."""

    dilation: int
    stride: int
    pads: tuple[int, int]


@dataclass(frozen=True)
class Rows:
    """Holds signals as [..., time, channels], and convolves them by matrix products.

    This is CUDA's layout: cuDNN's Conv plans again, for some 100 ms, at each change of shape.
    """

    writer: GraphWriter
    channel_axis: ClassVar[int] = -1
    time_axis: ClassVar[int] = 1

    def from_rows(self, tensor: str) -> str:
        return tensor

    def to_rows(self, tensor: str) -> str:
        return tensor

    def per_channel(self, constant: Array) -> Array:
        return constant

    def stored_width(self, width: int) -> int:
        """Count the channels that a convolution writes, for a signal of this width."""
        return width

    def input_width(self, width: int) -> int:
        """Count the channels that a convolution reads, of a tensor that holds this many."""
        return width

    def every(self, stride: int, value: Value) -> Value:
        return value._replace(name=self._slice(value.name, 0, END, stride))

    def convolve(self, source: str, weight: Floats, bias: Floats, taps: Taps) -> str:
        node = self.writer.node
        reach = sum(taps.pads)
        if reach:
            source = node("Pad", source, [0, taps.pads[0], 0, 0, taps.pads[1], 0])
        if reach or taps.stride > 1:
            shifts = range(0, reach + 1, taps.dilation) if reach else [0]
            shifted = [self._slice(source, at, at - reach or END, taps.stride) for at in shifts]
            source = node("Concat", *shifted, axis=-1)  # [batch, time, kernel * channels]
        return node("Add", node("MatMul", source, as_matrix(weight)), bias)

    def _slice(self, tensor: str, start: int, end: int, stride: int) -> str:
        return self.writer.node("Slice", tensor, [start], [end], [self.time_axis], [stride])


@dataclass(frozen=True)
class Lines(Rows):
    """Holds signals as [batch, channels, time] for a plain Conv, as a model file's trunk does."""

    channel_axis: ClassVar[int] = 1
    time_axis: ClassVar[int] = 2

    def from_rows(self, tensor: str) -> str:
        return self.writer.node("Transpose", tensor, perm=[0, 2, 1])

    to_rows = from_rows

    def per_channel(self, constant: Array) -> Array:
        return constant.reshape(-1, 1)

    def convolve(self, source: str, weight: Floats, bias: Floats, taps: Taps) -> str:
        filters, settings = self.as_convolution(weight, taps)
        return self.writer.node("Conv", source, filters, bias, **settings)

    def as_convolution(self, weight: Array, taps: Taps) -> tuple[Array, dict[str, Any]]:
        """Give the weights and attributes of a Conv or a QLinearConv."""
        return weight, {"dilations": [taps.dilation], "strides": [taps.stride], "pads": taps.pads}


@dataclass(frozen=True)
class Planes(Lines):
    """Holds signals as [batch, channels, 1, time], and convolves them as images.

    This is the CPU's layout: ONNX Runtime has its blocked (NCHWc) kernels only for 2-D
    convolutions whose channels come in whole groups.
    """

    time_axis: ClassVar[int] = 3

    def from_rows(self, tensor: str) -> str:
        image = self.writer.node("Unsqueeze", tensor, [1])  # [batch, 1, time, channels]
        return self.writer.node("Transpose", image, perm=[0, 3, 1, 2])

    def to_rows(self, tensor: str) -> str:
        image = self.writer.node("Transpose", tensor, perm=[0, 2, 3, 1])
        return self.writer.node("Squeeze", image, [1])

    def per_channel(self, constant: Array) -> Array:
        return constant.reshape(-1, 1, 1)

    def stored_width(self, width: int) -> int:
        return width if width < 8 else -(-width // 8) * 8

    def input_width(self, width: int) -> int:
        return width if width < 16 else -(-width // 4) * 4  # a kernel of its own reads the narrow

    def every(self, stride: int, value: Value) -> Value:
        # Unlike Slice, pooling works on the blocked form, which saves two conversions.
        pooled = self.writer.node("MaxPool", value.name, kernel_shape=[1, 1], strides=[1, stride])
        return value._replace(name=pooled)

    def as_convolution(self, weight: Array, taps: Taps) -> tuple[Array, dict[str, Any]]:
        return weight[:, :, None, :], {
            "dilations": [1, taps.dilation],
            "strides": [1, taps.stride],
            "pads": [0, taps.pads[0], 0, taps.pads[1]],
        }


def as_matrix(weight: Floats) -> Floats:
    """Turn [out, in, kernel] into [kernel * in, out], to multiply taps that stand side by side."""
    return np.ascontiguousarray(weight.transpose(2, 1, 0).reshape(-1, len(weight)))
