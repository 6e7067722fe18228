"""Runs whole sequences through the batch plans, on the CPU."""

from collections.abc import Callable, Iterator, Sequence
from copy import copy
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from tcn_model.arrays import Array, Floats, Steps
from tcn_model.engine.cores import ThreadPool
from tcn_model.engine.provider import Provider
from tcn_model.engine.tiles import Tiling, stack
from tcn_model.graph.model_file import ModelParts
from tcn_model.graph.writer import GraphWriter
from tcn_model.plans.batch_plans import (
    SHORT,
    STRETCH,
    EveryStep,
    LastStep,
    write_piece_plan,
    write_plan,
)
from tcn_model.plans.int8 import IntegerLastStep, IntegerTrunk
from tcn_model.plans.layouts import Planes
from tcn_model.plans.winograd import WinogradTrunk, find_rows, saving, wide_layers

Plan = Callable[[Steps], Floats]  # answers for [batch, time, ...], with no padding

_WORTH_THREADS = 10**8  # multiply-adds: about a millisecond
_MOST_SHORT_STEPS = 1024  # in a tile; this bounds the shapes whose memory patterns are kept


class BatchRunner:
    """Groups sequences into tiles, and runs each tile by the fastest plan for its shape.

    Every plan holds its own copy of the weights. So those that sequences of the model's own
    window don't take stay closed until a longer one comes.
    """

    def __init__(self, parts: ModelParts, provider: Provider, threads: int) -> None:
        self._parts, self._provider, program = parts, provider, parts.program
        self._readout = parts.spec.readout
        self._pool = ThreadPool(threads - 1)
        self.step_cost = step_cost(parts)
        self._longest_short = SHORT if self._readout == "pooled" else _MOST_SHORT_STEPS
        self._tiling = Tiling(
            min(provider.tile_values // program.widest, _MOST_SHORT_STEPS),
            provider.run_overhead // self.step_cost,
            longest_padded=self._longest_short,
        )
        self._lead = -(-(program.receptive_field - 1) // STRETCH) * STRETCH
        self._piece = max(64 * provider.tile_values // program.widest, 4 * self._lead, STRETCH)
        self._wide_layers = wide_layers(program)
        self._winograd_saving = lru_cache(4096)(partial(saving, self._wide_layers))

        # Masking costs time, so tiles of one length have plans without it.
        short = write_plan(parts, _trunk(parts), short=True)
        self._short: Plan = partial(_run, provider.open(short, few_shapes=True))
        ragged = write_plan(parts, _trunk(parts), ragged=True, short=True)
        self._ragged = provider.open(ragged, few_shapes=True)
        window = planned_window(parts)
        for batch in (1, max(1, self._tiling.most_steps // window)):
            self._open_plan(batch, window)

    def run(self, sequences: Sequence[Steps]) -> list[Floats]:
        """Answer [classes] for each, or [frames, classes] from a model that labels each step."""
        sequences = as_planned(self._parts, sequences)
        if len(sequences) < 2:
            return [self._open_plan(1, len(steps))(steps[None])[0] for steps in sequences]
        lengths = [len(sequence) for sequence in sequences]
        answers: list[Floats] = [None] * len(sequences)  # type: ignore[list-item]

        def run_tile(tile: Sequence[int]) -> None:
            counts = [lengths[index] for index in tile]
            stacked = stack([sequences[index] for index in tile], counts)
            if counts[0] == counts[-1]:
                rows = self._open_plan(len(tile), counts[0])(stacked)
            else:
                [rows] = self._ragged.run(None, {"sequences": stacked, "lengths": np.array(counts)})
            for index, row, count in zip(tile, rows, counts, strict=True):
                answers[index] = row[:count] if self._readout == "per_step" else row

        tiles = self._tiling.split(lengths)
        if len(tiles) > 1 and sum(lengths) * self.step_cost > _WORTH_THREADS:
            self._pool.share(run_tile, tiles)
        else:
            for tile in tiles:
                run_tile(tile)
        return answers

    def run_each_plan(self, steps: Steps) -> list[Floats]:
        """Answer for at most `SHORT` frames by each plan that is chosen by length, for a check."""
        spare = copy(self)  # what it opens is closed with it
        spare._piece = self._lead + STRETCH
        plans = [spare._short]
        if self._readout == "pooled":  # any other model's long plan is the same graph as its short
            plans += [spare._long, spare._in_pieces]
        if self._wide_layers:
            plans.append(spare._winograd)
        [steps] = as_planned(self._parts, [steps])
        return [plan(steps[None])[0] for plan in plans]

    def _open_plan(self, batch: int, time: int) -> Plan:
        if self._wide_layers and self._winograd_saving(batch, time) > 0:
            return self._winograd
        if time > self._piece:
            return self._in_pieces
        return self._short if time <= self._longest_short else self._long

    @cached_property
    def _long(self) -> Plan:
        return partial(_run, self._provider.open(write_plan(self._parts, _trunk(self._parts))))

    @cached_property
    def _winograd(self) -> Plan:
        return WinogradRunner(self._parts, self._provider).run

    @cached_property
    def _in_pieces(self) -> Plan:
        return PieceRunner(self._parts, self._provider, self._piece, self._lead).run


class WinogradRunner:
    """Runs a pooled model's wide layers by Winograd's method."""

    def __init__(self, parts: ModelParts, provider: Provider) -> None:
        trunk = WinogradTrunk(parts.program, Planes(GraphWriter()))
        self._session = provider.open(write_plan(parts, trunk), few_shapes=True)
        self._rows = lru_cache(8)(partial(find_rows, trunk.routes))

    def run(self, sequences: Steps) -> Floats:
        return _run(self._session, sequences, **self._rows(*sequences.shape[:2]))


class PieceRunner:
    """Runs very long sequences of a pooled or per-step model in pieces, in bounded memory.

    Each piece leads in with the receptive field before it, so its own steps come out as they
    would in the whole.
    """

    def __init__(self, parts: ModelParts, provider: Provider, length: int, lead: int) -> None:
        self._length, self._lead = length, lead
        self._per_step = parts.spec.readout == "per_step"
        trunk = _trunk(parts)
        plan = write_plan(parts, trunk) if self._per_step else write_piece_plan(trunk)
        self._session, self._head = provider.open(plan), provider.open(parts.head)
        signals, reductions = zip(*parts.program.outputs, strict=True)
        self._reductions = np.repeat(reductions, [signal.width for signal in signals])

    def run(self, sequences: Steps) -> Floats:
        return np.stack(list(map(self._join if self._per_step else self._pool, sequences)))

    def _join(self, steps: Steps) -> Floats:
        return np.concatenate(
            [_run(self._session, piece[None])[0, lead:] for piece, lead in self._pieces(steps)]
        )

    def _pool(self, steps: Steps) -> Floats:
        mean, most = np.zeros(1), np.full(1, -np.inf)
        for piece, lead in self._pieces(steps):
            last = _run(self._session, piece[None], lead=np.array([lead]))
            mean = mean + last.astype(np.float64) * ((len(piece) - lead) / len(steps))
            most = np.maximum(most, last)
        kinds = self._reductions
        features = np.select([kinds == "mean", kinds == "max"], [mean, most], last)
        feed = {self._head.get_inputs()[0].name: features.astype(np.float32)}
        answer: Floats = self._head.run(None, feed)[0][0]
        return answer

    def _pieces(self, steps: Steps) -> Iterator[tuple[Steps, int]]:
        """Yield each piece, with the number of its steps that only lead in."""
        yield steps[: self._length], 0
        for start in range(self._length, len(steps), self._length - self._lead):
            yield steps[start - self._lead :][: self._length], self._lead


def as_planned(parts: ModelParts, sequences: Sequence[Steps]) -> Sequence[Steps]:
    """Make frames. Cut a last-step model's to its receptive field, and put the newest first."""
    spec, framing, field = parts.spec, parts.spec.framing, parts.program.receptive_field
    if framing.stride > 1:
        if spec.readout == "last":
            sequences = [steps[framing.start(len(steps), spec.window) :] for steps in sequences]
        sequences = list(map(framing.of_sequence, sequences))
    if spec.readout != "last":
        return sequences
    return [frames[: -field - 1 : -1] for frames in sequences]


def planned_window(parts: ModelParts) -> int:
    """Count the frames that a plan takes for the model's own window."""
    if parts.spec.readout == "last":
        return parts.program.receptive_field
    return int(parts.spec.framing.count(parts.spec.window))


def step_cost(parts: ModelParts) -> int:
    """Count a batch plan's multiply-adds for each frame that it takes."""
    program = parts.program
    if parts.spec.readout != "last":
        return 1 + program.multiply_adds
    strides, field = program.last_step_strides, program.receptive_field
    return 1 + sum(layer.weight.size // (strides[layer] or field) for layer in program.convolutions)


def _trunk(parts: ModelParts) -> EveryStep:
    program, layout, last = parts.program, Planes(GraphWriter()), parts.spec.readout == "last"
    if program.is_quantized:
        return (IntegerLastStep if last else IntegerTrunk)(program, layout)
    return (LastStep if last else EveryStep)(program, layout)


def _run(session: Any, sequences: Steps, **others: Array) -> Floats:
    answers: Floats = session.run(None, {"sequences": sequences, **others})[0]
    return answers
