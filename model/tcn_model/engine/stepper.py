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
from tcn_model.engine.caches import Caches
from tcn_model.engine.history import History
from tcn_model.engine.provider import Provider
from tcn_model.engine.slots import Slots
from tcn_model.engine.tiles import Tiling
from tcn_model.graph.model_file import ModelParts
from tcn_model.plans.stream_state import StreamLayout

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

    @property
    def span(self) -> int:
        """How many of the latest steps its answers rest on; with none wanted, a window."""
        earlier = self.offset + len(self.steps) - self.wanted[0] if self.wanted else 0
        return self.history.window + earlier

    def steps_from(self, start: int) -> Steps:
        if start < self.offset:
            return np.concatenate([self.history.last(self.offset - start), self.steps])
        return self.steps[start - self.offset :]


def count_slots(parts: ModelParts, cache_bytes: int) -> int:
    slots = cache_bytes // StreamLayout(parts.program).slot_bytes
    return max(_MOST_CALLERS, min(slots, _MOST_SLOTS))


class Stepper:
    """One stream must not be in two calls at once; different streams may."""

    def __init__(self, parts: ModelParts, provider: Provider, caches: Caches) -> None:
        program = parts.program
        self._pooled = parts.spec.readout == "pooled"
        self._field = program.receptive_field
        self.capacity = self.full_capacity = caches.capacity
        self.slots = Slots(self.capacity)
        self.caches = caches
        self.no_answers = np.empty((0, len(parts.spec.classes)), np.float32)

        rows = min(provider.stream_rows(program), 4 * _LONGEST_PIECE)
        padding = 0 if self._pooled else provider.run_overhead // (program.multiply_adds + 1)
        self._tiling = Tiling(rows, padding)
        self._piece = min(rows, _LONGEST_PIECE)
        self._rows = rows
        self._turns: SimpleQueue[None] = SimpleQueue()  # a semaphore, without its overhead
        for _ in range(_MOST_CALLERS):
            self._turns.put(None)

    def advance(self, advances: Sequence[Advance]) -> list[Floats]:
        """[wanted, classes] for each stream. Each wants an answer, within any pooled window."""
        self._turns.get()
        try:
            if len(advances) == 1:
                return [self._advance_one(advances[0])]
            answers, group = [], min(self._rows, self.capacity // _MOST_CALLERS)
            for start in range(0, len(advances), group):
                answers += self._advance_group(advances[start : start + group])
            return answers
        finally:
            self._turns.put(None)

    def steps_to_run(self, advance: Advance) -> int:
        start = max(self._first_needed(advance), self.slots.cached_up_to(advance.key))
        return advance.offset + len(advance.steps) - start

    def emptied(self, capacity: int) -> "Stepper":
        """One with no caches and room for about this many. Calls under way finish on the old."""
        stepper = copy(self)
        stepper.capacity = max(_MOST_CALLERS, min(capacity, self.full_capacity))
        stepper.slots = Slots(stepper.capacity)
        stepper.caches = self.caches.emptied(stepper.capacity)
        return stepper

    def _advance_one(self, advance: Advance) -> Floats:
        """As `_advance_group`, without its lists, which would add a fifth to a lone step."""
        offset, steps = advance.offset, advance.steps
        slot, cached_up_to = self.slots.borrow_one(advance.key)
        try:
            if cached_up_to == offset and len(steps) == 1:
                answers = self.caches.lone_step(slot, offset, steps)
            else:
                [answers] = self._catch_up_and_run([advance], [slot], [cached_up_to])
        except BaseException:
            self.slots.release([slot])
            raise
        self.slots.keep_one(advance.key, slot, offset + len(steps))
        return answers

    def _advance_group(self, advances: Sequence[Advance]) -> list[Floats]:
        keys = [advance.key for advance in advances]
        slots, cached_up_to = zip(*self.slots.borrow(keys), strict=True)
        offsets = tuple([advance.offset for advance in advances])
        chunks = [advance.steps for advance in advances]
        try:
            if cached_up_to == offsets and max(map(len, chunks)) == 1:
                answers = list(self.caches.step(slots, offsets, np.concatenate(chunks))[:, None])
            else:
                answers = self._catch_up_and_run(advances, slots, cached_up_to)
        except BaseException:
            self.slots.release(slots)
            raise
        self.slots.keep(keys, slots, map(add, offsets, map(len, chunks)))
        return answers

    def _first_needed(self, advance: Advance) -> int:
        return 0 if self._pooled else max(0, advance.wanted[0] - self._field)

    def _catch_up_and_run(
        self, advances: Sequence[Advance], slots: Sequence[int], cached_up_to: Sequence[int]
    ) -> list[Floats]:
        """Run each stream from where its cache ends, or in a cleared slot, all that it needs."""
        runs, stale = [], []
        for advance, slot, start in zip(advances, slots, cached_up_to, strict=True):
            first = self._first_needed(advance)
            if not first <= start <= advance.offset:
                start = first
                stale.append(slot)
            if start != advance.offset:
                advance = replace(advance, offset=start, steps=advance.steps_from(start))
            runs.append(self._cut(advance))
        if stale:
            self.caches.clear(stale)
        if max(map(len, runs)) == 1:
            return self._run_in_tiles(slots, [pieces[0] for pieces in runs])

        answers: list[list[Floats]] = [[] for _ in runs]
        unfinished: Sequence[int] = range(len(runs))
        for turn in range(max(map(len, runs))):
            unfinished = [index for index in unfinished if len(runs[index]) > turn]
            pieces = [runs[index][turn] for index in unfinished]
            results = self._run_in_tiles([slots[index] for index in unfinished], pieces)
            for index, result in zip(unfinished, results, strict=True):
                answers[index].append(result)
        return [np.concatenate(parts) for parts in answers]

    def _cut(self, run: Advance) -> list[Advance]:
        """In pieces that fit the CPU's cache, and for a pooled model, that end at its answers."""
        count = len(run.steps)
        if count == 1 or (count <= self._piece and not self._pooled):
            return [run]
        ends = {*range(self._piece, count, self._piece), count}
        if self._pooled:
            ends.update(at - run.offset for at in run.wanted)
        return [_piece(run, start, end) for start, end in pairwise([0, *sorted(ends)])]

    def _run_in_tiles(self, slots: Sequence[int], runs: list[Advance]) -> list[Floats]:
        answers = [self.no_answers] * len(runs)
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
        rows = self.caches.step(slots, offsets, np.concatenate([run.steps for run in runs]))
        nothing = self.no_answers
        return [
            row if run.wanted else nothing for run, row in zip(runs, rows[:, None], strict=True)
        ]

    def _chunk(
        self, slots: Sequence[int], offsets: Sequence[int], runs: Sequence[Advance]
    ) -> list[Floats]:
        wanted = [run.wanted for run in runs]
        rows = self.caches.chunk(slots, offsets, [run.steps for run in runs], wanted)
        ends = list(accumulate(map(len, wanted), initial=0))
        return [rows[start:end] for start, end in pairwise(ends)]


def _piece(run: Advance, start: int, end: int) -> Advance:
    first, last = (bisect_right(run.wanted, run.offset + at) for at in (start, end))
    return Advance(
        run.key, run.offset + start, run.history, run.steps[start:end], run.wanted[first:last]
    )
