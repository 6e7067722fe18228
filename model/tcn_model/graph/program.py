"""Describes a trunk as a causal program: signals, each computed from earlier ones.

A signal has `width` values at every step. Only a convolution looks at other steps, and only at
earlier ones, which count as zero before the sequence starts. Signals have no axis order; each
plan chooses its own. Plans take only programs without strides, whose steps may be frames.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import gcd

import numpy as np
from onnx import AttributeProto

from tcn_model.arrays import Array, Floats, Indices
from tcn_model.framing import Framing
from tcn_model.spec import Reduction


@dataclass(frozen=True, eq=False)
class Signal:
    width: int
    sources: tuple[Signal, ...]


@dataclass(frozen=True, eq=False)
class Input(Signal):
    tokens: bool


@dataclass(frozen=True, eq=False)
class Embedding(Signal):
    table: Floats  # [tokens, width]


@dataclass(frozen=True, eq=False)
class Convolution(Signal):
    weight: Floats  # [width, source width, kernel], oldest tap first
    bias: Floats  # [width]
    dilation: int
    stride: int = 1
    phase: int = 0  # the newest of its source's samples that its first one reads

    @classmethod
    def of(
        cls, source: Signal, weight: Array, bias: Array | None, dilation: int = 1
    ) -> Convolution:
        bias = np.zeros(len(weight)) if bias is None else bias
        weight, bias = weight.astype(np.float32, copy=False), bias.astype(np.float32, copy=False)
        return cls(len(weight), (source,), weight, bias, dilation)

    @property
    def kernel(self) -> int:
        return int(self.weight.shape[2])

    @property
    def reach(self) -> int:
        """How many steps back the oldest tap reads."""
        return (self.kernel - 1) * self.dilation

    def framing_after(self, source: Framing) -> Framing:
        return Framing(source.stride * self.stride, source.phase + source.stride * self.phase)


@dataclass(frozen=True, eq=False)
class Elementwise(Signal):
    operator: str
    attributes: tuple[AttributeProto, ...]
    operands: tuple[Signal | Array | None, ...]  # a constant is a scalar or has shape [width]

    @classmethod
    def of(
        cls,
        operator: str,
        *operands: Signal | Array | None,
        attributes: tuple[AttributeProto, ...] = (),
    ) -> Elementwise:
        sources = tuple(operand for operand in operands if isinstance(operand, Signal))
        return cls(max(source.width for source in sources), sources, operator, attributes, operands)


@dataclass(frozen=True, eq=False)
class Concatenation(Signal):
    """Holds its sources' channels, side by side."""


@dataclass(frozen=True, eq=False)
class Selection(Signal):
    channels: Indices


@dataclass(frozen=True, eq=False)
class LayerNorm(Signal):
    scale: Floats
    bias: Floats
    epsilon: float


@dataclass(frozen=True, eq=False)
class Softmax(Signal):
    operator: str  # Softmax or LogSoftmax, across the channels


@dataclass(frozen=True, eq=False)
class Bytes(Signal):
    """Rounds its source to the whole numbers from `-zero_point` to `255 - zero_point`.

    With a `gain`, its source is a convolution of other bytes by int8 weights, scaled by that.
    """

    zero_point: int
    gain: Floats | None = None  # [width]


@dataclass(frozen=True, eq=False)
class Summary(Signal):
    """Reduces its source over time. No program holds one: it is where a trunk ends."""

    reduction: Reduction


def with_sources(signal: Signal, new: Mapping[Signal, Signal]) -> Signal:
    """Copy a signal, to be computed from what takes its sources' places."""
    copy = replace(signal, sources=tuple(new[source] for source in signal.sources))
    if not isinstance(copy, Elementwise):
        return copy
    operands = (new[one] if isinstance(one, Signal) else one for one in copy.operands)
    return replace(copy, operands=tuple(operands))


def in_order(wanted: Iterable[Signal]) -> tuple[Signal, ...]:
    """List these signals and all that they are computed from, sources before their users."""
    ordered: dict[Signal, None] = {}
    waiting = list(wanted)[::-1]
    while waiting:
        if missing := [source for source in waiting[-1].sources if source not in ordered]:
            waiting += reversed(missing)
        else:
            ordered[waiting.pop()] = None
    return tuple(ordered)


@dataclass(frozen=True)
class Program:
    signals: tuple[Signal, ...]  # the input first; sources before the signals that use them
    outputs: tuple[tuple[Signal, Reduction], ...]

    @property
    def input(self) -> Input:
        first = self.signals[0]
        assert isinstance(first, Input)
        return first

    @cached_property
    def convolutions(self) -> list[Convolution]:
        return [signal for signal in self.signals if isinstance(signal, Convolution)]

    @cached_property
    def is_quantized(self) -> bool:
        return any(isinstance(signal, Bytes) for signal in self.signals)

    @cached_property
    def widest(self) -> int:
        return max(signal.width for signal in self.signals)

    @cached_property
    def multiply_adds(self) -> int:
        """The trunk's cost for one step."""
        return sum(layer.weight.size for layer in self.convolutions)

    def is_idle(self, signal: Elementwise) -> bool:
        """Whether it is a ReLU that changes nothing, as at the end of most residual blocks."""
        return signal.operator == "Relu" and signal.sources[0] in self._never_negative

    @cached_property
    def _never_negative(self) -> set[Signal]:
        found: set[Signal] = set()
        for signal in self.signals:
            match signal:
                case Elementwise(operator="Relu"):
                    found.add(signal)
                case Elementwise(operator="Add", sources=(a, b)) if {a, b} <= found:
                    found.add(signal)
        return found

    @cached_property
    def receptive_field(self) -> int:
        """How many steps, the newest among them, an output can depend on."""
        field: dict[Signal, int] = {}
        for signal in self.signals:
            reach = signal.reach if isinstance(signal, Convolution) else 0
            field[signal] = reach + max((field[source] for source in signal.sources), default=1)
        return max(field[signal] for signal, _ in self.outputs)

    @cached_property
    def last_step_strides(self) -> dict[Signal, int]:
        """For each signal, N such that the last step's outputs need only every Nth step of it.

        Steps count back from the end, and 0 stands for "the last step alone".
        """
        strides = dict.fromkeys(self.signals, 0)
        for signal in reversed(self.signals):
            taps_apart = signal.dilation if isinstance(signal, Convolution) and signal.reach else 0
            for source in signal.sources:
                strides[source] = gcd(strides[source], strides[signal], taps_apart)
        return strides
