"""Rewrites a program's signals, one by one."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from tcn_model.graph.program import (
    Convolution,
    Elementwise,
    Program,
    Signal,
    in_order,
    with_sources,
)


def rewrite(outputs: Sequence[Signal], change: Callable[[Signal, Signal], Signal]) -> list[Signal]:
    """Replace each signal with `change(original, copy)`, where the copy reads the replacements."""
    new: dict[Signal, Signal] = {}
    for signal in in_order(outputs):
        new[signal] = change(signal, with_sources(signal, new))
    return [new[output] for output in outputs]


def simplified(program: Program) -> Program:
    """Merge biases and batch norms into their convolutions.

    A stream's step is nearly all overhead, so each node that is left would cost it time.
    """
    users = Counter(source for signal in program.signals for source in signal.sources)

    def simplify(original: Signal, signal: Signal) -> Signal:
        if not isinstance(signal, Elementwise) or len(signal.sources) > 1:
            return signal
        [source] = signal.sources
        if isinstance(source, Convolution) and users[original.sources[0]] == 1:
            return _merged(source, signal)
        return signal

    outputs, reductions = zip(*program.outputs, strict=True)
    users.update(outputs)
    simple = rewrite(outputs, simplify)
    return Program(in_order(simple), tuple(zip(simple, reductions, strict=True)))


def _merged(layer: Convolution, after: Elementwise) -> Signal:
    match after.operator, *after.operands:
        case ("Add", _, np.ndarray() as shift) | ("Add", np.ndarray() as shift, _):
            return replace(layer, bias=layer.bias + shift)
        case "Sub", _, np.ndarray() as shift:
            return replace(layer, bias=layer.bias - shift)
        case ("Mul", _, np.ndarray() as gain) | ("Mul", np.ndarray() as gain, _):
            weight = layer.weight * gain.reshape(-1, 1, 1)
            return replace(layer, weight=weight, bias=layer.bias * gain)
    return after
