"""Reads a trunk's ONNX nodes as a causal program, or says which node can't stream and why."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, numpy_helper

from tcn_model.arrays import Array
from tcn_model.errors import ModelFileError
from tcn_model.graph.program import (
    Concatenation,
    Convolution,
    Elementwise,
    Embedding,
    Input,
    LayerNorm,
    Program,
    Selection,
    Signal,
)
from tcn_model.spec import Reduction

TIME_MAJOR = ("batch", "time", "channel")
CHANNEL_MAJOR = ("batch", "channel", "time")

ELEMENTWISE = frozenset(
    {"Abs", "Add", "Cast", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish"}
    | {"IsNaN", "LeakyRelu", "Log", "Max", "Min", "Mish", "Mul", "Neg", "PRelu", "Relu", "Selu"}
    | {"Sigmoid", "Softplus", "Sqrt", "Sub", "Tanh", "Where"}
)


class Refusal(Exception):
    """Why the node being read can't be part of a causal program."""


@dataclass(frozen=True)
class Tensor:
    """A signal as one ONNX tensor holds it."""

    signal: Signal
    axes: tuple[str, ...]
    lead: int = 0  # zero steps in front, padded for a convolution that is still to come
    overhang: int = 0  # steps past the end, left by a padded convolution for a Slice to trim

    def plain(self) -> Signal:
        if self.lead or self.overhang:
            raise Refusal("its input is padded along time, and so is not aligned with the sequence")
        return self.signal

    def holding(self, signal: Signal) -> "Tensor":
        return replace(self, signal=signal)


def interpret(trunk: onnx.ModelProto, reductions: list[Reduction]) -> Program:
    """Read `trunk`, whose one input and whose outputs are all [batch, time, channels]."""
    graph = trunk.graph
    values: dict[str, Tensor | Array | None] = {"": None}
    values |= {weights.name: numpy_helper.to_array(weights) for weights in graph.initializer}
    source = _read_input(graph.input[0])
    values[graph.input[0].name] = source
    signals = {source.signal: None}

    for node in graph.node:
        try:
            results = _read_node(node, [values[name] for name in node.input])
        except Refusal as refusal:
            raise ModelFileError(
                f"node {node.name!r} ({node.op_type}) can't stream: {refusal}"
            ) from None
        values.update(zip(node.output, results, strict=False))
        signals |= {result.signal: None for result in results}

    outputs = []
    for output, reduction in zip(graph.output, reductions, strict=True):
        tensor = values[output.name]
        if not isinstance(tensor, Tensor) or tensor != Tensor(tensor.signal, TIME_MAJOR):
            raise ModelFileError(
                f"tensor {output.name!r} can't stream: expected [batch, time, channels], "
                "with one step for each step of the input"
            )
        outputs.append((tensor.signal, reduction))
    return Program(tuple(signals), tuple(outputs))


def _read_input(declared: onnx.ValueInfoProto) -> Tensor:
    tensor_type = declared.type.tensor_type
    if tensor_type.elem_type == onnx.TensorProto.INT64:
        return Tensor(Input(1, (), tokens=True), ("batch", "time"))
    return Tensor(Input(tensor_type.shape.dim[2].dim_value, (), tokens=False), TIME_MAJOR)


def _read_node(node: NodeProto, inputs: list[Any]) -> list[Tensor]:
    if not any(isinstance(value, Tensor) for value in inputs):
        raise Refusal("it doesn't depend on the sequence; fold it into a constant")
    if node.op_type in ELEMENTWISE and not node.domain:
        return [_elementwise(node, inputs)]
    if node.op_type not in READERS or node.domain:
        raise Refusal("it is not a known per-step operation or a causal convolution")
    signal_at = 1 if node.op_type == "Gather" else 0
    if node.op_type != "Concat" and any(
        isinstance(value, Tensor) != (place == signal_at) for place, value in enumerate(inputs)
    ):
        raise Refusal("its weights or settings depend on the sequence")
    attributes = {found.name: onnx.helper.get_attribute_value(found) for found in node.attribute}
    result = READERS[node.op_type](*inputs, **attributes)
    return result if isinstance(result, list) else [result]


def _elementwise(node: NodeProto, inputs: list[Any]) -> Tensor:
    tensors = [value for value in inputs if isinstance(value, Tensor)]
    first = tensors[0]
    if any(other.holding(first.signal) != first or other.lead for other in tensors):
        raise Refusal("its inputs are not aligned in time, or differ in their axes")
    operands = tuple(
        value.signal if isinstance(value, Tensor) else _per_channel(value, first.axes)
        for value in inputs
    )
    sources = tuple(tensor.signal for tensor in tensors)
    width = max(source.width for source in sources)
    if any(isinstance(value, np.ndarray) and value.size not in (1, width) for value in operands):
        raise Refusal("a constant is wider than the signal")
    return first.holding(Elementwise(width, sources, node.op_type, tuple(node.attribute), operands))


def _per_channel(constant: Array | None, axes: tuple[str, ...]) -> Array | None:
    if constant is None:
        return None
    for size, axis in zip(reversed(constant.shape), reversed(axes), strict=False):
        if size > 1 and axis != "channel":
            raise Refusal(f"a constant varies along the {axis} axis")
    return constant.reshape(-1 if constant.size > 1 else ())


def _require_axis(tensor: Tensor, axis: int, action: str) -> None:
    if tensor.axes[axis] != "channel":
        raise Refusal(f"it {action} along the {tensor.axes[axis]} axis")


def _conv(
    x: Tensor,
    weight: Array,
    bias: Array | None = None,
    *,
    pads: tuple[int, ...] = (0, 0),
    dilations: tuple[int, ...] = (1,),
    strides: tuple[int, ...] = (1,),
    group: int = 1,
    auto_pad: bytes = b"NOTSET",
    **_: object,
) -> Tensor:
    if x.axes != CHANNEL_MAJOR or list(strides) != [1] or group != 1 or auto_pad != b"NOTSET":
        raise Refusal("expected an ungrouped convolution along time with stride 1 and stated pads")
    width = len(weight)
    bias = np.zeros(width, np.float32) if bias is None else bias
    layer = Convolution(width, (x.signal,), weight, bias, dilations[0])
    if x.lead + pads[0] != layer.reach:
        raise Refusal(
            f"a causal convolution pads {layer.reach} steps on the left, "
            f"and this one pads {x.lead + pads[0]}"
        )
    return Tensor(layer, x.axes, overhang=x.overhang + pads[1])


def _pad(
    x: Tensor,
    pads: Array,
    value: Array | None = None,
    axes: Array | None = None,
    *,
    mode: bytes = b"constant",
) -> Tensor:
    padded = x.axes if axes is None else [x.axes[axis] for axis in axes]
    amounts = dict(zip(padded, pads.reshape(2, -1).T.tolist(), strict=True))
    before, after = amounts.pop("time", (0, 0))
    zeros = mode == b"constant" and (value is None or not value.any())
    if not zeros or min(before, after) < 0 or any(map(any, amounts.values())):
        raise Refusal("expected padding with zeros, along time alone")
    return replace(x, lead=x.lead + before, overhang=x.overhang + after)


def _slice(
    x: Tensor, starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> Tensor:
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = x.axes[index if axes is None else axes[index]]
        step = 1 if steps is None else int(steps[index])
        if axis == "channel":
            x = _select(x, np.arange(x.signal.width)[start:end:step])
        elif axis == "time" and (start, step) == (0, 1) and 0 < -end <= x.overhang:
            x = replace(x, overhang=x.overhang + end)
        else:
            raise Refusal(f"it cuts real steps along the {axis} axis")
    return x


def _select(x: Tensor, channels: Array) -> Tensor:
    return x.holding(Selection(len(channels), (x.signal,), channels))


def _split(
    x: Tensor, sizes: Array | None = None, *, axis: int = 0, num_outputs: int = 1
) -> list[Tensor]:
    _require_axis(x, axis, "splits")
    width = x.signal.width
    if sizes is None:
        sizes = np.full(num_outputs, -(-width // num_outputs))
    return [_select(x, part) for part in np.split(np.arange(width), np.cumsum(sizes)[:-1])]


def _concat(*parts: Tensor | Array, axis: int) -> Tensor:
    tensors = [part for part in parts if isinstance(part, Tensor)]
    if len(tensors) < len(parts):
        raise Refusal("it joins a constant to the sequence")
    _require_axis(tensors[0], axis, "joins")
    sources = tuple(tensor.plain() for tensor in tensors)
    return tensors[0].holding(Concatenation(sum(source.width for source in sources), sources))


def _transpose(x: Tensor, *, perm: list[int]) -> Tensor:
    return replace(x, axes=tuple(x.axes[axis] for axis in perm))


def _matmul(x: Tensor, weight: Array) -> Tensor:
    _require_axis(x, -1, "mixes values")
    width = weight.shape[1]
    bias = np.zeros(width, np.float32)
    return x.holding(Convolution(width, (x.plain(),), weight.T[:, :, None], bias, dilation=1))


def _gather(table: Array, x: Tensor, *, axis: int = 0) -> Tensor:
    if not isinstance(x.signal, Input) or not x.signal.tokens or axis != 0:
        raise Refusal("expected an embedding of the input tokens")
    return Tensor(Embedding(table.shape[1], (x.plain(),), table), (*x.axes, "channel"))


def _layer_norm(
    x: Tensor,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    **_: object,
) -> Tensor:
    if x.axes[axis:] != ("channel",):
        raise Refusal("it normalises over time, and so sees the future")
    bias = np.zeros_like(scale) if bias is None else bias
    return x.holding(LayerNorm(x.signal.width, (x.plain(),), scale, bias, epsilon))


READERS: dict[str, Callable[..., Tensor | list[Tensor]]] = {
    "Concat": _concat,
    "Conv": _conv,
    "Gather": _gather,
    "Identity": lambda x: x,
    "LayerNormalization": _layer_norm,
    "MatMul": _matmul,
    "Pad": _pad,
    "Slice": _slice,
    "Split": _split,
    "Transpose": _transpose,
}
