"""Runs whole sequences through the batch plans."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.graph.batch_plan import write_batch_plan
from tcn_model.graph.model_file import ModelParts
from tcn_model.runtime.provider import Provider
from tcn_model.runtime.tiles import Tiling, stack

_WORTH_THREADS = 10**8  # multiply-adds: about a millisecond


class BatchRunner:
    def __init__(self, parts: ModelParts, provider: Provider, threads: int) -> None:
        program = parts.program
        self._readout = parts.spec.readout
        self._field = program.receptive_field
        self._threads = threads
        # Masking costs time, so tiles of one length have a plan without it.
        self._even = provider.open(write_batch_plan(parts, provider.layout, ragged=False))
        self._ragged = provider.open(write_batch_plan(parts, provider.layout, ragged=True))
        strides = program.last_step_strides
        self.step_cost = 1 + sum(
            layer.weight.size // ((strides[layer] or self._field) if self._readout == "last" else 1)
            for layer in program.convolutions
        )
        self._tiling = Tiling(
            provider.tile_values // program.widest, provider.run_overhead // self.step_cost
        )

    def run(self, sequences: Sequence[Steps]) -> list[Floats]:
        """[classes] for each sequence, or [time, classes] from a model that labels each step."""
        if not sequences:
            return []
        if self._readout == "last":
            sequences = [sequence[: -self._field - 1 : -1] for sequence in sequences]
        lengths = [len(sequence) for sequence in sequences]
        answers: list[Floats] = [None] * len(sequences)  # type: ignore[list-item]

        def run_tile(tile: Sequence[int]) -> None:
            counts = [lengths[index] for index in tile]
            feed = {"sequences": stack([sequences[index] for index in tile], counts)}
            if counts[0] == counts[-1]:
                [rows] = self._even.run(None, feed)
            else:
                [rows] = self._ragged.run(None, feed | {"lengths": np.array(counts)})
            for index, row, count in zip(tile, rows, counts, strict=True):
                answers[index] = row[:count] if self._readout == "per_step" else row

        tiles = self._tiling.split(lengths)
        if min(self._threads, len(tiles)) > 1 and sum(lengths) * self.step_cost > _WORTH_THREADS:
            # A pool for each call: in a shared one, short calls would queue behind a long one.
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(run_tile, tiles))
        else:
            for tile in tiles:
                run_tile(tile)
        return answers
