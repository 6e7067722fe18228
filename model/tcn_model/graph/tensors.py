"""Describes an ONNX tensor to the interpreter: which signal it holds, and along which axes."""

from dataclasses import dataclass, replace
from typing import Literal

from tcn_model.framing import Framing
from tcn_model.graph.program import Signal

# A "row" axis is batch and time merged. Any axis of size 1 is a "unit" axis, whatever it stood
# for, so a signal of width 1 has no channel axis, and may gain channels along any unit axis.
Axis = Literal["batch", "time", "channel", "row", "unit"]

# Sizes for the axes that a graph leaves free: primes that no layer has, whose product fits int32.
ANY_BATCH = 1009
ANY_LENGTH = 1_000_003


class Refusal(Exception):
    """Says why the node being read can't be part of a causal program."""


class WrongAxis(Refusal):
    """Refuses a node that would be fine on the channel axis, and works along another."""


@dataclass(frozen=True)
class Tensor:
    signal: Signal
    axes: tuple[Axis, ...]
    batch: int = ANY_BATCH
    length: int = ANY_LENGTH
    lead: int = 0  # zero steps in front, padded for a convolution that is still to come
    overhang: int = 0  # steps past the end, left by a padded convolution for a Slice to trim
    framing: Framing = Framing()  # noqa: RUF009 (where its steps lie among the input's)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(self.size, self.axes))

    @property
    def has_steps(self) -> bool:
        """Say whether it still has a time axis, and has not been reduced over it."""
        return "time" in self.axes or "row" in self.axes

    def size(self, axis: Axis) -> int:
        steps = self.lead + self.length + self.overhang
        sizes = {"batch": self.batch, "time": steps, "row": self.batch * steps, "unit": 1}
        return sizes.get(axis, self.signal.width)

    def without_rows(self) -> Tensor:
        """Give the same values, with batch and time as axes of their own."""
        parted: dict[Axis, tuple[Axis, ...]] = {"row": ("batch", "time")}
        return replace(
            self, axes=tuple(at for axis in self.axes for at in parted.get(axis, [axis]))
        )

    def aligned(self) -> Signal:
        """Give the signal for a per-step operation, which must not meet padded zeros."""
        if self.lead:
            raise Refusal("its input is padded along time, and so is not aligned with the sequence")
        return self.signal

    def holds_channels(self, axis: int) -> bool:
        return self.axes[axis] == channel_axis(self.signal.width)

    def require_channels(self, axis: int, action: str) -> None:
        if not self.holds_channels(axis):
            raise WrongAxis(f"it {action} along the {self.axes[axis]} axis")

    def holding(self, signal: Signal, axis: int) -> Tensor:
        """Give a tensor like this that holds another signal, with its channels along `axis`."""
        return self.with_axis(axis, channel_axis(signal.width), signal)

    def with_axis(self, axis: int, name: Axis, signal: Signal) -> Tensor:
        axes = list(self.axes)
        axes[axis] = name
        return replace(self, signal=signal, axes=tuple(axes))


@dataclass(frozen=True)
class Stack:
    """Tensors joined along a new axis, as skip connections are before they are summed."""

    parts: tuple[Tensor, ...]
    axis: int


def channel_axis(width: int) -> Axis:
    return "channel" if width > 1 else "unit"


def require_same_steps(tensors: list[Tensor]) -> None:
    if len({tensor.has_steps for tensor in tensors}) > 1:
        raise Refusal(
            "it brings a summary of the whole sequence back to each step, as a norm over time "
            "does, and so sees the future"
        )
    timings = {(tensor.overhang, tensor.framing) for tensor in tensors}
    if len(timings) > 1 or any(tensor.lead for tensor in tensors):
        raise Refusal("its inputs are not aligned in time")
