"""Running reductions over time, for the streams of a pooled model."""

import numpy as np

from tcn_model.arrays import Array, Floats, Indices
from tcn_model.graph.program import Program

_FOLDS: dict[str, np.ufunc] = {"mean": np.add, "max": np.maximum}


class RunningPool:
    """Each slot's sums and maxima so far, in float64 so that long streams don't drift."""

    def __init__(self, program: Program, slots: int) -> None:
        self._folds: list[tuple[slice, np.ufunc]] = []
        end = 0
        for signal, reduction in program.outputs:
            start, end = end, end + signal.width
            if reduction in _FOLDS:
                self._folds.append((slice(start, end), _FOLDS[reduction]))
        self._totals = np.zeros((slots, end))

    def clear(self, slot: int) -> None:
        for columns, fold in self._folds:
            self._totals[slot, columns] = 0 if fold is np.add else -np.inf

    def absorb_step(self, slots: Indices, offsets: Indices, features: Floats) -> Floats:
        """Take in one step, [streams, features], and give the head's input."""
        self._totals[slots] = totals = self._added(slots, features)
        return self._head_input(totals, offsets[:, None] + 1)

    def absorb_chunk(
        self,
        slots: Indices,
        offsets: Indices,
        counts: Indices,
        features: Floats,  # [steps, streams, features]
        wanted: tuple[list[int], list[int]],
    ) -> Floats:
        """Take in chunks, and give the head's input at each wanted (step, stream)."""
        ends = len(slots)
        steps = np.array([*(counts - 1).tolist(), *wanted[0]])
        streams = np.array([*range(ends), *wanted[1]])
        only_the_end = steps.min() == len(features) - 1
        new = features[steps, streams]
        for columns, fold in self._folds:
            part, precision = features[:, :, columns], np.float64 if fold is np.add else None
            if only_the_end:
                new[:, columns] = fold.reduce(part, 0, precision)[streams]
            else:
                new[:, columns] = fold.accumulate(part, 0, precision)[steps, streams]
        totals = self._added(slots[streams], new)
        self._totals[slots] = totals[:ends]
        return self._head_input(totals[ends:], (offsets[streams] + steps + 1)[ends:, None])

    def _added(self, slots: Indices, new: Floats) -> Array:
        before, totals = self._totals[slots], new.astype(np.float64)
        for columns, fold in self._folds:
            fold(before[:, columns], totals[:, columns], out=totals[:, columns])
        return totals

    def _head_input(self, totals: Array, seen: Indices) -> Floats:
        for columns, fold in self._folds:
            if fold is np.add:
                totals[:, columns] /= seen
        return totals.astype(np.float32)
