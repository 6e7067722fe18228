"""Reads convolutions and their padding, which alone may look at other steps, in float32 or int8.

An int8 trunk must have the form that `tcn quantize` writes. Its bytes stand for whole numbers, at
a scale of 1, so any plan can compute them exactly.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tcn_model.arrays import Array
from tcn_model.framing import Framing
from tcn_model.graph.operators.per_step import elementwise
from tcn_model.graph.program import Bytes, Convolution
from tcn_model.graph.tensors import Refusal, Tensor

_FOREIGN = "it was quantized by another tool; import the float32 model, and run `tcn quantize`"


def conv(
    x: Tensor,
    weight: Array,
    bias: Array | None = None,
    *,
    pads: Sequence[int] = (),
    dilations: Sequence[int] = (),
    strides: Sequence[int] = (),
    group: int = 1,
    auto_pad: bytes = b"NOTSET",
    **_: object,
) -> Tensor:
    """Read a causal convolution. Time may have unit axes beside it, as in TensorFlow's exports."""
    x.require_channels(1, "mixes values")
    weight = _ungrouped(weight, group)
    if weight.shape[1] != x.signal.width:
        raise Refusal(f"its weights take {weight.shape[1]} channels, and got {x.signal.width}")

    dilation, stride, before, after = 1, 1, 0, 0
    moving = x.axes[2:]
    for at, axis in enumerate(moving):
        padding = list(pads[at :: len(moving)]) or [0, 0]
        if axis == "time":
            dilation, stride = (given[at] if given else 1 for given in (dilations, strides))
            before, after = padding
        elif weight.shape[2 + at] > 1 or any(padding):
            raise Refusal(f"expected a convolution along time, got one along the {axis} axis")
    layer = Convolution.of(x.signal, weight.reshape(*weight.shape[:2], -1), bias, dilation)
    if auto_pad.startswith(b"SAME"):
        before = (layer.reach + (auto_pad == b"SAME_LOWER")) // 2
        after = layer.reach - before
    # With a stride, less padding only means that the first frame ends on a later step.
    layer = replace(layer, stride=stride, phase=layer.reach - x.lead - before)
    if not 0 <= layer.phase < stride:
        least = f"{max(0, layer.reach - stride + 1)} to " if stride > 1 else ""
        raise Refusal(
            f"a causal convolution pads {least}{layer.reach} steps on the left, "
            f"and this one pads {x.lead + before}"
        )
    own = Framing(stride, layer.phase)
    length, padded = own.count(x.length), own.count(x.length + x.overhang + after)
    x = replace(x.holding(layer, 1), framing=layer.framing_after(x.framing))
    return replace(x, lead=0, length=length, overhang=padded - length)


def _ungrouped(weight: Array, groups: int) -> Array:
    """Connect every channel of a grouped layer, by zeros where the groups differ."""
    if groups == 1:
        return weight
    by_group = weight.reshape(groups, -1, *weight.shape[1:])
    dense = np.einsum("goi...,gh->gohi...", by_group, np.eye(groups, dtype=weight.dtype))
    return np.reshape(dense, (len(weight), -1, *weight.shape[2:]))


def pad(
    x: Tensor,
    pads: Array,
    value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: bytes = b"constant",
) -> Tensor:
    padded = x.axes if axes is None else [x.axes[axis] for axis in axes]
    for axis, (before, after) in zip(padded, pads.reshape(2, -1).T.tolist(), strict=True):
        if not before and not after:
            continue
        if axis != "time" or mode != b"constant" or (value is not None and value.any()):
            raise Refusal("expected padding with zeros, along time alone")
        x = replace(x, lead=x.lead + before, overhang=x.overhang + after)
    if min(x.lead, x.overhang) < 0:
        raise Refusal("it cuts real steps along the time axis")
    return x


def quantize(x: Tensor, scale: Array, zero_point: Array | None = None, **_: object) -> Tensor:
    return replace(x, signal=Bytes(x.signal.width, (x.aligned(),), _whole(scale, zero_point)))


def dequantize(x: Tensor, scale: Array, zero_point: Array | None = None, **_: object) -> Tensor:
    _require_bytes(x, zero_point)
    if scale.size > 1:
        raise Refusal(_FOREIGN)
    return elementwise("Mul", x, scale)


def integer_conv(
    x: Tensor,
    x_scale: Array,
    x_zero_point: Array,
    weight: Array,
    gain: Array,
    weight_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    **settings: Any,
) -> Tensor:
    _require_bytes(x, x_zero_point)
    if x_scale != 1 or weight_zero_point.any() or gain.shape != (len(weight),):
        raise Refusal(_FOREIGN)
    sums = conv(x, weight, bias, **settings)
    rounded = Bytes(len(weight), (sums.signal,), _whole(y_scale, y_zero_point), gain)
    return replace(sums, signal=rounded)


def _whole(scale: Array, zero_point: Array | None) -> int:
    if np.any(scale != 1) or zero_point is None or zero_point.dtype != np.uint8 or zero_point.ndim:
        raise Refusal(_FOREIGN)
    return int(zero_point)


def _require_bytes(x: Tensor, zero_point: Array | None) -> None:
    if not isinstance(x.signal, Bytes) or np.any(zero_point != x.signal.zero_point):
        raise Refusal(_FOREIGN)
