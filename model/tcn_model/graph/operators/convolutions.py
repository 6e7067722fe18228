"""Convolutions and their padding: the only operators that may look at other steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tcn_model.arrays import Array
from tcn_model.graph.program import Convolution
from tcn_model.graph.tensors import Refusal, Tensor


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
    """TensorFlow convolves images of height 1, so the time axis may have unit axes beside it."""
    x.require_channels(1, "mixes values")
    if any(stride != 1 for stride in strides):
        raise Refusal(f"expected a convolution with stride 1, got {max(strides)}")
    weight = _ungrouped(weight, group)
    if weight.shape[1] != x.signal.width:
        raise Refusal(f"its weights take {weight.shape[1]} channels, and got {x.signal.width}")

    dilation, before, after = 1, 0, 0
    moving = x.axes[2:]
    for at, axis in enumerate(moving):
        padding = list(pads[at :: len(moving)]) or [0, 0]
        if axis == "time":
            dilation, (before, after) = dilations[at] if dilations else 1, padding
        elif weight.shape[2 + at] > 1 or any(padding):
            raise Refusal(f"expected a convolution along time, got one along the {axis} axis")
    layer = Convolution.of(x.signal, weight.reshape(*weight.shape[:2], -1), bias, dilation)
    if auto_pad.startswith(b"SAME"):
        before = (layer.reach + (auto_pad == b"SAME_LOWER")) // 2
        after = layer.reach - before
    if x.lead + before != layer.reach:
        raise Refusal(
            f"a causal convolution pads {layer.reach} steps on the left, "
            f"and this one pads {x.lead + before}"
        )
    return replace(x.holding(layer, 1), lead=0, overhang=x.overhang + after)


def _ungrouped(weight: Array, groups: int) -> Array:
    """The same layer with every channel connected, by zeros where the groups differ."""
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
