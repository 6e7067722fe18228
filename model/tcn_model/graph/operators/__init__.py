"""Reads an ONNX node as what it does to a signal, by a table of readers.

A reader takes a node's inputs in order, and its attributes by name. So a setting that moved from
attribute to input between opsets, such as `axes`, arrives as the same parameter.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from onnx import NodeProto, helper

from tcn_model.graph.operators import axes, convolutions, per_step
from tcn_model.graph.tensors import Refusal, Stack, Tensor

READERS: dict[str, Callable[..., Tensor | Stack | list[Tensor]]] = {
    "AveragePool": partial(axes.pool, "mean"),
    "BatchNormalization": per_step.batch_norm,
    "Cast": per_step.cast,
    "Celu": per_step.celu,
    "Concat": axes.concat,
    "Conv": convolutions.conv,
    "DequantizeLinear": convolutions.dequantize,
    "Dropout": lambda x, *_, **__: x,
    "Flatten": axes.flatten,
    "Gather": axes.gather,
    "Gemm": per_step.gemm,
    "GlobalAveragePool": partial(axes.pool, "mean"),
    "GlobalMaxPool": partial(axes.pool, "max"),
    "GroupNormalization": per_step.norm_over_time,
    "Identity": lambda x: x,
    "InstanceNormalization": per_step.norm_over_time,
    "LayerNormalization": per_step.layer_norm,
    "LogSoftmax": partial(per_step.softmax, "LogSoftmax"),
    "MatMul": per_step.matmul,
    "MaxPool": partial(axes.pool, "max"),
    "Pad": convolutions.pad,
    "QLinearConv": convolutions.integer_conv,
    "QuantizeLinear": convolutions.quantize,
    "ReduceMax": partial(axes.reduce, "max"),
    "ReduceMean": partial(axes.reduce, "mean"),
    "ReduceSum": partial(axes.reduce, "sum"),
    "Reshape": axes.reshape,
    "Slice": axes.slice_,
    "Softmax": partial(per_step.softmax, "Softmax"),
    "Split": axes.split,
    "Squeeze": axes.squeeze,
    "Transpose": axes.transpose,
    "Unsqueeze": axes.unsqueeze,
}


def read_node(node: NodeProto, inputs: list[Any]) -> list[Any]:
    operator = node.op_type
    places = [at for at, value in enumerate(inputs) if isinstance(value, Tensor | Stack)]
    if not places:
        raise Refusal("it doesn't depend on the sequence; fold it into a constant")
    if node.domain or not (operator in READERS or operator in per_step.ELEMENTWISE):
        raise Refusal("it is not a known per-step operation or a causal convolution")
    if operator != "ReduceSum" and any(isinstance(value, Stack) for value in inputs):
        raise Refusal("its input is several tensors stacked, which can only be summed")
    if operator in per_step.ELEMENTWISE:
        return [per_step.elementwise(operator, *inputs, attributes=tuple(node.attribute))]

    attributes = {found.name: helper.get_attribute_value(found) for found in node.attribute}
    if operator == "Split" and len(node.output) > 1:  # before opset 18, this alone gives the count
        attributes["num_outputs"] = len(node.output)
    if operator == "Gather" and places == [1]:
        return [per_step.embed(*inputs, **attributes)]
    if operator != "Concat" and places != [0]:
        raise Refusal("its weights or settings depend on the sequence")
    result = READERS[operator](*inputs, **attributes)
    return result if isinstance(result, list) else [result]
