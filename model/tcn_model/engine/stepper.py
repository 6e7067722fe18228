"""Moves streams forward through their cached activations."""

from bisect import bisect_right
from collections.abc import Sequence
from copy import copy
from itertools import pairwise
from threading import Lock
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Floats, Indices, Steps
from tcn_model.engine.caches import Caches
from tcn_model.engine.provider import Cuda, Provider
from tcn_model.engine.slots import POOL, SCRATCH, new_slots
from tcn_model.engine.tape import Tape
from tcn_model.engine.tiles import Tiling
from tcn_model.graph.model_file import ModelParts
from tcn_model.plans.stream_state import StreamLayout

STEP_OVERHEAD = 5_000  # multiply-adds that take as long as moving one step about
_MOST_SLOTS = 2**17
_LONGEST_PIECE = 2048  # steps


class Run(NamedTuple):
    """Steps of one stream to go through the network. Positions count from its history's origin.

    Through a cache, they begin where a frame does, and any after the last whole frame are left.
    """

    slot: int
    position: int  # of the first step
    is_fresh: bool  # the slot holds nothing of this stream
    steps: Steps
    wanted: Sequence[int] | Indices  # ascending positions to answer at
    answers: Floats  # [wanted, classes], to be filled


def count_slots(parts: ModelParts, cache_bytes: int) -> int:
    answer_bytes = 4 * len(parts.spec.classes) * (parts.spec.stride > 1)
    slot_bytes = StreamLayout(parts.program).slot_bytes + answer_bytes
    return max(1, min(cache_bytes // slot_bytes, _MOST_SLOTS))


class Stepper:
    """Owns the caches and their slots. Threads may call it at once, for different slots."""

    def __init__(
        self, parts: ModelParts, provider: Provider, caches: Caches, batch_cost: int
    ) -> None:
        program, readout = parts.program, parts.spec.readout
        self.caches = caches
        self.slots = new_slots(caches.capacity)
        self.pool = np.zeros(1, POOL)
        self._framing = stride, phase = parts.spec.framing
        for name, value in {
            "limit": caches.capacity - 1,
            "field": parts.spec.receptive_field,
            "stride": stride,
            "phase": phase,
            "stream_cost": (program.multiply_adds * 4 // 3 + 4 * STEP_OVERHEAD) // stride,
            "batch_cost": batch_cost,
            "is_pooled": readout == "pooled",
            "is_per_step": readout == "per_step",
        }.items():
            self.pool[name] = value
        # Each slot's answer at its last frame, which stands until the next one is whole.
        self._latest = np.empty(
            (caches.capacity * (stride > 1), len(parts.spec.classes)), np.float32
        )
        self._is_pooled = readout == "pooled"
        has_tape = not isinstance(provider, Cuda) and not self._is_pooled and stride == 1
        self._tape = Tape(parts, provider) if has_tape else None
        self._rows = min(provider.stream_rows(program), 4 * _LONGEST_PIECE)
        padding = 0 if self._is_pooled else provider.run_overhead // (program.multiply_adds + 1)
        self._tiling = Tiling(self._rows, padding)
        self._piece = min(self._rows, _LONGEST_PIECE)
        self._scratch = Lock()

    @property
    def held(self) -> int:
        """How many streams have a cache."""
        return int(self.pool["held"][0])

    def step(self, cursors: Indices, steps: Steps) -> Floats:
        """Take each row of `steps` into a slot that holds its stream up to there, at stride 1.

        `cursors` begins with a column for each: that slot and position.
        """
        if len(steps) == 1:
            slot, position = cursors.item(0, 0), cursors.item(1, 0)
            answer = self._tape.step(self.caches, slot, position, steps) if self._tape else None
            return self.caches.lone_step(slot, position, steps) if answer is None else answer
        self._put_tape_away()
        slots, positions = cursors[:, : len(steps)]
        tiles = [slice(at, at + self._rows) for at in range(0, len(steps), self._rows)]
        answers = [self.caches.step(slots[one], positions[one], steps[one]) for one in tiles]
        return np.concatenate(answers) if len(answers) > 1 else answers[0]

    def run(self, runs: Sequence[Run]) -> None:
        """Take runs of any lengths, and fill in their answers."""
        self._put_tape_away()
        take = self._run_in_frames if self._framing.stride > 1 else self._run_together
        take([run for run in runs if run.slot != SCRATCH])
        for run in runs:
            if run.slot == SCRATCH:
                with self._scratch:
                    take([run])

    def emptied(self, limit: int) -> Stepper:
        """One with no caches, which issues this many slots. Calls under way finish on the old."""
        self._put_tape_away()
        stepper = copy(self)
        stepper.caches = self.caches.emptied(self.caches.capacity)
        stepper.slots, stepper.pool = new_slots(len(self.slots)), self.pool.copy()
        stepper._latest = np.empty_like(self._latest)
        stepper.pool[["limit", "issued", "held", "first_free", "hand"]] = limit, 0, 0, 0, 0
        return stepper

    def double_limit(self) -> None:
        self.pool["limit"] = min(2 * self.pool["limit"][0] + 1, len(self.slots) - 1)

    def _put_tape_away(self) -> None:
        if self._tape:
            self._tape.put_away()

    def _run_in_frames(self, runs: list[Run]) -> None:
        """Run only the frames that the steps finish, and give each position its latest one's."""
        framing, framed, shares = self._framing, [], []
        for run in runs:
            first = framing.count(run.position)
            last = framing.count(run.position + len(run.steps))
            if first == last:
                run.answers[:] = self._latest[run.slot]
                continue
            latest = framing.count(np.asarray(run.wanted, np.int64))
            ends: Sequence[int] = range(first + 1, last + 1)
            if self._is_pooled:  # which is cut at each answer
                ends = sorted({*latest.tolist(), last} - {first})
            answers = np.empty((1 + len(ends), self._latest.shape[1]), np.float32)
            answers[0] = self._latest[run.slot]
            frames = framing.frames(run.steps, run.position)
            framed.append(Run(run.slot, first, run.is_fresh, frames, ends, answers[1:]))
            rows = np.searchsorted(ends, latest, "right") if self._is_pooled else latest - first
            shares.append((run, answers, rows))
        self._run_together(framed)
        for run, answers, rows in shares:
            answers.take(rows, axis=0, out=run.answers, mode="clip")
            self._latest[run.slot] = answers[-1]

    def _run_together(self, runs: list[Run]) -> None:
        if fresh := [run.slot for run in runs if run.is_fresh]:
            self.caches.clear(fresh)
        unfinished = [iter(self._cut(run)) for run in runs]
        while turn := [(piece, rest) for rest in unfinished if (piece := next(rest, None))]:
            unfinished = [rest for _, rest in turn]
            for tile in self._tiling.split([len(piece.steps) for piece, _ in turn]):
                self._run_tile([turn[index][0] for index in tile])

    def _cut(self, run: Run) -> list[Run]:
        """Cut a run into pieces that fit the CPU's cache, and a pooled model's at its answers."""
        count = len(run.steps)
        if count == 1 or (count <= self._piece and not self._is_pooled):
            return [run]
        ends = {*range(self._piece, count, self._piece), count}
        if self._is_pooled:
            ends.update(at - run.position for at in run.wanted)
        return [_piece(run, start, end) for start, end in pairwise([0, *sorted(ends)])]

    def _run_tile(self, runs: list[Run]) -> None:
        slots, positions, _, chunks, wanted, places = zip(*runs, strict=True)
        if len(chunks[0]) == 1:
            rows = self.caches.step(slots, positions, np.concatenate(chunks))
            rows = rows[list(map(bool, wanted))]
        else:
            rows = self.caches.chunk(slots, positions, chunks, wanted)
        taken = 0
        for answers in places:
            answers[:] = rows[taken : (taken := taken + len(answers))]


def _piece(run: Run, start: int, end: int) -> Run:
    own = slice(*(bisect_right(run.wanted, run.position + at) for at in (start, end)))
    steps = run.steps[start:end]
    return Run(run.slot, run.position + start, False, steps, run.wanted[own], run.answers[own])
