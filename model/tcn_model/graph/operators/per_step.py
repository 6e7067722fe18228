"""Reads the operators that work on each step alone."""

from dataclasses import replace
from typing import NoReturn

import numpy as np
from onnx import AttributeProto, TensorProto, helper

from tcn_model.arrays import Array
from tcn_model.graph.program import (
    Convolution,
    Elementwise,
    Embedding,
    Input,
    LayerNorm,
    Selection,
    Signal,
    Softmax,
)
from tcn_model.graph.tensors import (
    Axis,
    Refusal,
    Tensor,
    WrongAxis,
    channel_axis,
    require_same_steps,
)

ELEMENTWISE = frozenset(
    {"Abs", "Add", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish"}
    | {"IsInf", "IsNaN", "LeakyRelu", "Log", "Max", "Min", "Mish", "Mul", "Neg", "Pow", "PRelu"}
    | {"Reciprocal", "Relu", "Round", "Selu", "Sigmoid", "Softplus", "Softsign", "Sqrt", "Sub"}
    | {"Sum", "Tanh", "Where"}
)


def elementwise(
    operator: str, *inputs: Tensor | Array | None, attributes: tuple[AttributeProto, ...] = ()
) -> Tensor:
    tensors = [value for value in inputs if isinstance(value, Tensor)]
    constants = [value for value in inputs if isinstance(value, np.ndarray)]
    require_same_steps(tensors)
    axes = _broadcast(tensors, constants)
    width = max(tensor.signal.width for tensor in tensors)
    widest = max([width, *(constant.size for constant in constants)])

    if any(constant.size not in (1, widest) for constant in constants) or 1 < width < widest:
        raise Refusal("its inputs differ in their number of channels")

    operands: list[Signal | Array | None] = []
    for value in inputs:
        if not isinstance(value, Tensor):
            operands.append(None if value is None else _per_channel(value))
        elif width < widest:  # a plan takes a signal's width from its sources
            operands.append(Selection(widest, (value.signal,), np.zeros(widest, np.int64)))
        else:
            operands.append(value.signal)
    signal = Elementwise.of(operator, *operands, attributes=attributes)
    return replace(tensors[0], signal=signal, axes=axes)


def _broadcast(tensors: list[Tensor], constants: list[Array]) -> tuple[Axis, ...]:
    """Find the result's axes. Only channels may be broadcast, one value standing for all."""
    rank = max([len(tensor.axes) for tensor in tensors] + [held.ndim for held in constants])
    axes: list[Axis] = []
    for at in range(-rank, 0):
        names = {tensor.axes[at] if -at <= len(tensor.axes) else "unit" for tensor in tensors}
        varies = any(-at <= constant.ndim and constant.shape[at] > 1 for constant in constants)
        if names <= {"channel", "unit"}:
            axes.append("channel" if varies or "channel" in names else "unit")
        elif len(names) > 1:
            raise Refusal("its inputs differ in their axes")
        elif varies:
            raise WrongAxis(f"a constant varies along the {names.pop()} axis")
        else:
            axes.append(names.pop())
    if axes.count("channel") > 1:
        raise Refusal("its inputs hold their channels along different axes")
    return tuple(axes)


def _per_channel(constant: Array) -> Array:
    constant = constant.astype(np.float32) if constant.dtype == np.float64 else constant
    return constant.reshape(-1 if constant.size > 1 else ())


def cast(x: Tensor, *, to: int, **_: object) -> Tensor:
    """Read a cast. Plans stay in float32, even where the source widened its values to float64."""
    target = helper.make_attribute("to", TensorProto.FLOAT if to == TensorProto.DOUBLE else to)
    return elementwise("Cast", x, attributes=(target,))


def celu(x: Tensor, *, alpha: float = 1) -> Tensor:
    """Read Celu as a scaled Elu, since ONNX Runtime has no CUDA kernel for it."""
    scale = np.array(alpha, np.float32)
    return elementwise("Mul", elementwise("Elu", elementwise("Div", x, scale)), scale)


def mix(x: Tensor, axis: int, weight: Array, bias: Array | float = 0) -> Tensor:
    """Read a linear layer across the channels, with `weight` as [outputs, inputs]."""
    x.require_channels(axis, "mixes values")
    if weight.shape[1:] != (x.signal.width,):
        raise Refusal(f"expected a matrix for {x.signal.width} channels, got {weight.T.shape}")
    bias = np.zeros(len(weight)) + np.ravel(bias)
    return x.holding(Convolution.of(x.aligned(), weight[:, :, None], bias), axis)


def matmul(x: Tensor, weight: Array) -> Tensor:
    return mix(x, -1, weight.T)


def gemm(
    x: Tensor,
    weight: Array,
    bias: Array | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    x = replace(x, axes=x.axes[::-1]) if transA else x
    return mix(x, -1, alpha * (weight if transB else weight.T), 0 if bias is None else beta * bias)


def embed(table: Array, x: Tensor, *, axis: int = 0) -> Tensor:
    if not isinstance(x.signal, Input) or not x.signal.tokens or axis != 0:
        raise Refusal("expected an embedding of the input tokens")
    signal = Embedding(table.shape[1], (x.aligned(),), table)
    return replace(x, signal=signal, axes=(*x.axes, channel_axis(signal.width)))


def softmax(operator: str, x: Tensor, *, axis: int = -1) -> Tensor:
    x.require_channels(axis, "normalises")
    return replace(x, signal=Softmax(x.signal.width, (x.aligned(),), operator))


def batch_norm(
    x: Tensor,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float = 1e-5,
    training_mode: int = 0,
    **_: object,
) -> Tensor:
    if training_mode:
        raise Refusal("it was exported in training mode, in which it normalises over time")
    x.require_channels(1, "normalises")
    gain = scale / np.sqrt(variance + epsilon)
    for operator, constant in (("Sub", mean), ("Mul", gain), ("Add", bias)):
        x = elementwise(operator, x, constant.reshape(-1, *[1] * (len(x.axes) - 2)))
    return x


def layer_norm(
    x: Tensor,
    scale: Array,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    **_: object,
) -> Tensor:
    if not {"channel", "unit"}.issuperset(x.axes[axis:]):
        norm_over_time()
    if scale.size != x.signal.width:
        raise Refusal(f"expected a scale for each of {x.signal.width} channels, got {scale.size}")
    bias = np.zeros_like(scale) if bias is None else bias
    signal = LayerNorm(x.signal.width, (x.aligned(),), scale.ravel(), bias.ravel(), epsilon)
    return replace(x, signal=signal)


def norm_over_time(*_: object, **__: object) -> NoReturn:
    raise WrongAxis("it normalises over time, and so sees the future")
