"""Where each step lies in the tiles of a Winograd convolution.

The steps that share a remainder by the dilation form a strand, on which the layer is not dilated.
A sequence's strands are laid end to end and cut into tiles. Each tile reads `SPAN` steps and
gives `SPAN - kernel + 1`. No tile holds steps of two sequences, whose roundings would mix.

A tensor has a row for each output of each tile, as [outputs, tiles] flattened. Its last tile is a
spare one that reads and gives only zeros, so row -1 stands for any step outside a sequence.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Indices

SPAN = 10  # with more, rounding errors grow quickly and the time saved does not


class Tiles(NamedTuple):
    kernel: int
    dilation: int

    @property
    def outputs(self) -> int:
        return SPAN - self.kernel + 1

    def needed(self, time: int) -> int:
        """For one sequence."""
        return -(-min(self.dilation, time) * self._pitch(time) // self.outputs)

    def steps(self, batch: int, time: int) -> Indices:
        """The step that each tap of each tile reads, in all the batch, or -1: [SPAN, tiles]."""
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
        """The room for a strand: whole tiles, or if that is less, enough to keep the next apart."""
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
    """Each route's rows, by name: [SPAN or outputs, tiles], or [batch, time] for the steps."""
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
