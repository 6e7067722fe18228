"""Runs the stream plans on slots that hold streams' activations."""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache, partial

import numpy as np

from tcn_model.arrays import Array, Floats, Steps
from tcn_model.graph.model_file import ModelParts
from tcn_model.graph.stream_plans import Ring, banks_of_rings, write_chunk_plan, write_step_plan
from tcn_model.runtime.pooling import RunningPool
from tcn_model.runtime.provider import Provider
from tcn_model.runtime.rings import RingBank
from tcn_model.runtime.tiles import stack


class Caches:
    def __init__(self, parts: ModelParts, provider: Provider, slots: int) -> None:
        program = parts.program
        self._step_plan = provider.open(write_step_plan(parts), few_shapes=True)
        self._chunk_plan = provider.open(write_chunk_plan(program))
        self._head = provider.open(parts.head)
        self._head_input = parts.head.graph.input[0].name
        self._rings = banks_of_rings(program)
        self._pooled_program = program if parts.spec.readout == "pooled" else None
        self._taps = lru_cache(32)(partial(_list_taps, self._rings))
        self._allocate(slots)
        self.no_answers = np.empty((0, len(parts.spec.classes)), np.float32)

    def emptied(self, slots: int) -> "Caches":
        """The same plans, on new slots."""
        caches = copy(self)
        caches._allocate(slots)
        return caches

    def clear(self, slot: int) -> None:
        for bank in self._banks:
            bank.clear(slot)
        if self._pool:
            self._pool.clear(slot)

    def step(self, slots: Sequence[int], offsets: Sequence[int], steps: Steps) -> Floats:
        """Take one step, a row of `steps`, into each slot, and answer [streams, classes]."""
        slot_ids, starts = np.array([slots, offsets])
        reads = [(bank, bank.step_places(slot_ids, starts)) for bank in self._banks]
        feed = {"steps": steps}
        for bank, places in reads:
            feed.update(bank.gather_step(places))
        result, *new_rows = self._step_plan.run(None, feed)
        for (bank, places), new in zip(reads, new_rows, strict=True):
            bank.scatter_step(places, new)
        if self._pool:
            return self._answer(self._pool.absorb_step(slot_ids, starts, result))
        return np.asarray(result)

    def chunk(
        self,
        slots: Sequence[int],
        offsets: Sequence[int],
        chunks: Sequence[Steps],
        wanted: Sequence[Sequence[int]],
    ) -> Floats:
        """Take a chunk into each slot, the longest first, and answer at each wanted offset."""
        lengths = [len(chunk) for chunk in chunks]
        steps, streams = lengths[0], len(chunks)
        slot_ids, starts, counts = np.array([slots, offsets, lengths])

        stacked = stack(chunks, lengths).swapaxes(0, 1)  # [steps, streams, ...]
        feed = {"steps": stacked.reshape(-1, *stacked.shape[2:]), **self._taps(steps, streams)}
        for bank in self._banks:
            feed |= bank.gather_chunk(slot_ids, starts, steps)
        features, *new_rows = self._chunk_plan.run(None, feed)
        for bank, new in zip(self._banks, new_rows, strict=True):
            bank.scatter_chunk(slot_ids, starts, counts, new)

        features = features.reshape(steps, streams, -1)
        at = (
            [end - start - 1 for start, ends in zip(offsets, wanted, strict=True) for end in ends],
            [stream for stream, ends in enumerate(wanted) for _ in ends],
        )
        if self._pool:
            return self._answer(self._pool.absorb_chunk(slot_ids, starts, counts, features, at))
        return self._answer(features[at])

    def _answer(self, features: Floats) -> Floats:
        if not len(features):
            return self.no_answers
        return np.asarray(self._head.run(None, {self._head_input: features})[0])

    def _allocate(self, slots: int) -> None:
        self._banks = [RingBank(rings, slots) for rings in self._rings]
        self._pool = RunningPool(self._pooled_program, slots) if self._pooled_program else None


def _list_taps(banks: list[list[Ring]], steps: int, streams: int) -> dict[str, Array]:
    rows = np.arange(steps * streams)[:, None]
    layers = {ring.taps_name: ring.layer for rings in banks for ring in rings}
    return {
        name: rows + np.arange(layer.kernel) * (min(layer.dilation, steps) * streams)
        for name, layer in layers.items()
    }
