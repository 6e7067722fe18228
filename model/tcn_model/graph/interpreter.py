"""Reads a trunk's ONNX nodes as a causal program, or says which node can't stream and why."""

from typing import Any

import onnx
from onnx import NodeProto, numpy_helper

from tcn_model.errors import ModelFileError
from tcn_model.graph.operators import read_node
from tcn_model.graph.program import Input, Program, Signal, in_order
from tcn_model.graph.tensors import Refusal, Tensor, channel_axis
from tcn_model.spec import Reduction


class Interpreter:
    """Follows a sequence through a graph's nodes."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {"": None}  # each a Tensor, a Stack or a constant

    def run(self, graph: onnx.GraphProto) -> None:
        self.values |= {held.name: numpy_helper.to_array(held) for held in graph.initializer}
        for node in graph.node:
            try:
                results = self.read(node, [self.values[name] for name in node.input])
            except Refusal as refusal:
                raise ModelFileError(
                    f"node {node.name or node.output[0]!r} ({node.op_type}) can't stream: {refusal}"
                ) from refusal
            self.values.update(zip(node.output, results, strict=False))

    def read(self, node: NodeProto, inputs: list[Any]) -> list[Any]:
        return read_node(node, inputs)


class _TrunkInterpreter(Interpreter):
    def read(self, node: NodeProto, inputs: list[Any]) -> list[Any]:
        results = super().read(node, inputs)
        if any(isinstance(value, Tensor) and not value.has_steps for value in results):
            raise Refusal("it reduces over time, which only the readout may do")
        return results


def interpret(trunk: onnx.ModelProto, reductions: list[Reduction]) -> Program:
    """Read `trunk`, whose one input and whose outputs are all [batch, time, channels]."""
    graph = trunk.graph
    interpreter = _TrunkInterpreter()
    values = interpreter.values
    values[graph.input[0].name] = _read_input(graph.input[0])
    interpreter.run(graph)

    outputs = []
    for output, reduction in zip(graph.output, reductions, strict=True):
        tensor = values[output.name]
        if not (isinstance(tensor, Tensor) and _is_plain(tensor)):
            raise ModelFileError(
                f"tensor {output.name!r} can't stream: expected [batch, time, channels], "
                "with one step for each step of the input"
            )
        outputs.append((tensor.signal, reduction))
    signals = in_order(value.signal for value in values.values() if isinstance(value, Tensor))
    return Program(signals, tuple(outputs))


def _read_input(declared: onnx.ValueInfoProto) -> Tensor:
    tensor_type = declared.type.tensor_type
    if tensor_type.elem_type == onnx.TensorProto.INT64:
        return Tensor(Input(1, (), tokens=True), ("batch", "time"))
    return _time_major(Input(tensor_type.shape.dim[2].dim_value, (), tokens=False))


def _is_plain(tensor: Tensor) -> bool:
    return tensor.axes == _time_major(tensor.signal).axes and not (tensor.lead or tensor.overhang)


def _time_major(signal: Signal) -> Tensor:
    return Tensor(signal, ("batch", "time", channel_axis(signal.width)))
