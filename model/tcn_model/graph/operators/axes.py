"""Reads the operators that rearrange, cut, join or reduce a tensor's axes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod
from typing import Literal

import numpy as np

from tcn_model.arrays import Array
from tcn_model.graph.operators.per_step import elementwise, mix
from tcn_model.graph.program import Concatenation, Selection, Summary
from tcn_model.graph.tensors import Axis, Refusal, Stack, Tensor, WrongAxis, require_same_steps
from tcn_model.spec import Reduction


def transpose(x: Tensor, *, perm: Sequence[int] | None = None) -> Tensor:
    return replace(x, axes=tuple(x.axes[axis] for axis in perm) if perm else x.axes[::-1])


def unsqueeze(x: Tensor, axes: Sequence[int]) -> Tensor:
    rank, old = len(x.axes) + len(axes), iter(x.axes)
    added = {axis % rank for axis in axes}
    return replace(x, axes=tuple("unit" if at in added else next(old) for at in range(rank)))


def squeeze(x: Tensor, axes: Iterable[int] | None = None) -> Tensor:
    units = {at for at, axis in enumerate(x.axes) if axis == "unit"}
    dropped = units if axes is None else {axis % len(x.axes) for axis in axes}
    if wrong := dropped - units:
        raise Refusal(f"it drops the {x.axes[wrong.pop()]} axis")
    return replace(x, axes=tuple(axis for at, axis in enumerate(x.axes) if at not in dropped))


def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return _regrouped(x, [prod(x.shape[:axis]), prod(x.shape[axis:])])


def reshape(x: Tensor, shape: Array, **_: object) -> Tensor:
    sizes = [size or x.shape[at] for at, size in enumerate(shape.tolist())]  # 0 keeps a size
    rest = prod(x.shape) // abs(prod(sizes))
    return _regrouped(x, [rest if size == -1 else size for size in sizes])


def _regrouped(x: Tensor, sizes: list[int]) -> Tensor:
    """Reshape a tensor. Unit axes may come and go, and batch and time may merge or part again."""
    waiting = [axis for axis in x.without_rows().axes if axis != "unit"]
    axes: list[Axis] = []
    for size in sizes:
        if size == 1:
            axes.append("unit")
        elif waiting and size == x.size(waiting[0]):
            axes.append(waiting.pop(0))
        elif waiting[:2] == ["batch", "time"] and size == x.size("row"):
            axes.append("row")
            del waiting[:2]
    if waiting or len(axes) < len(sizes):
        raise Refusal(
            f"it merges or divides the {' and '.join(waiting)} axes, as a norm over time or a "
            "layer on all steps at once does"
        )
    return replace(x, axes=tuple(axes))


def slice_(
    x: Tensor, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Tensor:
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = index if axes is None else int(axes[index])
        step = 1 if steps is None else int(steps[index])
        x = _take(x, axis, range(x.shape[axis])[start:end:step])
    return x


def gather(x: Tensor, indices: Array, *, axis: int = 0) -> Tensor:
    if indices.ndim > 1:
        raise Refusal("expected one index, or a list of them")
    places = range(x.shape[axis])
    taken = _take(x, axis, [places[index] for index in indices.ravel()])
    return taken if indices.ndim else squeeze(taken, [axis])


def split(
    x: Tensor, sizes: Array | None = None, *, axis: int = 0, num_outputs: int = 1
) -> list[Tensor]:
    x.require_channels(axis, "splits")
    width = x.signal.width
    if sizes is None:
        sizes = np.full(num_outputs, -(-width // num_outputs))
    parts = np.split(np.arange(width), np.cumsum(sizes)[:-1])
    return [_take(x, axis, part.tolist()) for part in parts]


def _take(x: Tensor, axis: int, places: Sequence[int]) -> Tensor:
    if not places:
        raise Refusal(f"it leaves nothing of the {x.axes[axis]} axis")
    if places == range(x.shape[axis]) or (x.axes[axis] == "unit" and len(places) == 1):
        return x
    if x.holds_channels(axis):
        return x.holding(Selection(len(places), (x.signal,), np.array(places, np.int64)), axis)
    if x.axes[axis] == "time":
        first, last, end = places[0], places[-1], x.lead + x.length
        if first == last == end - 1 and len(places) == 1:
            return summarise(replace(x, lead=0, overhang=0), axis, "last")
        if places == range(first, last + 1) and first <= x.lead and last >= end - 1:
            return replace(x, lead=x.lead - first, overhang=last + 1 - end)
    raise WrongAxis(f"it cuts real steps along the {x.axes[axis]} axis")


def concat(*parts: Tensor | Array, axis: int) -> Tensor | Stack:
    tensors = [part for part in parts if isinstance(part, Tensor)]
    if len(tensors) < len(parts):
        raise Refusal("it joins a constant to the sequence")
    require_same_steps(tensors)
    first = tensors[0]
    if len({tensor.with_axis(axis, "unit", first.signal) for tensor in tensors}) > 1:
        raise Refusal("its inputs differ in their axes")
    if first.axes[axis] == "unit" and not first.holds_channels(axis):
        return Stack(tuple(tensors), axis % len(first.axes))
    for tensor in tensors:
        tensor.require_channels(axis, "joins")
    sources = tuple(tensor.signal for tensor in tensors)
    return first.holding(Concatenation(sum(source.width for source in sources), sources), axis)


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
