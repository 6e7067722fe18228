"""The operators of an int8 trunk, in the form that `tcn quantize` writes them.

Bytes stand for whole numbers, at a scale of 1, so any plan can compute them exactly.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from tcn_model.arrays import Array
from tcn_model.graph.operators import convolutions
from tcn_model.graph.operators.per_step import elementwise
from tcn_model.graph.program import Bytes
from tcn_model.graph.tensors import Refusal, Tensor

_FOREIGN = "it was quantized by another tool; import the float32 model, and run `tcn quantize`"


def quantize(x: Tensor, scale: Array, zero_point: Array | None = None, **_: object) -> Tensor:
    return replace(x, signal=Bytes(x.signal.width, (x.aligned(),), _whole(scale, zero_point)))


def dequantize(x: Tensor, scale: Array, zero_point: Array | None = None, **_: object) -> Tensor:
    _require_bytes(x, zero_point)
    if scale.size > 1:
        raise Refusal(_FOREIGN)
    return elementwise("Mul", x, scale)


def conv(
    x: Tensor,
    x_scale: Array,
    x_zero_point: Array,
    weight: Array,
    gain: Array,
    weight_zero_point: Array,
    y_scale: Array,
    y_zero_point: Array,
    bias: Array | None = None,
    **settings: Any,
) -> Tensor:
    _require_bytes(x, x_zero_point)
    if x_scale != 1 or weight_zero_point.any() or gain.shape != (len(weight),):
        raise Refusal(_FOREIGN)
    sums = convolutions.conv(x, weight, bias, **settings)
    rounded = Bytes(len(weight), (sums.signal,), _whole(y_scale, y_zero_point), gain)
    return replace(sums, signal=rounded)


def _whole(scale: Array, zero_point: Array | None) -> int:
    if np.any(scale != 1) or zero_point is None or zero_point.dtype != np.uint8 or zero_point.ndim:
        raise Refusal(_FOREIGN)
    return int(zero_point)


def _require_bytes(x: Tensor, zero_point: Array | None) -> None:
    if not isinstance(x.signal, Bytes) or np.any(zero_point != x.signal.zero_point):
        raise Refusal(_FOREIGN)
