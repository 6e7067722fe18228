"""Runs whole sequences on a GPU.

cuDNN's convolutions are the fastest, but plan again at each change of shape, for some 100 ms. So
they serve a few shapes, captured at load, and matrix products serve whatever doesn't fit those.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx

from tcn_model.arrays import Array, Floats, Steps
from tcn_model.engine.batches import as_planned, step_cost
from tcn_model.engine.cuda.device_thread import confine
from tcn_model.engine.cuda.graphs import CudaGraph, capture, fit_sizes
from tcn_model.engine.probes import plausible_steps
from tcn_model.engine.provider import Cuda
from tcn_model.engine.tiles import Tiling, stack
from tcn_model.graph.model_file import ModelParts
from tcn_model.plans.batch_plan import write_batch_plan
from tcn_model.plans.fp16 import halved
from tcn_model.plans.layouts import Planes, Rows

Shape = tuple[int, int]  # sequences and steps


class CudaBatchRunner:
    def __init__(self, parts: ModelParts, provider: Cuda) -> None:
        self._parts = parts
        self.step_cost = step_cost(parts)
        most_steps = provider.tile_values // parts.program.widest
        self._tiling = Tiling(most_steps, provider.run_overhead // self.step_cost)
        # Matrix products pad each sequence by a layer's reach, and lay its taps side by side.
        layers, strided = parts.program.convolutions, parts.spec.readout == "last"
        self._reach = max((one.kernel if strided else one.reach for one in layers), default=0)
        widest = max([parts.program.widest, *(one.weight[0].size for one in layers)])
        self._most_padded = provider.tile_values // widest

        def write(layout: type[Rows]) -> onnx.ModelProto:
            plan = write_batch_plan(parts, layout, ragged=True)
            return halved(plan) if provider.precision == "fp16" else plan

        self._any_shape = confine(partial(provider.open, write(Rows)))
        self.graphs: dict[Shape, CudaGraph] = {}  # shortest first, and then fewest
        convolving, window = write(Planes), parts.spec.window
        for steps in sorted({-(-window // 2), window}):
            for count in fit_sizes(provider.captured_batches, most_steps // steps):
                self._capture(provider, convolving, (count, steps))

    def run(self, sequences: Sequence[Steps]) -> list[Floats]:
        """[classes] for each sequence, or [time, classes] from a model that labels each step."""
        sequences = as_planned(self._parts, sequences)
        lengths = list(map(len, sequences))
        answers: list[Floats] = [None] * len(sequences)  # type: ignore[list-item]
        per_step = self._parts.spec.readout == "per_step"
        for tile in self._tiling.split(lengths) if sequences else ():
            while tile:
                rows = self._run_some([sequences[index] for index in tile])
                for index, row in zip(tile, rows, strict=False):
                    answers[index] = row[: lengths[index]] if per_step else row
                tile = tile[len(rows) :]
        return answers

    def run_each_plan(self, steps: Steps) -> list[Floats]:
        """Answer by the plan for any shape, against which each graph was checked."""
        return [self._run_any_shape([*as_planned(self._parts, [steps])])[0]]

    def _run_some(self, sequences: list[Steps]) -> Floats:
        """Answer for as many of these, from the longest on, as one run takes."""
        shape = self._choose_shape(len(sequences), len(sequences[0]))
        if shape is None:
            count = max(1, self._most_padded // (len(sequences[0]) + self._reach))
            return self._run_any_shape(sequences[:count])
        sequences = sequences[: shape[0]]
        return self.graphs[shape].run(_padded(sequences, shape))[: len(sequences)]

    def _run_any_shape(self, sequences: list[Steps]) -> Floats:
        lengths = list(map(len, sequences))
        feed = {"sequences": stack(sequences, lengths), "lengths": np.array(lengths)}
        answers: Floats = self._any_shape.run(None, feed)[0]
        return answers

    def _choose_shape(self, count: int, longest: int) -> Shape | None:
        """The smallest that holds them, or the most of them; unless it would be mostly padding."""
        steps = next((steps for _, steps in self.graphs if steps >= longest), None)
        if steps is None:
            return None
        sizes = [size for size, length in self.graphs if length == steps]
        size = next((size for size in sizes if size >= count), sizes[-1])
        real = min(size, count) * longest
        if size * steps > 2 * real + self._tiling.most_padding or (size == 1 < count):
            return None
        return size, steps

    def _capture(self, provider: Cuda, plan: onnx.ModelProto, shape: Shape) -> None:
        count, steps = shape
        probes = [plausible_steps(self._parts.spec, steps, seed) for seed in range(min(count, 2))]
        expected = self._run_any_shape(probes)
        blank, result_shape = _padded([probes[0][:1]], shape), (count, *expected.shape[1:])
        graph = capture(
            provider,
            partial(confine, partial(CudaGraph, provider, plan, {}, blank, result_shape)),
            lambda graph: graph.run(_padded(probes, shape))[: len(probes)],
            expected,
        )
        if graph:
            self.graphs[shape] = graph


def _padded(sequences: list[Steps], shape: Shape) -> dict[str, Array]:
    first = sequences[0]
    stacked = np.zeros((*shape, *first.shape[1:]), first.dtype)
    lengths = np.ones(shape[0], np.int64)  # a mean needs a step
    for index, steps in enumerate(sequences):
        stacked[index, : len(steps)] = steps
        lengths[index] = len(steps)
    return {"sequences": stacked, "lengths": lengths}
