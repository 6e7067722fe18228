"""Running reductions over time, for the streams of a pooled model."""

from itertools import accumulate

import numpy as np

from tcn_model.arrays import Floats, Indices
from tcn_model.graph.program import Program


class RunningPool:
    """Each slot's sums and maxima so far, in float64 so that long streams don't drift."""

    def __init__(self, program: Program, slots: int) -> None:
        ends = list(accumulate(signal.width for signal, _ in program.outputs))
        self._parts = [
            (slice(end - signal.width, end), reduction)
            for (signal, reduction), end in zip(program.outputs, ends, strict=True)
            if reduction != "last"
        ]
        self._initial = np.zeros(ends[-1])
        for columns, reduction in self._parts:
            self._initial[columns] = -np.inf if reduction == "max" else 0
        self._totals = np.zeros((slots, ends[-1]))

    def clear(self, slot: int) -> None:
        self._totals[slot] = self._initial

    def absorb(
        self,
        slots: Indices,
        offsets: Indices,
        counts: Indices,
        features: Floats,  # [steps, streams, features]
        wanted: tuple[list[int], list[int]],
    ) -> Floats:
        """Take in new steps, and give the head's input at each wanted (step, stream)."""
        steps = np.array([*(counts - 1).tolist(), *wanted[0]])
        streams = np.array([*range(len(slots)), *wanted[1]])
        only_the_end = steps.min() == len(features) - 1
        before = self._totals[slots[streams]]
        totals = features[steps, streams].astype(np.float64)
        for columns, reduction in self._parts:
            fold = np.maximum if reduction == "max" else np.add
            part = features[:, :, columns]
            if only_the_end:
                new = fold.reduce(part, axis=0)[streams]
            else:
                new = fold.accumulate(part, axis=0)[steps, streams]
            fold(before[:, columns], new, out=totals[:, columns])
        self._totals[slots] = totals[: len(slots)]

        seen = offsets[streams] + steps + 1
        for columns, reduction in self._parts:
            if reduction == "mean":
                totals[:, columns] /= seen[:, None]
        return totals[len(slots) :].astype(np.float32)
