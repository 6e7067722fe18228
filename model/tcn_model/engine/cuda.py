"""Runs batches and streams on a GPU, as CUDA graphs where it can.

A CUDA graph replays a plan of one fixed shape in a single launch. cuDNN's convolutions are the
fastest, but plan again at each change of shape, for some 100 ms. So they serve a few shapes that
are captured at load, and matrix products serve whatever doesn't fit those.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import onnx
from onnxruntime import OrtValue

from tcn_model.arrays import Array, Floats, Steps
from tcn_model.engine.batches import as_planned, planned_window, step_cost
from tcn_model.engine.bindings import States, bind_states
from tcn_model.engine.caches import Caches, Numbers, step_feed
from tcn_model.engine.device_thread import confine
from tcn_model.engine.probes import plausible_frames
from tcn_model.engine.provider import Cuda, describe_failure
from tcn_model.engine.tiles import Tiling, stack
from tcn_model.graph.model_file import ModelParts
from tcn_model.graph.writer import updated
from tcn_model.plans.batch_plans import write_batch_plan
from tcn_model.plans.fp16 import halved
from tcn_model.plans.layouts import Planes, Rows
from tcn_model.plans.stream_plans import write_step_plan

Feed = Mapping[str, Array]

log = logging.getLogger(__name__)

Shape = tuple[int, int]  # sequences and steps

MOST_CACHE_BYTES = 6 * 2**30  # CUDA's Gather counts a tensor's values in 31 bits


class CudaGraph:
    """Replays one plan, in a session of its own: any other run could free its scratch memory."""

    def __init__(
        self,
        provider: Cuda,
        plan: onnx.ModelProto,
        states: States,
        example: Feed,
        result_shape: tuple[int, ...],
    ) -> None:
        """Capture the plan, which runs the example several times over."""
        self._session = provider.open(with_shapes(plan, example), captured=True)
        self._binding = bind_states(self._session, states)
        self._inputs: dict[str, OrtValue] = {}
        for name, array in example.items():
            self._inputs[name] = provider.allocate(array.shape, array.dtype)
            self._binding.bind_ortvalue_input(name, self._inputs[name])
        self._result = provider.allocate(result_shape, np.dtype(np.float32))
        [output] = (one.name for one in plan.graph.output if one.name not in map(updated, states))
        self._binding.bind_ortvalue_output(output, self._result)
        self.run(example)

    def run(self, feed: Feed) -> Floats:
        for name, array in feed.items():
            self._inputs[name].update_inplace(array)
        self._session.run_with_iobinding(self._binding)
        return np.array(self._result.numpy())


def capture(
    provider: Cuda,
    make: Callable[[], CudaGraph],
    replay: Callable[[CudaGraph], Floats],
    expected: Floats,
) -> CudaGraph | None:
    """Make a graph and check its replay. One that fails is left out, with a warning."""
    try:
        graph = make()
        error = np.abs(replay(graph) - expected).max()
    except Exception as failure:  # ONNX Runtime's errors share no narrower base
        log.warning("Running without a CUDA graph: %s", describe_failure(failure))
        return None
    if not error <= provider.tolerance:
        log.warning("Running without a CUDA graph: its answers were off by %.2g", error)
        return None
    return graph


def fit_sizes(sizes: Sequence[int], most: int) -> list[int]:
    """Cut graphs' sizes down to `most`. Each keeps its own memory, so none is near the largest."""
    most = min(most, max(sizes, default=0))
    return [*(size for size in sizes if 2 * size <= most), most] if most else []


def with_shapes(plan: onnx.ModelProto, feed: Feed) -> onnx.ModelProto:
    """Fix a plan's shapes, which folds away the nodes that would measure tensors on the host."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(plan)
    for declared in fixed.graph.input:
        if declared.name in feed:
            sizes = feed[declared.name].shape
            for axis, size in zip(declared.type.tensor_type.shape.dim, sizes, strict=True):
                axis.dim_value = size
    return fixed


class CudaBatchRunner:
    """Runs whole sequences: by a captured graph if one fits them, or else by matrix products."""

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
        convolving, window = write(Planes), planned_window(parts)
        for steps in sorted({-(-window // 2), window}):
            for count in fit_sizes(provider.captured_batches, most_steps // steps):
                self._capture(provider, convolving, (count, steps))

    def run(self, sequences: Sequence[Steps]) -> list[Floats]:
        """Answer [classes] for each, or [frames, classes] from a model that labels each step."""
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
        """Choose the smallest graph for them, or for most of them, unless it is mostly padding."""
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
        probes = [plausible_frames(self._parts.spec, steps, seed) for seed in range(min(count, 2))]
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


class CudaCaches(Caches):
    """Keeps streams' caches in a GPU's memory, with a graph for a step of each of a few sizes."""

    _many_streams = None  # a GPU's cost is in launching nodes

    def __init__(self, parts: ModelParts, provider: Cuda, slots: int) -> None:
        super().__init__(parts, provider, slots + 1)
        self.capacity = self._spare = slots  # the last is for rows that only fill a graph's shape
        self.graphs: dict[int, CudaGraph] = {}  # by their streams, fewest first
        plan = write_step_plan(parts, self._layout)
        probe = plausible_frames(parts.spec, 3)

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

    def step(self, slots: Numbers, offsets: Numbers, steps: Steps) -> Floats:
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
        slots: Numbers,
        offsets: Numbers,
        steps: Steps,
    ) -> Floats:
        count = len(slots)
        cursors = np.zeros((2, size), np.int64)
        cursors[:, :count] = slots, offsets
        cursors[0, count:] = self._spare
        padded = np.zeros((size, *steps.shape[1:]), steps.dtype)
        padded[:count] = steps
        return graph.run(step_feed(cursors[0], cursors[1], padded))[:count]
