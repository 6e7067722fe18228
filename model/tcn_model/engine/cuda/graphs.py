"""Plans of one fixed shape, which a GPU replays as a CUDA graph, in a single launch."""

import logging
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import onnx
from onnxruntime import OrtValue

from tcn_model.arrays import Array, Floats
from tcn_model.engine.bindings import States, bind_states
from tcn_model.engine.provider import Cuda, describe_failure
from tcn_model.graph.writer import updated

Feed = Mapping[str, Array]

log = logging.getLogger(__name__)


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
