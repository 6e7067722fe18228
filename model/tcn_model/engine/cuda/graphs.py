"""Plans of one fixed shape, which a GPU replays as a CUDA graph, in a single launch."""

import logging
from collections.abc import Callable, Mapping

import numpy as np
import onnx
from onnxruntime import OrtValue

from tcn_model.arrays import Array, Floats
from tcn_model.engine.bindings import States, bind_states
from tcn_model.engine.provider import Cuda
from tcn_model.graph.writer import updated

Feed = Mapping[str, Array]

log = logging.getLogger(__name__)


class CudaGraph:
    """Has a session to itself: a replay reuses scratch memory that any other run could free."""

    def __init__(
        self,
        provider: Cuda,
        plan: onnx.ModelProto,
        states: States,
        example: Feed,
        result_shape: tuple[int, ...],
    ) -> None:
        """This runs the example several times over, since that is how a graph is captured."""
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
    """The graph, if its replay is right. An operator with no CUDA kernel rules a capture out."""
    try:
        graph = make()
        error = np.abs(replay(graph) - expected).max()
    except Exception as failure:  # ONNX Runtime's errors share no narrower base
        log.warning("Running without a CUDA graph: %s", " ".join(str(failure).split())[:300])
        return None
    if not error <= provider.tolerance:
        log.warning("Running without a CUDA graph: its answers were off by %.2g", error)
        return None
    return graph


def with_shapes(plan: onnx.ModelProto, feed: Feed) -> onnx.ModelProto:
    """Fixed shapes fold away the nodes that measure tensors, which would run on the host."""
    fixed = onnx.ModelProto()
    fixed.CopyFrom(plan)
    for declared in fixed.graph.input:
        if declared.name in feed:
            sizes = feed[declared.name].shape
            for axis, size in zip(declared.type.tensor_type.shape.dim, sizes, strict=True):
                axis.dim_value = size
    return fixed
