"""Sends each piece of work to the plan that does it best."""

from collections.abc import Hashable, Sequence

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.graph.model_file import ModelParts
from tcn_model.runtime.batches import BatchRunner
from tcn_model.runtime.history import History
from tcn_model.runtime.provider import Provider
from tcn_model.runtime.stepper import Advance, Stepper

_LONGEST_WHOLE = 2**21  # values in a layer; longer sequences run in pieces, as streams do
_STEP_OVERHEAD = 5_000  # multiply-adds that take as long as moving one step about


class Engine:
    """Works on checked arrays, and may be called from several threads."""

    def __init__(
        self, parts: ModelParts, provider: Provider, threads: int, cache_bytes: int
    ) -> None:
        self._readout = parts.spec.readout
        self._classes = len(parts.spec.classes)
        self._field = parts.program.receptive_field
        self._batches = BatchRunner(parts, provider, threads)
        self._stepper = Stepper(parts, provider, cache_bytes)
        self._longest_whole = _LONGEST_WHOLE // parts.program.widest
        self._batch_step_cost = self._batches.step_cost + _STEP_OVERHEAD
        self._stream_step_cost = parts.program.multiply_adds + _STEP_OVERHEAD

    def classify(self, sequences: Sequence[Steps]) -> list[Floats]:
        """[classes] for each sequence, or [time, classes] from a model that labels each step."""
        longest = self._longest_whole
        if self._readout == "last" or max(map(len, sequences), default=0) <= longest:
            return self._batches.run(sequences)
        whole = iter(self._batches.run([steps for steps in sequences if len(steps) <= longest]))
        return [
            next(whole) if len(steps) <= longest else self._classify_in_pieces(steps)
            for steps in sequences
        ]

    def advance(self, advances: Sequence[Advance]) -> list[Floats]:
        """[wanted, classes] for each stream, which must appear only once."""
        uncached = self._need_no_cache(advances)
        if not any(uncached):
            return self._stepper.advance(advances)

        classes = self._classes
        windows: list[Steps] = []
        cached = []
        for advance, recompute in zip(advances, uncached, strict=True):
            if recompute:
                self.forget(advance.key)
                windows += _windows(advance)
            else:
                cached.append(advance)
        from_cache, from_windows = iter(self._stepper.advance(cached)), iter(self.classify(windows))
        return [
            np.array([next(from_windows) for _ in advance.wanted], np.float32).reshape(-1, classes)
            if recompute
            else next(from_cache)
            for advance, recompute in zip(advances, uncached, strict=True)
        ]

    def forget(self, key: Hashable) -> None:
        """Drop a stream's cache. If the stream goes on, its history rebuilds it."""
        self._stepper.slots.forget(key)

    def shrink_caches(self) -> bool:
        """Give every cache's memory back, and leave room for half as many. Say if that helped."""
        smaller = self._stepper.emptied(len(self._stepper.slots) // 2)
        if helps := smaller.capacity < self._stepper.capacity:
            self._stepper = smaller
        return helps

    def regrow_caches(self) -> None:
        """After shrinking, double the room once it is nearly all taken."""
        old = self._stepper
        if old.capacity < old.full_capacity and len(old.slots) > 0.75 * old.capacity:
            self._stepper = old.emptied(2 * old.capacity)

    def classify_cost(self, sequences: Sequence[Steps]) -> int:
        """About how many multiply-adds `classify` takes."""
        if self._readout == "last":
            return sum(min(len(steps), self._field) for steps in sequences) * self._batch_step_cost
        return sum(map(len, sequences)) * self._batch_step_cost

    def advance_cost(self, advances: Sequence[Advance]) -> int:
        recomputed = stepped = 0
        for advance, recompute in zip(advances, self._need_no_cache(advances), strict=True):
            if recompute:
                recomputed += len(advance.wanted) * advance.history.window
            elif self._stepper.slots.holds(advance.key, advance.offset):
                stepped += len(advance.steps)
            else:
                stepped += len(advance.history) + len(advance.steps)
        return recomputed * self._batch_step_cost + stepped * self._stream_step_cost

    def _need_no_cache(self, advances: Sequence[Advance]) -> list[bool]:
        if self._readout == "pooled":
            # Cached activations have seen steps that a full window has since dropped.
            return [one.offset + len(one.steps) > one.history.window for one in advances]
        if self._readout == "last":
            # The chunk alone decides the answer, and the batch plan skips most of it.
            field = self._field
            return [len(one.steps) >= field and len(one.wanted) <= 1 for one in advances]
        return [False] * len(advances)

    def _classify_in_pieces(self, steps: Steps) -> Floats:
        key, count = object(), len(steps)
        per_step = self._readout == "per_step"
        wanted = range(1 if per_step else count, count + 1)
        [answers] = self._stepper.advance([Advance(key, 0, History(1, steps[:0]), steps, wanted)])
        self.forget(key)
        return answers if per_step else answers.ravel()


def _windows(advance: Advance) -> list[Steps]:
    if not advance.wanted:
        return []
    steps = np.concatenate([advance.history.steps(), advance.steps])
    ends = [at - advance.offset + len(advance.history) for at in advance.wanted]
    return [steps[max(0, end - advance.history.window) : end] for end in ends]
