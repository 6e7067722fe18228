"""The network of Bai, Kolter and Koltun, twice: as signals, and in NumPy to check those against."""

from dataclasses import dataclass

import numpy as np

from tcn_model.arrays import Array, Floats
from tcn_model.graph.program import Convolution, Elementwise, Input, Signal, Summary
from tcn_model.importing.options import ReadoutName


@dataclass(frozen=True)
class Layer:
    weight: Array  # [outputs, inputs, kernel], or [outputs, inputs] in the linear layer
    bias: Array

    def signal(self, source: Signal, dilation: int = 1) -> Signal:
        return Convolution.of(source, np.atleast_3d(self.weight), self.bias, dilation)

    def apply(self, steps: Array, dilation: int = 1) -> Array:
        """Each tap adds its share to a later step; what falls past the end is trimmed."""
        count = len(steps)
        result = np.tile(self.bias, (count, 1))
        for age, tap in enumerate(np.atleast_3d(self.weight).T[::-1]):
            if (delay := age * dilation) < count:
                result[delay:] += steps[: count - delay] @ tap
        return result


@dataclass(frozen=True)
class Block:
    first: Layer
    second: Layer
    shortcut: Layer | None


@dataclass(frozen=True)
class PaperNetwork:
    blocks: tuple[Block, ...]
    linear: Layer

    def signal(self, readout: ReadoutName) -> Signal:
        x: Signal = Input(self.blocks[0].first.weight.shape[1], (), tokens=False)
        for level, block in enumerate(self.blocks):
            y = Elementwise.of("Relu", block.first.signal(x, 2**level))
            y = Elementwise.of("Relu", block.second.signal(y, 2**level))
            shortcut = block.shortcut.signal(x) if block.shortcut else x
            x = Elementwise.of("Relu", Elementwise.of("Add", y, shortcut))
        return self.linear.signal(x if readout == "per-step" else Summary(x.width, (x,), readout))

    def answer(self, readout: ReadoutName, steps: Floats) -> Array:
        x = steps.astype(np.float64)  # [time, channels]
        for level, block in enumerate(self.blocks):
            y = block.first.apply(x, 2**level).clip(min=0)
            y = block.second.apply(y, 2**level).clip(min=0)
            x = (y + (block.shortcut.apply(x) if block.shortcut else x)).clip(min=0)
        features = {"last": x[-1], "mean": x.mean(axis=0), "max": x.max(axis=0), "per-step": x}
        return self.linear.apply(np.atleast_2d(features[readout]))
