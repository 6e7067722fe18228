"""Answers a pooled stream's full windows, with the early layers' work shared between them.

A window's batch answer sees zeros before its start. But past the early stage's reach from there,
that stage's signal is *steady*: the same in every window that holds the step. So it is run only on
a window's first steps, and on those that are new since the last answer.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.batches import BatchRunner
from tcn_model.engine.provider import Provider
from tcn_model.engine.stepper import Advance
from tcn_model.graph.model_file import ModelParts

_MOST_VALUES = 2**21  # of the signal: in one run, and for one chunk
_MOST_RERUN = 0.8  # the share of a window, past which the whole model is as quick


class _Kept(NamedTuple):
    """A stream's last answered window."""

    end: int
    steps: bytes = b""
    steady: Floats | None = None  # [window - reach, width]


class Overlaps:
    def __init__(
        self, early: ModelParts, late: ModelParts, provider: Provider, threads: int, room: int
    ) -> None:
        """What is kept takes at most `room` bytes. Streams past that are not shared."""
        self._early = BatchRunner(early, provider, threads)
        self._late = BatchRunner(late, provider, threads)
        self._window, self._reach = late.spec.window, early.program.receptive_field - 1
        self._most_steps = _MOST_VALUES // late.program.input.width
        step_bytes = 4 * late.program.input.width + 8 * early.program.input.width
        self._capacity = self._full_capacity = room // (self._window * step_bytes)
        self._kept: dict[Hashable, _Kept] = {}

    def admits(self, advance: Advance) -> bool:
        """Whether its answers come close enough together. This notes where they come."""
        wanted, window = advance.wanted, self._window
        if not wanted or advance.history.window != window or wanted[0] < window:
            return False
        last = self._kept.get(advance.key)
        if not last and len(self._kept) >= self._capacity:
            return False
        hop = (wanted[-1] - (last.end if last else wanted[0] - window)) / len(wanted)
        is_close = hop + 2 * self._reach < _MOST_RERUN * window
        admitted = is_close and wanted[-1] - wanted[0] + window <= self._most_steps
        if not (admitted and last):
            self._kept[advance.key] = _Kept(wanted[-1])
        return admitted

    def answer(self, advances: Sequence[Advance]) -> list[Floats]:
        """[wanted, classes] for each of these, which it has admitted."""
        at_once = max(1, self._most_steps // self._window)
        windows = (
            window
            for start in range(0, len(advances), at_once)
            for window in self._windows(advances[start : start + at_once])
        )
        rows: list[Floats] = []
        while some := list(islice(windows, at_once)):
            openings = self._early.run([steps for steps, _ in some])
            signals = [np.concatenate([a, b]) for a, (_, b) in zip(openings, some, strict=True)]
            rows += self._late.run(signals)
        answers = iter(rows)
        return [np.array(list(islice(answers, len(one.wanted)))) for one in advances]

    def forget(self, key: Hashable) -> None:
        self._kept.pop(key, None)

    def shrink(self) -> bool:
        """Drop all that is kept, and leave room for half as much. Say if there was any."""
        if held := len(self._kept):
            self._capacity, self._kept = held // 2, {}
        return held > 0

    def regrow(self) -> None:
        if len(self._kept) >= 0.75 * self._capacity:
            self._capacity = min(2 * self._capacity + 1, self._full_capacity)

    def _windows(self, advances: Sequence[Advance]) -> Iterator[tuple[Steps, Floats]]:
        """For each wanted window, its first steps and the steady signal for all the others."""
        window, reach = self._window, self._reach
        spans = [one.steps_from(one.wanted[0] - window) for one in advances]
        spans = [
            steps[: one.wanted[-1] - one.wanted[0] + window]
            for one, steps in zip(advances, spans, strict=True)
        ]
        known = list(map(self._known, advances, spans))
        news = self._early.run([steps[len(old) :] for steps, old in zip(spans, known, strict=True)])
        for one, steps, old, new in zip(advances, spans, known, news, strict=True):
            steady = np.concatenate([old, new[reach:]]) if len(old) else new[reach:]
            if one.key in self._kept:
                last = steady if len(steps) == window else steady[reach - window :].copy()
                self._kept[one.key] = _Kept(one.wanted[-1], steps[-window:].tobytes(), last)
            for end in one.wanted:
                start = end - one.wanted[0]
                yield steps[start : start + reach], steady[start : start + window - reach]

    def _known(self, advance: Advance, steps: Steps) -> Floats | tuple[()]:
        """The steady signal that the last window shares with the first of the wanted ones."""
        last = self._kept.get(advance.key)
        if not last or last.steady is None:
            return ()
        moved = advance.wanted[0] - last.end
        shared = steps[: self._window - moved].tobytes()
        # The last answer may have been for steps that were then refused.
        if 0 < moved < len(last.steady) and last.steps.endswith(shared):
            return last.steady[moved:]
        return ()
