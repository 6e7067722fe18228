"""Operators that rearrange a tensor's axes, and leave its signal alone."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from math import prod

from tcn_model.arrays import Array
from tcn_model.graph.tensors import Axis, Refusal, Tensor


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
    """Unit axes may come and go, and batch and time may merge into rows or part again."""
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
