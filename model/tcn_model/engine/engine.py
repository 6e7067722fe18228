"""Sends each piece of work to the plan that does it best."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.batches import BatchRunner
from tcn_model.engine.caches import Caches
from tcn_model.engine.cuda import MOST_CACHE_BYTES, CudaBatchRunner, CudaCaches
from tcn_model.engine.device_thread import confine
from tcn_model.engine.history import History
from tcn_model.engine.overlaps import Overlaps
from tcn_model.engine.provider import Cuda, Provider
from tcn_model.engine.solo import Solo
from tcn_model.engine.stepper import Advance, Stepper, count_slots
from tcn_model.graph.model_file import ModelParts
from tcn_model.plans.stages import divide

_LONGEST_WHOLE = 2**21  # values in a layer; a GPU runs a longer sequence in pieces, as a stream
_STEP_OVERHEAD = 5_000  # multiply-adds that take as long as moving one step about


class Engine:
    """Works on checked arrays, and may be called from several threads."""

    def __init__(
        self, parts: ModelParts, provider: Provider, threads: int, cache_bytes: int
    ) -> None:
        self._readout = parts.spec.readout
        self._field = parts.program.receptive_field
        self._on_gpu = isinstance(provider, Cuda)
        self._overlaps: Overlaps | None = None
        self._batches: BatchRunner | CudaBatchRunner
        if isinstance(provider, Cuda):
            self._batches = CudaBatchRunner(parts, provider)
            slots = count_slots(parts, min(cache_bytes, MOST_CACHE_BYTES))
            caches: Caches = confine(partial(CudaCaches, parts, provider, slots))
        else:
            self._batches = BatchRunner(parts, provider, threads)
            if cache_bytes and (stages := divide(parts, provider.run_overhead)):
                cache_bytes //= 2
                self._overlaps = Overlaps(*stages, provider, threads, cache_bytes)
            caches = Caches(parts, provider, count_slots(parts, cache_bytes))
        self._stepper = Stepper(parts, provider, caches)
        self.shares_windows = self._overlaps is not None
        has_solos = not self._on_gpu and self._readout != "pooled"
        self._solo = Solo(parts, provider) if has_solos else None
        self._longest_whole = _LONGEST_WHOLE // parts.program.widest
        self._batch_step_cost = self._batches.step_cost + _STEP_OVERHEAD
        self._stream_step_cost = parts.program.multiply_adds * 4 // 3 + 4 * _STEP_OVERHEAD

    def classify(self, sequences: Sequence[Steps]) -> list[Floats]:
        """[classes] for each sequence, or [time, classes] from a model that labels each step."""
        longest = self._longest_whole
        if (
            not self._on_gpu
            or self._readout == "last"
            or all(len(one) <= longest for one in sequences)
        ):
            return self._batches.run(sequences)
        whole = iter(self._batches.run([steps for steps in sequences if len(steps) <= longest]))
        return [
            next(whole) if len(steps) <= longest else self._classify_in_pieces(steps)
            for steps in sequences
        ]

    def advance(self, advances: Sequence[Advance]) -> list[Floats]:
        """[wanted, classes] for each stream, which must appear only once.

        Steps that want no answer are not run: the cache catches up on them at the next one.
        """
        if self._solo and len(advances) == 1:
            [one] = advances
            if len(one.steps) == 1 and one.wanted:
                answer = self._solo.advance(one, self._stepper)
                return self._stepper.advance(advances) if answer is None else [answer]
        uncached = [one for one in self._unusual(advances) if not self._suits_a_cache(one)]
        if not uncached:
            return self._stepper.advance(advances)

        answers = self._answer_from_steps(uncached)
        if stepped := [one for one in advances if one.key not in answers]:
            keys = [one.key for one in stepped]
            answers.update(zip(keys, self._stepper.advance(stepped), strict=True))
        return [answers[one.key] for one in advances]

    def forget(self, key: Hashable) -> None:
        """Drop a stream's cache. If the stream goes on, its history rebuilds it."""
        self._stepper.slots.forget(key)
        if self._overlaps:
            self._overlaps.forget(key)

    def shrink_caches(self) -> bool:
        """Give every cache's memory back, and leave room for half as many. Say if that helped."""
        if self._on_gpu:
            return False  # it is the host that is short
        smaller = self._stepper.emptied(len(self._stepper.slots) // 2)
        if helps := smaller.capacity < self._stepper.capacity:
            self._stepper = smaller
        return (self._overlaps is not None and self._overlaps.shrink()) or helps

    def regrow_caches(self) -> None:
        """After shrinking, double the room once it is nearly all taken."""
        if self._overlaps:
            self._overlaps.regrow()
        old = self._stepper
        if old.capacity < old.full_capacity and len(old.slots) > 0.75 * old.capacity:
            self._stepper = old.emptied(2 * old.capacity)

    def cuda_graphs(self) -> tuple[list[tuple[int, int]], list[int]]:
        """The shapes that were captured: batches as (sequences, steps), and steps as streams."""
        batches, caches = self._batches, self._stepper.caches
        return list(getattr(batches, "graphs", ())), list(getattr(caches, "graphs", ()))

    def run_each_plan(self, steps: Steps) -> list[Floats]:
        """Answer for a short sequence by each batch plan, even those that are kept closed."""
        return self._batches.run_each_plan(steps)

    def classify_cost(self, sequences: Sequence[Steps]) -> int:
        """About how many multiply-adds `classify` takes."""
        if self._readout == "last":
            return sum(min(len(steps), self._field) for steps in sequences) * self._batch_step_cost
        return sum(map(len, sequences)) * self._batch_step_cost

    def advance_cost(self, advances: Sequence[Advance]) -> int:
        unusual = self._unusual(advances)
        stepped, recomputed = len(advances) - len(unusual), 0
        for advance in unusual:
            if self._suits_a_cache(advance):
                stepped += self._stepper.steps_to_run(advance)
            elif advance.wanted:
                recomputed += self._steps_in_windows(advance)
        return stepped * self._stream_step_cost + recomputed * self._batch_step_cost

    def _answer_from_steps(self, advances: list[Advance]) -> dict[Hashable, Floats]:
        slots, overlaps = self._stepper.slots, self._overlaps
        shared: list[Advance] = []
        whole: list[Advance] = []
        for one in advances:
            if one.wanted or slots.cached_up_to(one.key) > one.offset:
                slots.forget(one.key)
            if self._solo:
                self._solo.skip(one.key)
            (shared if overlaps and overlaps.admits(one) else whole).append(one)
        rows = iter(self.classify([window for one in whole for window in self._windows(one)]))
        answers = {one.key: self._pick(one, rows) for one in whole}
        if overlaps and shared:
            answers.update(zip([one.key for one in shared], overlaps.answer(shared), strict=True))
        return answers

    def _unusual(self, advances: Sequence[Advance]) -> list[Advance]:
        """A shortcut: all but the single steps that go straight on from their caches."""
        find, pooled = self._stepper.slots.find, self._readout == "pooled"
        return [
            one
            for one in advances
            if len(one.steps) > 1
            or not (one.wanted and (held := find(one.key)) and held[1] == one.offset)
            or (pooled and one.offset >= one.history.window)
        ]

    def _suits_a_cache(self, advance: Advance) -> bool:
        """If not, the batch plan answers it, from the stream's raw steps."""
        wanted, count = advance.wanted, len(advance.steps)
        if not wanted:
            return False
        if self._readout != "pooled":
            count = min(count, wanted[-1] - wanted[0] + self._field)
        elif advance.offset + count > advance.history.window:
            return False  # cached activations have seen steps that the window has since dropped
        # Rebuilding a cache is left out of this, since later chunks gain from it.
        return count == 1 or (
            count * self._stream_step_cost < self._steps_in_windows(advance) * self._batch_step_cost
        )

    def _steps_in_windows(self, advance: Advance) -> int:
        wanted, window = advance.wanted, advance.history.window
        if self._readout == "per_step":
            return wanted[-1] - wanted[0] + window
        return len(wanted) * (min(window, wanted[-1]) if self._readout == "pooled" else window)

    def _windows(self, advance: Advance) -> list[Steps]:
        """The sequences whose batch answers are the wanted ones."""
        wanted, window = advance.wanted, advance.history.window
        if not wanted:
            return []
        start = max(0, wanted[0] - window)
        steps = advance.steps_from(start)
        if self._readout == "per_step":
            return [steps[: wanted[-1] - start]]
        return [steps[max(0, end - window) - start : end - start] for end in wanted]

    def _pick(self, advance: Advance, answers: Iterator[Floats]) -> Floats:
        """Take this stream's answers from those to `_windows`."""
        wanted = advance.wanted
        if not wanted:
            return self._stepper.no_answers
        if self._readout == "per_step":
            return next(answers)[np.subtract(wanted, wanted[-1] + 1)]
        return np.array(list(islice(answers, len(wanted))))

    def _classify_in_pieces(self, steps: Steps) -> Floats:
        key, count = object(), len(steps)
        per_step = self._readout == "per_step"
        wanted = range(1 if per_step else count, count + 1)
        [answers] = self._stepper.advance([Advance(key, 0, History(1, steps[:0]), steps, wanted)])
        self.forget(key)
        return answers if per_step else answers.ravel()
