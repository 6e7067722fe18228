"""Operators that take a tensor apart, or put several together."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tcn_model.arrays import Array
from tcn_model.graph.operators.axes import squeeze
from tcn_model.graph.operators.reductions import summarise
from tcn_model.graph.program import Concatenation, Selection
from tcn_model.graph.tensors import Refusal, Stack, Tensor, WrongAxis, require_same_steps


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
