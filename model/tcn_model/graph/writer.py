"""Builds ONNX graphs, node by node."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tcn_model.arrays import Array

OPSET = 20
IR_VERSION = 10

DOUBLE = onnx.TensorProto.DOUBLE
FLOAT = onnx.TensorProto.FLOAT
INT64 = onnx.TensorProto.INT64

Shape = Sequence[int | str | None]


def updated(state: str) -> str:
    return f"{state}_updated"


class GraphWriter:
    """Collects nodes, and names their tensors. A tensor is referred to by its name."""

    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="tcn")
        self._serial = count()

    def input(self, name: str, element: int, shape: Shape) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(self, name: str, tensor: str, shape: Shape | None = None) -> None:
        self._graph.node.append(helper.make_node("Identity", [tensor], [name], name))
        self._graph.output.append(helper.make_tensor_value_info(name, FLOAT, shape))

    def expose(self, tensor: str, element: int = FLOAT) -> None:
        """Add an output with no name of its own, which saves `output`'s copy where it can."""
        if any(tensor == known.name for known in (*self._graph.input, *self._graph.output)):
            tensor = self.node("Identity", tensor)
        self._graph.output.append(helper.make_tensor_value_info(tensor, element, None))

    def declare(self, tensor: str, element: int, shape: Shape) -> None:
        """State an inner tensor's type, so that the graph can be cut there."""
        if all(tensor != known.name for known in self._graph.value_info):
            self._graph.value_info.append(helper.make_tensor_value_info(tensor, element, shape))

    def node(
        self,
        operator: str,
        *inputs: str | Array | np.generic | list[int],
        copied: Sequence[onnx.AttributeProto] = (),
        **attributes: Any,
    ) -> str:
        """Add a node with one output. Inputs that aren't names become constants."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        name = f"{operator}_{next(self._serial)}"
        node = helper.make_node(operator, names, [name], name, **attributes)
        node.attribute.extend(copied)
        self._graph.node.append(node)
        return name

    def joined(self, tensors: Sequence[str], axis: int = 1) -> str:
        return self.node("Concat", *tensors, axis=axis) if len(tensors) > 1 else tensors[0]

    def split(self, tensor: str, sizes: str | list[int], count: int, axis: int) -> list[str]:
        if count == 1:
            return [tensor]
        self.node("Split", tensor, sizes, axis=axis)
        node = self._graph.node[-1]
        node.output.extend(f"{node.name}_{index}" for index in range(1, count))
        return list(node.output)

    def overwrite(self, state: str, places: str, rows: str) -> None:
        """Write rows into an input. A caller binds the output `updated(state)` to its memory.

        ScatterND then works in place, so no other node may stand between it and that output.
        """
        name = updated(state)
        self._graph.node.append(helper.make_node("ScatterND", [state, places, rows], [name], name))
        self._graph.output.append(next(one for one in self._graph.input if one.name == state))
        self._graph.output[-1].name = name

    def include(self, part: onnx.ModelProto, source: str, prefix: str) -> list[str]:
        """Copy in a graph that has one input, feed it `source`, and return its outputs."""
        renamed = {part.graph.input[0].name: source, "": ""}

        def rename(names: Sequence[str]) -> list[str]:
            return [renamed.get(name, f"{prefix}/{name}") for name in names]

        # Names, operators and values only: the exporter's annotations hold local file paths.
        for weights in part.graph.initializer:
            name = f"{prefix}/{weights.name}"
            self._constant(numpy_helper.to_array(weights), name)
        for original in part.graph.node:
            outputs = rename(original.output)
            node = helper.make_node(
                original.op_type,
                rename(original.input),
                outputs,
                outputs[0],
                domain=original.domain,
            )
            node.attribute.extend(original.attribute)
            self._graph.node.append(node)
        return rename([output.name for output in part.graph.output])

    def finish(self) -> onnx.ModelProto:
        return helper.make_model(
            self._graph,
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
            producer_name="tcn-service",
        )

    def _constant(self, value: Array | np.generic | list[int], name: str | None = None) -> str:
        name = name or f"constant_{next(self._serial)}"
        array = np.array(value, np.int64) if isinstance(value, list) else np.asarray(value)
        self._graph.initializer.append(numpy_helper.from_array(array, name))
        return name
