"""Moves streams forward through their caches, and rebuilds a cache that is missing or stale."""

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from operator import add
from queue import SimpleQueue

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.graph.model_file import ModelParts
from tcn_model.runtime.caches import Caches
from tcn_model.runtime.history import History
from tcn_model.runtime.provider import Provider
from tcn_model.runtime.slots import Slots
from tcn_model.runtime.tiles import Tiling

_MOST_SLOTS = 2**17
_MOST_CALLERS = 8  # each borrows at most its share of the slots, so one can always be had
_LONGEST_PIECE = 2048  # steps


@dataclass(slots=True)
class Advance:
    """New steps for one stream, with all that is needed to rebuild its cache."""

    key: Hashable  # names the stream's cache; never used again for other steps
    offset: int
    history: History  # up to `offset`
    steps: Steps
    wanted: Sequence[int]  # ascending offsets to answer at, each within the new steps


class Stepper:
    """One stream must not be in two calls at once; different streams may."""

    def __init__(self, parts: ModelParts, provider: Provider, cache_bytes: int) -> None:
        program = parts.program
        self._pooled = parts.spec.readout == "pooled"
        self._field = program.receptive_field
        slot_bytes = 4 * sum(layer.reach * layer.sources[0].width for layer in program.convolutions)
        capacity = max(_MOST_CALLERS, min(cache_bytes // (slot_bytes + 1), _MOST_SLOTS))
        self.capacity = self.full_capacity = capacity
        self.slots = Slots(capacity)
        self._caches = Caches(parts, provider, capacity)

        rows = max(1, min(provider.tile_values // program.widest, 4 * _LONGEST_PIECE))
        self._tiling = Tiling(rows, provider.run_overhead // (program.multiply_adds + 1))
        self._piece = min(rows, _LONGEST_PIECE)
        self._rows = rows
        self._turns: SimpleQueue[None] = SimpleQueue()  # a semaphore, without its overhead
        for _ in range(_MOST_CALLERS):
            self._turns.put(None)

    def advance(self, advances: Sequence[Advance]) -> list[Floats]:
        """[wanted, classes] for each stream. A pooled one must still fit in its window."""
        answers, group = [], min(self._rows, self.capacity // _MOST_CALLERS)
        self._turns.get()
        try:
            for start in range(0, len(advances), group):
                answers += self._advance_group(advances[start : start + group])
        finally:
            self._turns.put(None)
        return answers

    def emptied(self, capacity: int) -> "Stepper":
        """One with no caches and room for about this many. Calls under way finish on the old."""
        stepper = copy(self)
        stepper.capacity = max(_MOST_CALLERS, min(capacity, self.full_capacity))
        stepper.slots = Slots(stepper.capacity)
        stepper._caches = self._caches.emptied(stepper.capacity)
        return stepper

    def _advance_group(self, advances: Sequence[Advance]) -> list[Floats]:
        keys = [advance.key for advance in advances]
        slots, cached_up_to = zip(*self.slots.borrow(keys), strict=True)
        offsets = tuple([advance.offset for advance in advances])
        chunks = [advance.steps for advance in advances]
        try:
            if cached_up_to == offsets and max(map(len, chunks)) == 1:
                answers = self._step(slots, offsets, advances)
            else:
                runs = list(map(self._with_replay, advances, slots, cached_up_to))
                answers = self._run_in_pieces(slots, runs)
        except BaseException:
            self.slots.release(slots)
            raise
        self.slots.keep(keys, slots, map(add, offsets, map(len, chunks)))
        return answers

    def _with_replay(self, advance: Advance, slot: int, cached_up_to: int) -> Advance:
        """The steps to run: the new ones, or from a cleared slot, all that the answers need."""
        offset, steps, wanted = advance.offset, advance.steps, advance.wanted
        first_answer = wanted[0] if wanted else offset + len(steps)
        start = 0 if self._pooled else max(0, first_answer - self._field)
        if cached_up_to == offset and start <= offset:
            return advance
        self._caches.clear(slot)
        if start < offset:
            steps = np.concatenate([advance.history.steps()[start - offset :], steps])
        return replace(advance, offset=start, steps=steps[max(0, start - offset) :])

    def _run_in_pieces(self, slots: Sequence[int], runs: list[Advance]) -> list[Floats]:
        """Cut long chunks, which keeps memory bounded and the work within the CPU's cache."""
        longest, size = max(len(run.steps) for run in runs), self._piece
        if longest <= size:
            return self._run_in_tiles(slots, runs)
        answers: list[list[Floats]] = [[] for _ in runs]
        unfinished: Sequence[int] = range(len(runs))
        for done in range(0, longest, size):
            unfinished = [index for index in unfinished if len(runs[index].steps) > done]
            pieces = [_piece(runs[index], done, done + size) for index in unfinished]
            results = self._run_in_tiles([slots[index] for index in unfinished], pieces)
            for index, result in zip(unfinished, results, strict=True):
                answers[index].append(result)
        return [np.concatenate(parts) for parts in answers]

    def _run_in_tiles(self, slots: Sequence[int], runs: list[Advance]) -> list[Floats]:
        answers = [self._caches.no_answers] * len(runs)
        for tile in self._tiling.split([len(run.steps) for run in runs]):
            chosen = [runs[index] for index in tile]
            run_tile = self._step if len(chosen[0].steps) == 1 else self._chunk
            results = run_tile([slots[at] for at in tile], [run.offset for run in chosen], chosen)
            for index, result in zip(tile, results, strict=True):
                answers[index] = result
        return answers

    def _step(
        self, slots: Sequence[int], offsets: Sequence[int], runs: Sequence[Advance]
    ) -> list[Floats]:
        rows = self._caches.step(slots, offsets, np.concatenate([run.steps for run in runs]))
        nothing = self._caches.no_answers
        return [
            row if run.wanted else nothing for run, row in zip(runs, rows[:, None], strict=True)
        ]

    def _chunk(
        self, slots: Sequence[int], offsets: Sequence[int], runs: Sequence[Advance]
    ) -> list[Floats]:
        wanted = [run.wanted for run in runs]
        rows = self._caches.chunk(slots, offsets, [run.steps for run in runs], wanted)
        ends = list(accumulate(map(len, wanted), initial=0))
        return [rows[start:end] for start, end in pairwise(ends)]


def _piece(run: Advance, start: int, end: int) -> Advance:
    first, last = (bisect_right(run.wanted, run.offset + at) for at in (start, end))
    return Advance(
        run.key, run.offset + start, run.history, run.steps[start:end], run.wanted[first:last]
    )
