"""Lays out what the stream plans remember of each stream.

Each state is one [slots * rows, width] array, of which a stream has one slot's rows.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import accumulate, chain, groupby
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Array, Indices
from tcn_model.graph.program import Convolution, Program, Signal
from tcn_model.spec import Reduction, readout_of


@dataclass(frozen=True)
class State:
    name: str
    rows: int  # in a slot
    width: int
    blank: np.generic  # what a new stream has in every place


class Ring(NamedTuple):
    """The past of one signal. Its step `t` lies at row `start + t % size` of the slot.

    It holds one step more than any layer reads, so a new step overwrites none that it needs.
    """

    start: int
    size: int


@dataclass(frozen=True)
class Bank:
    """The rings of one width, which take one gather and one scatter between them."""

    state: State
    rings: dict[Signal, Ring]
    layers: list[Convolution]  # that read them


class Pool(NamedTuple):
    """Neighbouring outputs with one reduction. Sums and maxima keep a running total."""

    reduction: Reduction
    outputs: list[int]
    state: State | None


class Places(NamedTuple):
    """A list of rows of the banks, each named by its ring and a step from the stream's offset."""

    step: Indices
    start: Indices
    size: Indices
    slot_rows: Indices

    def locate(self, slots: Indices | int, offsets: Indices | int) -> Indices:
        rows: Indices = self.step + offsets
        rows %= self.size
        rows += self.start
        rows += self.slot_rows * slots
        return rows


class StreamLayout:
    def __init__(self, program: Program) -> None:
        self.banks = _banks(program)
        self.pools = _pools(program)
        self.states = [bank.state for bank in self.banks]
        self.states += [pool.state for pool in self.pools if pool.state]
        sizes = [state.rows * state.width * state.blank.itemsize for state in self.states]
        self.slot_bytes = max(1, sum(sizes))

    def places(self, steps: int) -> tuple[Places, list[list[int]]]:
        """List what a chunk reads, for each layer of each bank, and then writes, for each ring.

        With it come the parts' lengths: a list for each bank's reads, then for each one's writes.
        """
        reads = [
            [(bank, layer.sources[0], _steps_read(layer, steps)) for layer in bank.layers]
            for bank in self.banks
        ]
        writes = [
            [
                (bank, signal, np.arange(max(0, steps - ring.size + 1), steps))
                for signal, ring in bank.rings.items()
            ]
            for bank in self.banks
        ]
        parts = list(chain(*reads, *writes))
        steps_of = [chosen for _, _, chosen in parts]
        rings = np.array([(*bank.rings[signal], bank.state.rows) for bank, signal, _ in parts], int)
        columns = rings.reshape(-1, 3).T.repeat(list(map(len, steps_of)), axis=1)
        lengths = [[len(chosen) for _, _, chosen in own] for own in reads + writes]
        return Places(np.concatenate([np.empty(0, int), *steps_of]), *columns), lengths


def _steps_read(layer: Convolution, steps: int) -> Array:
    taps = np.arange(-layer.reach, 0, layer.dilation)
    return (taps[:, None] + np.arange(min(layer.dilation, steps))).ravel()


def _banks(program: Program) -> list[Bank]:
    by_width = defaultdict(list)
    for layer in program.convolutions:
        if layer.reach:
            by_width[layer.sources[0].width].append(layer)
    return [_bank(width, layers) for width, layers in by_width.items()]


def _bank(width: int, layers: list[Convolution]) -> Bank:
    sizes: dict[Signal, int] = defaultdict(int)
    for layer in layers:
        sizes[layer.sources[0]] = max(sizes[layer.sources[0]], layer.reach + 1)
    rings = map(Ring, accumulate(sizes.values(), initial=0), sizes.values(), strict=False)
    state = State(f"rings_{width}", sum(sizes.values()), width, np.float32(0))
    return Bank(state, dict(zip(sizes, rings, strict=True)), layers)


def _pools(program: Program) -> list[Pool]:
    signals, reductions = zip(*program.outputs, strict=True)
    if readout_of(list(reductions)) != "pooled":
        return []
    # Sums are in float64, so that long streams don't drift.
    blanks: dict[str, np.generic] = {"mean": np.float64(0), "max": np.float32(-np.inf)}
    pools = []
    for reduction, group in groupby(range(len(signals)), reductions.__getitem__):
        outputs, state = list(group), None
        if reduction in blanks:
            width = sum(signals[index].width for index in outputs)
            state = State(f"totals_{outputs[0]}", 1, width, blanks[reduction])
        pools.append(Pool(reduction, outputs, state))
    return pools
