"""Writes a trunk whose wide layers take under half the multiplications, by Winograd's method.

Each tile of steps and each filter is evaluated at `SPAN` points. There the convolution is one
matrix product for each point, and the outputs are interpolated from the results.

A rounding error spreads over its whole tile, even to earlier steps. So this is only for models
whose answer is a mean or a maximum over all the steps anyway.

The steps that share a remainder by the dilation form a strand, on which the layer is not dilated.
A sequence's strands are laid end to end and cut into tiles. Each tile reads `SPAN` steps and
gives `SPAN - kernel + 1`. No tile holds steps of two sequences, whose roundings would mix.

A tensor has a row for each output of each tile, as [outputs, tiles] flattened. Its last tile is a
spare one that reads and gives only zeros, so row -1 stands for any step outside a sequence.
"""

from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Array, Indices
from tcn_model.graph.program import Convolution, Elementwise, Program, Signal
from tcn_model.graph.writer import INT64
from tcn_model.plans.batch_plans import EveryStep
from tcn_model.plans.layouts import Rows, Value

SPAN = 10  # with more, rounding errors grow quickly and the time saved does not

_POINTS = np.array([0, 1, -1, 2, -2, 0.5, -0.5, 4, -0.25])  # and infinity
_ZERO_AT_ZERO = {"Add", "Elu", "Gelu", "LeakyRelu", "Relu", "Sum", "Tanh"}
# Costs, as the multiply-adds that take as long.
_VALUE_COST = 43  # of moving and transforming one value of a tile, on its way in or out
_WEIGHT_COST = 22  # of laying out a weight, which a product of stacked matrices does in each run
_LAYER_COST = 2_000_000  # of finding a layer's rows, and of starting its nodes
_MOST_VALUES = 2**19  # in a layer; more leave the cache, and each pass over them then costs more


class Tiles(NamedTuple):
    kernel: int
    dilation: int

    @property
    def outputs(self) -> int:
        return SPAN - self.kernel + 1

    def needed(self, time: int) -> int:
        """Count the tiles that one sequence takes."""
        return -(-min(self.dilation, time) * self._pitch(time) // self.outputs)

    def steps(self, batch: int, time: int) -> Indices:
        """Find the step of the batch that each tap of each tile reads, or -1: [SPAN, tiles]."""
        pitch = self._pitch(time)
        starts = np.arange(self.needed(time)) * self.outputs
        places = starts + np.arange(1 - self.kernel, self.outputs)[:, None]
        strands, along = np.divmod(places, pitch)
        steps = along * self.dilation + strands
        inside = (steps < time) & (strands < self.dilation) & (strands >= starts // pitch)
        steps = steps[:, None] + time * np.arange(batch)[:, None]  # [SPAN, batch, tiles]
        steps = np.where(inside[:, None], steps, -1).reshape(SPAN, -1)
        return np.concatenate([steps, np.full((SPAN, 1), -1)], axis=1)

    def _pitch(self, time: int) -> int:
        """Size a strand's room: whole tiles, or if that is less, enough to keep the next apart."""
        longest = -(-time // self.dilation)
        return min(-(-longest // self.outputs) * self.outputs, longest + self.kernel - 1)


class Route(NamedTuple):
    """The rows to gather from a tensor that is held one way, to have it another way.

    None stands for the steps in order, followed by a row of zeros.
    """

    held: Tiles | None
    wanted: Tiles | None
    taps: bool = False  # all that each tile reads, and not only the steps that it gives


def find_rows(routes: Mapping[Route, str], batch: int, time: int) -> dict[str, Indices]:
    """Find each route's rows: [SPAN or outputs, tiles], or [batch, time] for the steps."""
    in_order = np.arange(batch * time)

    @cache
    def steps_in(tiles: Tiles) -> Indices:
        return tiles.steps(batch, time)

    def given_by(tiles: Tiles | None) -> Indices:
        return steps_in(tiles)[tiles.kernel - 1 :] if tiles else in_order.reshape(batch, time)

    @cache
    def row_of_step(tiles: Tiles | None) -> Indices:
        steps, rows = given_by(tiles).ravel(), np.empty(batch * time + 1, np.int64)
        rows[steps] = np.arange(len(steps))
        rows[-1] = -1
        return rows

    return {
        name: row_of_step(held)[steps_in(wanted) if wanted and taps else given_by(wanted)]
        for (held, wanted, taps), name in routes.items()
    }


def wide_layers(program: Program) -> list[Convolution]:
    """List the layers that are faster by Winograd's method, given enough steps."""
    if program.is_quantized or {kind for _, kind in program.outputs} - {"mean", "max"}:
        return []
    return [
        layer
        for layer in program.convolutions
        if _tile_cost(layer) < 0.9 * layer.weight.size * _tiles(layer).outputs
    ]


def saving(layers: Collection[Convolution], batch: int, time: int) -> int:
    """Estimate the time, in multiply-adds, that these layers save on a batch of this shape."""
    total = 0
    for layer in layers:
        width, inputs, kernel = layer.weight.shape
        if batch * time * width > _MOST_VALUES:
            return 0
        # A direct convolution skips the taps that fall before the start.
        taps = sum(max(0, time - tap * layer.dilation) for tap in range(kernel))
        total += batch * (taps * width * inputs - _tiles(layer).needed(time) * _tile_cost(layer))
        total -= _LAYER_COST + _WEIGHT_COST * SPAN * width * inputs
    return total


class WinogradTrunk(EveryStep):
    """Keeps signals in tiles, as [outputs, tiles * width], from one wide layer to the next."""

    def __init__(self, program: Program, layout: Rows) -> None:
        super().__init__(program, layout)
        self.routes: dict[Route, str] = {}  # the plan's further inputs
        self._wide = set(wide_layers(program))
        self._tiled: dict[Signal, Tiles] = {}

    def read(self, source: Signal, user: Signal | None) -> Value:
        return self.once(self._untiled, source) if source in self._tiled else self.values[source]

    def convolve(self, layer: Convolution) -> Value:
        if layer not in self._wide:
            return super().convolve(layer)
        node, source = self.node, layer.sources[0]
        tiles = self._tiled[layer] = _tiles(layer)
        # Transposed, the matrices that multiply two polynomials correlate a filter with a signal.
        evaluate = np.linalg.inv(_powers(SPAN)).T.astype(np.float32)
        interpolate = _powers(tiles.outputs).T.astype(np.float32)
        filters = np.tensordot(_powers(layer.kernel), layer.weight.T, 1).astype(np.float32)

        points = node("MatMul", evaluate, self._gathered(source, tiles, taps=True))
        products = node("MatMul", node("Reshape", points, [SPAN, -1, source.width]), filters)
        biases = np.stack([layer.bias, np.zeros_like(layer.bias)])
        bias = node("Flatten", node("Gather", biases, self.once(self._spare_flags, tiles)), axis=0)
        return Value(node("Gemm", interpolate, node("Flatten", products), bias), layer.width)

    def _elementwise(self, signal: Elementwise) -> Value:
        tiles = next((self._tiled[one] for one in signal.sources if one in self._tiled), None)
        if tiles is None or not _keeps_zeros(signal):
            return super()._elementwise(signal)
        self._tiled[signal] = tiles
        inputs = [
            self.values[source].name
            if self._tiled.get(source) == tiles
            else self._gathered(source, tiles)
            for source in signal.sources
        ]
        if self.program.is_idle(signal):
            return Value(inputs[0], signal.width)
        return Value(self.node(signal.operator, *inputs, copied=signal.attributes), signal.width)

    def _gathered(self, source: Signal, tiles: Tiles, taps: bool = False) -> str:
        route = self._route(Route(self._tiled.get(source), tiles, taps))
        return self.node("Flatten", self.node("Gather", self.once(self._rows, source), route))

    def _untiled(self, source: Signal) -> Value:
        route = self._route(Route(self._tiled[source], None))
        steps = self.node("Gather", self.once(self._rows, source), route)  # [batch, time, width]
        return Value(self.layout.from_rows(steps), source.width)

    def _rows(self, source: Signal) -> str:
        """Write the signal as [rows, width], of which the last holds zeros."""
        value = self.values[source]
        if source in self._tiled:
            return self.node("Reshape", value.name, [-1, source.width])
        rows = self.node("Flatten", self.layout.to_rows(self.resized(value, source.width)), axis=2)
        return self.node("Concat", rows, np.zeros((1, source.width), np.float32), axis=0)

    def _spare_flags(self, tiles: Tiles) -> str:
        """Write 0 for each tile, and 1 for the spare one."""
        count = self.node("Shape", self._route(Route(tiles, tiles, taps=True)), start=1)
        zeros = self.node("Expand", [0], self.node("Sub", count, [1]))
        return self.node("Concat", zeros, [1], axis=0)

    def _route(self, route: Route) -> str:
        if route not in self.routes:
            name = f"route_{len(self.routes)}"
            self.routes[route] = self.layout.writer.input(name, INT64, [None, None])
        return self.routes[route]


def _keeps_zeros(signal: Elementwise) -> bool:
    """Say whether an operator can work on tiles, whose spare one must stay zero."""
    widths = [source.width for source in signal.sources]
    return signal.operator in _ZERO_AT_ZERO and widths == [signal.width] * len(signal.operands)


def _powers(count: int) -> Array:
    """Make the [SPAN, count] matrix that evaluates a polynomial of `count` terms at each point."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


def _tiles(layer: Convolution) -> Tiles:
    return Tiles(layer.kernel, layer.dilation)


def _tile_cost(layer: Convolution) -> int:
    width, inputs, _ = layer.weight.shape
    return SPAN * int(width * inputs + _VALUE_COST * (width + inputs))
