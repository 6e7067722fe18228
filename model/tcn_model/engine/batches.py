"""Runs whole sequences through the batch plans."""

from collections.abc import Sequence

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.pieces import PieceRunner
from tcn_model.engine.provider import Provider
from tcn_model.engine.thread_pool import Helpers
from tcn_model.engine.tiles import Tiling, stack
from tcn_model.engine.winograd import WinogradRunner
from tcn_model.graph.model_file import ModelParts
from tcn_model.graph.writer import GraphWriter
from tcn_model.plans.batch_plan import write_plan
from tcn_model.plans.batch_trunks import EveryStep, LastStep
from tcn_model.plans.int8 import IntegerLastStep, IntegerTrunk
from tcn_model.plans.layouts import Planes
from tcn_model.plans.pools import SHORT

_WORTH_THREADS = 10**8  # multiply-adds: about a millisecond
_MOST_SHORT_STEPS = 1024  # in a tile; this bounds the shapes whose memory patterns are kept


class BatchRunner:
    def __init__(self, parts: ModelParts, provider: Provider, threads: int) -> None:
        self._parts, program = parts, parts.program
        self._readout = parts.spec.readout
        self._helpers = Helpers(threads - 1)
        self._longest_short = SHORT if self._readout == "pooled" else _MOST_SHORT_STEPS
        # Masking costs time, so tiles of one length have plans without it.
        self._short = provider.open(write_plan(parts, self._trunk(), short=True), few_shapes=True)
        self._long = provider.open(write_plan(parts, self._trunk()))
        ragged = write_plan(parts, self._trunk(), ragged=True, short=True)
        self._ragged = provider.open(ragged, few_shapes=True)
        self._winograd = WinogradRunner.of(parts, provider)
        self._pieces = PieceRunner(parts, provider, self._trunk)
        self.step_cost = step_cost(parts)
        self._tiling = Tiling(
            min(provider.tile_values // program.widest, _MOST_SHORT_STEPS),
            provider.run_overhead // self.step_cost,
            longest_padded=self._longest_short,
        )

    def run(self, sequences: Sequence[Steps]) -> list[Floats]:
        """[classes] for each sequence, or [time, classes] from a model that labels each step."""
        sequences = as_planned(self._parts, sequences)
        if len(sequences) < 2:
            return [self._run_even(sequence[None])[0] for sequence in sequences]
        lengths = [len(sequence) for sequence in sequences]
        answers: list[Floats] = [None] * len(sequences)  # type: ignore[list-item]

        def run_tile(tile: Sequence[int]) -> None:
            counts = [lengths[index] for index in tile]
            stacked = stack([sequences[index] for index in tile], counts)
            if counts[0] == counts[-1]:
                rows = self._run_even(stacked)
            else:
                [rows] = self._ragged.run(None, {"sequences": stacked, "lengths": np.array(counts)})
            for index, row, count in zip(tile, rows, counts, strict=True):
                answers[index] = row[:count] if self._readout == "per_step" else row

        tiles = self._tiling.split(lengths)
        if len(tiles) > 1 and sum(lengths) * self.step_cost > _WORTH_THREADS:
            self._helpers.share(run_tile, tiles)
        else:
            for tile in tiles:
                run_tile(tile)
        return answers

    def probe_lengths(self) -> list[int]:
        """Lone sequences that reach the plans which a pooled model picks among by length."""
        if self._readout != "pooled":
            return []
        lengths = [3, SHORT + 1]
        if winograd := self._winograd:
            lengths += [steps for steps in (512, 1024, 2048, 4096) if winograd.pays(1, steps)][:1]
        return lengths

    def _run_even(self, sequences: Steps) -> Floats:
        batch, time = sequences.shape[:2]
        if self._winograd and self._winograd.pays(batch, time):
            return self._winograd.run(sequences)
        if time > self._pieces.longest:
            return np.stack(list(map(self._pieces.run, sequences)))
        session = self._short if time <= self._longest_short else self._long
        answers: Floats = session.run(["probabilities"], {"sequences": sequences})[0]
        return answers

    def _trunk(self) -> EveryStep:
        program, layout = self._parts.program, Planes(GraphWriter())
        if program.is_quantized:
            return (IntegerLastStep if self._readout == "last" else IntegerTrunk)(program, layout)
        return (LastStep if self._readout == "last" else EveryStep)(program, layout)


def as_planned(parts: ModelParts, sequences: Sequence[Steps]) -> Sequence[Steps]:
    """A last-step model's plans take at most its receptive field, with the newest step first."""
    if parts.spec.readout != "last":
        return sequences
    return [sequence[: -parts.spec.receptive_field - 1 : -1] for sequence in sequences]


def step_cost(parts: ModelParts) -> int:
    """A batch plan's multiply-adds for each step that it takes."""
    program = parts.program
    if parts.spec.readout != "last":
        return 1 + program.multiply_adds
    strides, field = program.last_step_strides, program.receptive_field
    return 1 + sum(layer.weight.size // (strides[layer] or field) for layer in program.convolutions)
