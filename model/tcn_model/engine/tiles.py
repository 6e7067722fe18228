"""Groups sequences of similar length, so that little work is spent on padding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tcn_model.arrays import Steps


@dataclass(frozen=True)
class Tiling:
    most_steps: int  # in a tile, padding included; a longer sequence gets a tile of its own
    most_padding: int  # the padding that costs as much as one more run
    longest_padded: float = math.inf  # a longer sequence shares a tile only with its equals

    def split(self, lengths: Sequence[int]) -> list[Sequence[int]]:
        """Group indices into `lengths` into a list for each tile, longest first."""
        count, longest = len(lengths), max(lengths)
        if longest == min(lengths):
            size = max(1, self.most_steps // longest)
            return [range(start, min(start + size, count)) for start in range(0, count, size)]

        tiles: list[Sequence[int]] = []
        tile: list[int] = []
        padding = 0
        for index in sorted(range(count), key=lengths.__getitem__, reverse=True):
            padding += longest - lengths[index]
            most_padding = self.most_padding if longest <= self.longest_padded else 0
            if tile and (padding > most_padding or (len(tile) + 1) * longest > self.most_steps):
                tiles.append(tile)
                tile, padding, longest = [], 0, lengths[index]
            tile.append(index)
        return [*tiles, tile]


def stack(sequences: Sequence[Steps], lengths: Sequence[int]) -> Steps:
    """Pad sequences with zeros on the right to the longest: [sequences, time, ...]."""
    first, longest = sequences[0], max(lengths)
    if min(lengths) == longest:
        return np.concatenate(sequences).reshape(len(sequences), *first.shape)
    stacked = np.zeros((len(sequences), longest, *first.shape[1:]), first.dtype)
    for row, sequence in zip(stacked, sequences, strict=True):
        row[: len(sequence)] = sequence
    return stacked
