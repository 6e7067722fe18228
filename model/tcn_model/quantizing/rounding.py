"""Rewrites a trunk's layers as arithmetic on whole numbers.

No sum on the way to a rounding may itself be rounded. Otherwise two plans, which add in different
orders, would now and then round one value differently, and every later layer would spread that.
So all numbers are kept on grids that are coarse enough for float32 to add them exactly.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Array
from tcn_model.graph.program import (
    Bytes,
    Convolution,
    Elementwise,
    LayerNorm,
    Program,
    Signal,
    Softmax,
    in_order,
)
from tcn_model.quantizing.calibration import Levels

# Without VNNI, x86 adds each pair of products in 16 bits, which hold 2 * 255 * 64 and no more.
LARGEST_WEIGHT = 64
_EXACT = 2.0**23  # half of what float32 counts to, which leaves room for rounding the terms
_INPUT_HEADROOM = 2  # the inputs have bits to spare, for values beyond any that calibration saw
_TINY = 1e-20  # stands in for the size of what is always zero
_EXACT_OPERATORS = frozenset(
    {"Abs", "Add", "Cast", "Clip", "Div", "IsInf", "IsNaN", "Log", "Max", "Min", "Mul", "Neg"}
    | {"Relu", "Sub", "Where"}
)


class Whole(NamedTuple):
    """Stands for a signal with whole numbers, each unit of which is worth `step`."""

    signal: Signal
    step: float


def inputs_of(program: Program) -> set[Signal]:
    """Find the signals before any convolution, such as scaled channels, which no plan changes."""
    found: set[Signal] = set()
    for signal in program.signals:
        if isinstance(signal, Elementwise):
            exact = signal.operator in _EXACT_OPERATORS
        else:
            exact = not isinstance(signal, Convolution | LayerNorm | Softmax)
        if exact and found.issuperset(signal.sources):
            found.add(signal)
    return found


def roundable(program: Program) -> list[Signal]:
    """Find the signals, from the inputs on, behind each output that can become int8.

    That takes layers on layers, with only ReLUs and sums between them.
    """
    inputs = inputs_of(program)
    found: dict[Signal, None] = {}
    for output, _ in program.outputs:
        inner = [signal for signal in in_order([output]) if signal not in inputs]
        layers = [signal for signal in inner if isinstance(signal, Convolution)]
        stacked = any(layer.sources[0] not in inputs for layer in layers)
        if stacked and all(signal in layers or _is_relu_or_sum(signal) for signal in inner):
            found |= dict.fromkeys(one for signal in inner for one in (*signal.sources, signal))
    return list(found)


def _is_relu_or_sum(signal: Signal) -> bool:
    return (
        isinstance(signal, Elementwise)
        and signal.operator in ("Relu", "Add", "Sum")
        and [source.width for source in signal.sources] == [signal.width] * len(signal.operands)
    )


class Rounder:
    """Rewrites a trunk on whole numbers, with grids that fit the measured levels."""

    def __init__(self, program: Program, levels: Mapping[Signal, Levels]) -> None:
        self._program, self._levels = program, levels
        self._inputs = inputs_of(program)
        self._bytes = cache(self._make_bytes)
        self._fine = cache(self._make_fine)

    def program(self) -> Program:
        outputs = tuple((self._output(signal), kind) for signal, kind in self._program.outputs)
        return Program(in_order(signal for signal, _ in outputs), outputs)

    def _output(self, signal: Signal) -> Signal:
        if signal in self._inputs or signal not in self._levels:
            return signal
        return _scaled(*self._bytes(signal))

    def _make_bytes(self, signal: Signal) -> Whole:
        step, zero_point = _byte_grid(self._levels[signal])
        # A ReLU's bytes start at zero, so rounding its source to them does its work.
        while signal not in self._inputs and _is_relu(signal):
            signal = signal.sources[0]
        gain = None
        if signal in self._inputs:
            exact: Signal = _scaled(signal, 1 / step)
        elif not isinstance(signal, Convolution):
            # A sum that was always zero must still not overflow an integer.
            step = max(step, *(self._bytes(term).step / 255 for term in signal.sources))
            exact = self._sum(signal, step)
        elif signal.sources[0] in self._inputs:
            exact = self._first_layer(signal, step)
        else:
            exact, unit = self._int8_layer(signal)
            gain = (unit / step).astype(np.float32)
        return Whole(Bytes(signal.width, (exact,), zero_point, gain), step)

    def _sum(self, signal: Signal, step: float) -> Signal:
        terms = [self._bytes(source) for source in signal.sources]
        gains = np.array([term.step / step for term in terms])
        grid = _power_of_two(2 * 255 * (1 + gains.sum()) / _EXACT)
        gains = np.maximum(np.round(gains / grid), 1) * grid
        scaled = [_scaled(term.signal, gain) for term, gain in zip(terms, gains, strict=True)]
        return Elementwise.of("Add" if len(scaled) == 2 else "Sum", *scaled)

    def _int8_layer(self, layer: Convolution) -> tuple[Convolution, Array]:
        """Round a layer to int8, and return it with what one unit of each of its sums is worth."""
        source = self._bytes(layer.sources[0])
        weight = layer.weight.astype(np.float64) * source.step
        unit = np.maximum(
            np.abs(weight).max(axis=(1, 2)) / LARGEST_WEIGHT,
            _largest_sums(weight, layer.bias, 255) / _EXACT,
        )
        whole, bias = self._on_grid(layer, source, unit)
        return Convolution.of(source.signal, whole, bias, layer.dilation), unit

    def _first_layer(self, layer: Convolution, step: float) -> Convolution:
        """Round the first layer within float32, which costs little and keeps more than a byte."""
        # The input gets the bits that weights as fine as the other layers' leave over.
        limit = max(255, _EXACT // (LARGEST_WEIGHT * layer.weight[0].size))
        source = self._fine(layer.sources[0], limit)
        largest = _largest_sums(layer.weight * source.step, layer.bias, limit)
        grid = _power_of_two(largest / _EXACT / step)
        whole, bias = self._on_grid(layer, source, grid * step)
        return Convolution.of(
            source.signal, whole * grid[:, None, None], bias * grid, layer.dilation
        )

    def _make_fine(self, signal: Signal, limit: float) -> Whole:
        levels = self._levels[signal]
        step = _INPUT_HEADROOM * float(max(-levels.low.min(), levels.high.max(), _TINY)) / limit
        rounded = Elementwise.of("Round", _scaled(signal, 1 / step))
        return Whole(Elementwise.of("Clip", rounded, _scalar(-limit), _scalar(limit)), step)

    def _on_grid(self, layer: Convolution, source: Whole, unit: Array) -> tuple[Array, Array]:
        """Round weights and biases to whole units. The biases take up the weights' mean error."""
        worth = unit[:, None, None] / source.step
        whole = np.round(layer.weight / worth)
        lost = (layer.weight - whole * worth).sum(axis=2) @ self._levels[layer.sources[0]].mean
        return whole, np.round((layer.bias + lost) / unit)


def _is_relu(signal: Signal) -> bool:
    return isinstance(signal, Elementwise) and signal.operator == "Relu"


def _byte_grid(levels: Levels) -> tuple[float, int]:
    """Choose a step and a zero point with which bytes span the signal."""
    low, high = min(float(levels.low.min()), 0), max(float(levels.high.max()), _TINY)
    step = (high - low) / 255
    # Even, since a tie rounds to even, and some kernels add the zero point first.
    return step, min(2 * round(-low / step / 2), 254)


def _largest_sums(weight: Array, bias: Array, largest_input: float) -> Array:
    sums: Array = largest_input * np.abs(weight).sum(axis=(1, 2)) + np.abs(bias)
    return np.maximum(sums, _TINY)


def _power_of_two(least: Array) -> Array:
    return np.exp2(np.ceil(np.log2(least)))


def _scaled(signal: Signal, factor: float) -> Signal:
    return Elementwise.of("Mul", signal, _scalar(factor))


def _scalar(value: float) -> Array:
    return np.array(value, np.float32)
