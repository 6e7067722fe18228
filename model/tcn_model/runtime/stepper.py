"""Moves cached streams forward through the stream plan, at a constant cost for each new step."""

from bisect import bisect_right
from collections.abc import Hashable, Sequence
from functools import lru_cache
from threading import BoundedSemaphore
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Array, Floats, Steps
from tcn_model.graph.model_file import ModelParts
from tcn_model.graph.stream_plan import write_stream_plan
from tcn_model.runtime.pooling import RunningPool
from tcn_model.runtime.provider import Provider
from tcn_model.runtime.rings import RingBank
from tcn_model.runtime.slots import Slots
from tcn_model.runtime.tiles import Tiling, stack

_MOST_SLOTS = 2**17
_MOST_CALLERS = 4  # each borrows at most this share of the slots, so one can always be had
_LONGEST_PIECE = 2048  # steps


class Advance(NamedTuple):
    """New steps for one stream, with all that is needed to rebuild its cache."""

    key: Hashable  # names the stream's cache; never used again for other steps
    offset: int
    history: Steps  # the last min(offset, window) steps
    steps: Steps
    window: int
    wanted: Sequence[int]  # ascending offsets to answer at, each within the new steps


_Run = tuple[int, int, Steps, Sequence[int]]  # slot, offset, steps, wanted offsets


class Stepper:
    """One stream must not be in two calls at once; different streams may."""

    def __init__(self, parts: ModelParts, provider: Provider, cache_bytes: int) -> None:
        program = parts.program
        plan = write_stream_plan(program)
        self._trunk = provider.open(plan.graph)
        self._head = provider.open(parts.head)
        self._head_input = parts.head.graph.input[0].name
        self._field = program.receptive_field
        self._no_answers = np.empty((0, len(parts.spec.classes)), np.float32)

        values = sum(width * ring.size for width, rings in plan.rings.items() for ring in rings)
        capacity = max(_MOST_CALLERS, min(cache_bytes // (4 * values + 1), _MOST_SLOTS))
        self._slots = Slots(capacity)
        self._callers = BoundedSemaphore(_MOST_CALLERS)
        self._group = capacity // _MOST_CALLERS
        self._banks = [RingBank(rings, width, capacity) for width, rings in plan.rings.items()]
        self._pool = RunningPool(program, capacity) if parts.spec.readout == "pooled" else None
        self._rings = {ring.taps_name: ring for rings in plan.rings.values() for ring in rings}
        self._taps = lru_cache(32)(self._list_taps)
        rows = min(provider.tile_values // program.widest, 4 * _LONGEST_PIECE)
        self._tiling = Tiling(rows, provider.run_overhead // (program.multiply_adds + 1))
        self._piece = max(1, min(rows, _LONGEST_PIECE))

    def advance(self, advances: Sequence[Advance]) -> list[Floats]:
        """[wanted, classes] for each stream. A pooled one must still fit in its window."""
        answers = []
        with self._callers:
            for start in range(0, len(advances), self._group):
                answers += self._advance_group(advances[start : start + self._group])
        return answers

    def holds(self, key: Hashable, offset: int) -> bool:
        return self._slots.holds(key, offset)

    def forget(self, key: Hashable) -> None:
        self._slots.forget(key)

    def _advance_group(self, advances: Sequence[Advance]) -> list[Floats]:
        runs: list[_Run] = []
        try:
            for advance in advances:
                runs.append(self._prepare(advance))
            answers = self._run_in_pieces(runs)
        except BaseException:
            for slot, *_ in runs:
                self._slots.release(slot)
            raise
        for advance, (slot, offset, steps, _) in zip(advances, runs, strict=True):
            self._slots.keep(advance.key, offset + len(steps), slot)
        return answers

    def _prepare(self, advance: Advance) -> _Run:
        """Borrow a slot, and list the steps to run: the new ones, or a replay that ends in them."""
        key, offset, history, steps, _, wanted = advance
        slot, current = self._slots.borrow(key, offset)
        start = 0
        if not self._pool:
            start = max(0, (wanted[0] if wanted else offset + len(steps)) - self._field)
        if current and start <= offset:
            return slot, offset, steps, wanted
        for bank in self._banks:
            bank.clear(slot)
        if self._pool:
            self._pool.clear(slot)
        if start >= offset:
            return slot, start, steps[start - offset :], wanted
        return slot, start, np.concatenate([history[start - offset :], steps]), wanted

    def _run_in_pieces(self, runs: list[_Run]) -> list[Floats]:
        """Cut long chunks, which keeps memory bounded and the work within the CPU's cache."""
        lengths = [len(steps) for _, _, steps, _ in runs]
        size = self._piece
        if max(lengths) <= size:
            return self._run_in_tiles(runs, lengths)

        answers: list[list[Floats]] = [[] for _ in runs]
        unfinished: Sequence[int] = range(len(runs))
        for done in range(0, max(lengths), size):
            unfinished = [index for index in unfinished if lengths[index] > done]
            pieces: list[_Run] = []
            for index in unfinished:
                slot, offset, steps, wanted = runs[index]
                first, last = (bisect_right(wanted, offset + at) for at in (done, done + size))
                pieces.append((slot, offset + done, steps[done : done + size], wanted[first:last]))
            results = self._run_in_tiles(pieces, [len(piece[2]) for piece in pieces])
            for index, result in zip(unfinished, results, strict=True):
                answers[index].append(result)
        return [np.concatenate(parts) for parts in answers]

    def _run_in_tiles(self, runs: list[_Run], lengths: list[int]) -> list[Floats]:
        answers = [self._no_answers] * len(runs)
        for tile in self._tiling.split(lengths):
            rows = self._run_tile([runs[index] for index in tile])
            start = 0
            for index in tile:
                end = start + len(runs[index][3])
                answers[index] = rows[start:end]
                start = end
        return answers

    def _run_tile(self, runs: list[_Run]) -> Floats:
        slot_list, offset_list, chunks, wanted_lists = zip(*runs, strict=True)
        lengths = [len(chunk) for chunk in chunks]
        slots, offsets, counts = np.array([slot_list, offset_list, lengths])
        steps, streams = lengths[0], len(runs)

        stacked = stack(chunks, lengths).swapaxes(0, 1)  # [steps, streams, ...]
        feed = {"steps": stacked.reshape(-1, *stacked.shape[2:]), **self._taps(steps, streams)}
        for bank in self._banks:
            feed |= bank.gather(slots, offsets, steps)
        features, *new_rows = self._trunk.run(None, feed)
        for bank, new in zip(self._banks, new_rows, strict=True):
            bank.scatter(slots, offsets, counts, new)

        wanted = (
            [at - offset - 1 for _, offset, _, ats in runs for at in ats],
            [stream for stream, ats in enumerate(wanted_lists) for _ in ats],
        )
        if self._pool:
            features = features.reshape(steps, streams, -1)
            features = self._pool.absorb(slots, offsets, counts, features, wanted)
        elif len(wanted[0]) < len(features) or steps > 1:
            features = features.reshape(steps, streams, -1)[wanted]
        if not len(features):
            return self._no_answers
        answers: Floats = self._head.run(None, {self._head_input: features})[0]
        return answers

    def _list_taps(self, steps: int, streams: int) -> dict[str, Array]:
        rows = np.arange(steps * streams)[:, None]
        return {
            name: rows + np.arange(ring.kernel) * (min(ring.dilation, steps) * streams)
            for name, ring in self._rings.items()
        }
