"""Follows a sequence through a whole exported graph, working out its constants on the way.

Exporters leave arithmetic on weights and on shapes in the graph. A model file has neither, so this
is apart from the interpreter that loading uses.
"""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, helper
from onnx.reference import ReferenceEvaluator

from tcn_model.graph.interpreter import Interpreter
from tcn_model.graph.operators.per_step import ELEMENTWISE
from tcn_model.graph.tensors import ANY_BATCH, ANY_LENGTH, Refusal, Stack, Tensor

_SIZED_BY_INPUT = {"ConstantOfShape", "Expand", "Range", "Tile"}
_MALFORMED = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class FoldingInterpreter(Interpreter):
    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._made_up: set[str] = set()  # constants that come from a free axis's stand-in size
        self.readouts: dict[str, int] = {}  # a reduction's output, and its input's time axis

    def read(self, node: NodeProto, inputs: list[Any]) -> list[Any]:
        try:
            if node.op_type == "If" and isinstance(inputs[0], np.ndarray):
                return self._read_branch(node, "then_branch" if inputs[0] else "else_branch")
            if node.op_type == "Shape" and isinstance(inputs[0], Tensor):
                return [self._measure(node, inputs[0])]
            if any(isinstance(value, Tensor | Stack) for value in inputs):
                return self._follow(node, inputs)
            return self._fold(node, inputs)
        except _MALFORMED as error:
            raise Refusal(f"its inputs or settings are not valid ({error!s:.200})") from None

    def _read_branch(self, node: NodeProto, name: str) -> list[Any]:
        branch = helper.get_node_attr_value(node, name)
        self.run(branch)
        return [self.values[output.name] for output in branch.output]

    def _measure(self, node: NodeProto, tensor: Tensor) -> Any:
        if tensor.batch == ANY_BATCH or tensor.length == ANY_LENGTH:
            self._made_up.update(node.output)
        bounds = {found.name: found.i for found in node.attribute}
        return np.array(tensor.shape, np.int64)[bounds.get("start") : bounds.get("end")]

    def _follow(self, node: NodeProto, inputs: list[Any]) -> list[Any]:
        if node.op_type in ELEMENTWISE and self._made_up.intersection(node.input):
            raise Refusal("it computes with the sequence's size, which a stream doesn't have")
        results = super().read(node, inputs)
        source, result = inputs[0], results[0]
        summarised = isinstance(result, Tensor) and not result.has_steps
        if summarised and isinstance(source, Tensor) and "time" in source.axes:
            self.readouts[node.output[0]] = source.axes.index("time")
        return results

    def _fold(self, node: NodeProto, inputs: list[Any]) -> list[Any]:
        if self._made_up.intersection(node.input):
            if node.op_type in _SIZED_BY_INPUT:
                raise Refusal("it builds a tensor of the sequence's size, which a stream can't")
            self._made_up.update(node.output)
        feed = dict(zip(node.input, inputs, strict=True))
        graph = helper.make_graph(
            [node],
            "fold",
            [helper.make_empty_tensor_value_info(name) for name in feed if name],
            [helper.make_empty_tensor_value_info(name) for name in node.output],
        )
        return list(map(np.asarray, ReferenceEvaluator(graph, self._opsets).run(None, feed)))
