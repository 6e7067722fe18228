"""Small model files with known weights, built without PyTorch."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tcn_model.graph.model_file import join
from tcn_model.graph.writer import OPSET


def write_linear_model(path, description, weights, reduction, window=64):
    """Logits are each step times `weights`, or a token's row of them, reduced over time."""
    classes = len(description.classes)
    weights = [numpy_helper.from_array(np.asarray(weights, np.float32), "weights")]
    if description.vocabulary:
        node = helper.make_node("Gather", ["weights", "x"], ["y"])
        taken = TensorProto.INT64, ["batch", "time"]
    else:
        node = helper.make_node("MatMul", ["x", "weights"], ["y"])
        taken = TensorProto.FLOAT, ["batch", "time", len(description.channels)]
    trunk = _one_node(node, taken, ["batch", "time", classes], weights)
    if description.gaps:
        _take_gaps_as_zero(trunk.graph)
    node = helper.make_node("Sigmoid" if description.thresholds else "Softmax", ["x"], ["y"])
    head = _one_node(node, (TensorProto.FLOAT, ["rows", classes]), ["rows", classes])
    path.write_bytes(join(trunk, [reduction], head, description, pooled_window=window))
    return path


def _take_gaps_as_zero(graph):
    graph.initializer.append(numpy_helper.from_array(np.zeros((), np.float32), "zero"))
    graph.node[0].input[0] = "filled"
    graph.node.insert(0, helper.make_node("Where", ["gaps", "zero", "x"], ["filled"]))
    graph.node.insert(0, helper.make_node("IsNaN", ["x"], ["gaps"]))


def _one_node(node, taken, shape, weights=()):
    inputs = [helper.make_tensor_value_info("x", *taken)]
    outputs = [helper.make_tensor_value_info("y", TensorProto.FLOAT, shape)]
    graph = helper.make_graph([node], "one", inputs, outputs, weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", OPSET)])
