"""Rewrites a batch plan to convolve in float16."""

import onnx
from onnx import TensorProto, helper

_PRODUCTS = {"Conv", "MatMul"}
# What keeps a float16 input's type: operators whose inputs are all values, and those that move one.
_COMBINING = {"Add", "Clip", "Concat", "Mul", "Relu", "Sigmoid", "Tanh"}
_MOVING = {"Gather", "MaxPool", "Pad", "Slice", "Squeeze", "Transpose", "Unsqueeze"}


def halved(plan: onnx.ModelProto) -> onnx.ModelProto:
    """Convolve in float16. Scaling, sums over time, the head and delicate operators stay as is."""
    nodes: list[onnx.NodeProto] = []
    halves: set[str] = set()
    casts: set[str] = set()

    def cast(tensor: str, to_half: bool) -> str:
        if not tensor or (tensor in halves) == to_half:
            return tensor
        name, element = f"{tensor}/cast", TensorProto.FLOAT16 if to_half else TensorProto.FLOAT
        if name not in casts:
            casts.add(name)
            nodes.append(helper.make_node("Cast", [tensor], [name], name, to=element))
        return name

    result = onnx.ModelProto()
    result.CopyFrom(plan)
    for node in result.graph.node:
        operator = node.op_type
        follows = operator in _COMBINING | _MOVING and not halves.isdisjoint(node.input)
        to_half = (operator in _PRODUCTS or follows) and not node.name.startswith("head/")
        for index, tensor in enumerate(node.input[: 1 if operator in _MOVING else None]):
            node.input[index] = cast(tensor, to_half)
        if to_half:
            halves.update(node.output)
        nodes.append(node)
    result.graph.ClearField("node")
    result.graph.node.extend(nodes)
    return result
