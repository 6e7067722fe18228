"""Streams' caches in a GPU's memory, with a CUDA graph for a step of each of a few sizes."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.caches import Caches, step_feed
from tcn_model.engine.cuda.graphs import CudaGraph, capture, fit_sizes
from tcn_model.engine.probes import plausible_steps
from tcn_model.engine.provider import Cuda
from tcn_model.graph.model_file import ModelParts
from tcn_model.plans.stream_plans import write_step_plan

MOST_CACHE_BYTES = 6 * 2**30  # CUDA's Gather counts a tensor's values in 31 bits


class CudaCaches(Caches):
    _many_streams = None  # a GPU's cost is in launching nodes

    def __init__(self, parts: ModelParts, provider: Cuda, slots: int) -> None:
        super().__init__(parts, provider, slots + 1)
        self.capacity = self._spare = slots  # the last is for rows that only fill a graph's shape
        self.graphs: dict[int, CudaGraph] = {}  # by their streams, fewest first
        plan = write_step_plan(parts, self._layout)
        probe = plausible_steps(parts.spec, 3)

        def play(step: Callable[[Sequence[int], Sequence[int], Steps], Floats]) -> Floats:
            self.clear([0])
            return np.stack([step([0], [at], probe[at : at + 1]) for at in range(len(probe))])

        def replay(size: int, graph: CudaGraph) -> Floats:
            return play(partial(self._replay, graph, size))

        self.clear([self._spare])
        expected = play(super().step)
        most = min(slots, provider.stream_rows(parts.program))
        for size in fit_sizes(provider.captured_steps, most):
            blank = step_feed([self._spare] * size, [0] * size, probe[[0] * size])
            make = partial(CudaGraph, provider, plan, self.states, blank, (size, self._classes))
            if graph := capture(provider, make, partial(replay, size), expected):
                self.graphs[size] = graph

    def lone_step(self, slot: int, offset: int, step: Steps) -> Floats:
        return self.step([slot], [offset], step)

    def step(self, slots: Sequence[int], offsets: Sequence[int], steps: Steps) -> Floats:
        """Replay the smallest graph that holds the streams, or the largest several times."""
        if not self.graphs:
            return super().step(slots, offsets, steps)
        size = next((size for size in self.graphs if size >= len(slots)), max(self.graphs))
        turns = [slice(start, start + size) for start in range(0, len(slots), size)]
        graph = self.graphs[size]
        return np.concatenate(
            [self._replay(graph, size, slots[turn], offsets[turn], steps[turn]) for turn in turns]
        )

    def _replay(
        self,
        graph: CudaGraph,
        size: int,
        slots: Sequence[int],
        offsets: Sequence[int],
        steps: Steps,
    ) -> Floats:
        count = len(slots)
        cursors = np.zeros((2, size), np.int64)
        cursors[:, :count] = slots, offsets
        cursors[0, count:] = self._spare
        padded = np.zeros((size, *steps.shape[1:]), steps.dtype)
        padded[:count] = steps
        return graph.run(step_feed(cursors[0], cursors[1], padded))[:count]
