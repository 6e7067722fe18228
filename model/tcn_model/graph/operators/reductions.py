"""Operators that reduce an axis: time for a readout, channels for a norm, or a stack of skips."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tcn_model.graph.operators.axes import squeeze
from tcn_model.graph.operators.per_step import elementwise, mix
from tcn_model.graph.program import Summary
from tcn_model.graph.tensors import Refusal, Stack, Tensor, WrongAxis
from tcn_model.spec import Reduction


def reduce(
    kind: Literal["mean", "max", "sum"],
    x: Tensor | Stack,
    axes: Sequence[int] | None = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    stacked = x.axis if isinstance(x, Stack) else None
    x = elementwise("Sum", *x.parts) if isinstance(x, Stack) else x
    rank = len(x.axes)
    reduced = [] if axes is None else [int(axis) % rank for axis in axes]
    if not reduced and not noop_with_empty_axes:
        reduced = list(range(rank))
    if stacked not in (None, *reduced):
        raise Refusal("its input is several tensors stacked, and it doesn't sum them")

    for axis in reduced:
        name, width = x.axes[axis], x.signal.width
        if name == "time" and kind != "sum":
            x = summarise(x, axis, kind)
        elif name == "channel" and kind != "max":
            x = mix(x, axis, np.full((1, width), 1 / width if kind == "mean" else 1))
        elif name != "unit":
            raise WrongAxis(f"it takes the {kind} along the {name} axis")
    return x if keepdims else squeeze(x, reduced)


def pool(
    kind: Literal["mean", "max"],
    x: Tensor,
    *,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] = (),
    **_: object,
) -> Tensor:
    if any(pads) or (kernel_shape and tuple(kernel_shape) != x.shape[2:]):
        raise Refusal("it pools over part of the sequence, and only a readout of all of it may")
    return reduce(kind, x, range(2, len(x.axes)))


def summarise(x: Tensor, axis: int, reduction: Reduction) -> Tensor:
    if x.lead or x.overhang:
        raise Refusal("it reads padded steps as well as real ones")
    return x.with_axis(axis, "unit", Summary(x.signal.width, (x.signal,), reduction))
