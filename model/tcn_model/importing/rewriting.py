"""Changes to a source's signals: scaling in front, and less work for the same answer."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tcn_model.graph.program import Convolution, Elementwise, Input, Signal, in_order
from tcn_model.spec import ChannelStatistics


def rewrite(output: Signal, change: Callable[[Signal, Signal], Signal]) -> Signal:
    """Replace each signal with `change(original, copy)`, where the copy reads the replacements."""
    new: dict[Signal, Signal] = {}
    for signal in in_order([output]):
        copy = replace(signal, sources=tuple(new[source] for source in signal.sources))
        if isinstance(copy, Elementwise):
            operands = (new[one] if isinstance(one, Signal) else one for one in copy.operands)
            copy = replace(copy, operands=tuple(operands))
        new[signal] = change(signal, copy)
    return new[output]


def with_scaling(output: Signal, statistics: ChannelStatistics) -> Signal:
    def scale(_: Signal, signal: Signal) -> Signal:
        if not isinstance(signal, Input):
            return signal
        centred = Elementwise.of("Sub", signal, np.array(statistics.mean, np.float32))
        return Elementwise.of("Div", centred, np.array(statistics.spread, np.float32))

    return rewrite(output, scale)


def simplified(output: Signal) -> Signal:
    """Fold biases and batch norms into their convolutions.

    A stream's step is nearly all overhead, so each node that is left would cost it time.
    """
    users = Counter(source for signal in in_order([output]) for source in signal.sources)

    def simplify(original: Signal, signal: Signal) -> Signal:
        if not isinstance(signal, Elementwise) or len(signal.sources) > 1:
            return signal
        [source] = signal.sources
        if isinstance(source, Convolution) and users[original.sources[0]] == 1:
            return _folded(source, signal)
        return signal

    return rewrite(output, simplify)


def _folded(layer: Convolution, after: Elementwise) -> Signal:
    match after.operator, *after.operands:
        case ("Add", _, np.ndarray() as shift) | ("Add", np.ndarray() as shift, _):
            return replace(layer, bias=layer.bias + shift)
        case "Sub", _, np.ndarray() as shift:
            return replace(layer, bias=layer.bias - shift)
        case ("Mul", _, np.ndarray() as gain) | ("Mul", np.ndarray() as gain, _):
            weight = layer.weight * gain.reshape(-1, 1, 1)
            return replace(layer, weight=weight, bias=layer.bias * gain)
    return after
