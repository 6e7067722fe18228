"""A pooled model's readout on planes, which spares transposing each tensor and widening it."""

from functools import cached_property
from itertools import groupby

import numpy as np

from tcn_model.graph.readout import ReadoutWriter
from tcn_model.graph.writer import DOUBLE, FLOAT
from tcn_model.plans.layouts import END, Planes
from tcn_model.spec import Reduction

SHORT = 256  # steps that float32 can sum, even on a flat signal, with no drift to speak of
STRETCH = 64  # steps of a longer sequence that are summed in float32, before float64 takes over


class PoolWriter(ReadoutWriter):
    """Reduces [batch, width, 1, time] tensors.

    Only short sequences may have `lengths`. A long one may have a `lead`: the number of its first
    steps, in whole stretches, that are left out.
    """

    def __init__(
        self,
        layout: Planes,
        sequences: str,
        lengths: str | None = None,
        short: bool = False,
        lead: str | None = None,
    ) -> None:
        super().__init__(layout.writer, sequences, lengths)
        self._to_rows = layout.to_rows
        self._short = short
        self._lead = lead

    def features(self, reduced: list[tuple[str, Reduction]]) -> str:
        node, parts = self._node, []
        for reduction, alike in groupby(reduced, key=lambda one: one[1]):
            tensors = [tensor for tensor, _ in alike]
            if reduction == "mean":
                parts.append(self._short_means(tensors) if self._short else self._means(tensors))
            elif reduction == "max" and self._lengths is None:
                if self._lead:
                    tensors = [node("Slice", one, self._lead, [END], [3]) for one in tensors]
                parts.append(node("Flatten", self._pooled("GlobalMaxPool", tensors)))
            else:
                parts += [self._reduce(self._to_rows(tensor), reduction) for tensor in tensors]
        return self._joined(parts)

    def _short_means(self, tensors: list[str]) -> str:
        node = self._node
        if self._lengths is None:
            return node("Flatten", self._pooled("GlobalAveragePool", tensors))
        means = [node("MatMul", self._shares, self._to_rows(tensor)) for tensor in tensors]
        return node("Flatten", self._joined(means, axis=2))

    def _means(self, tensors: list[str]) -> str:
        node = self._node
        pooled = self._pooled(
            "AveragePool",
            tensors,
            kernel_shape=[1, STRETCH],
            strides=[1, STRETCH],
            pads=[0, 0, 0, STRETCH - 1],
            count_include_pad=1,
        )
        stretches = node("Cast", self._to_rows(pooled), to=DOUBLE)  # [batch, stretches, width]
        time = node("Shape", self._sequences, start=1, end=2)
        if self._lead:
            stretches = node("Slice", stretches, node("Div", self._lead, [STRETCH]), [END], [1])
            time = node("Sub", time, self._lead)
        count = node("Div", node("Cast", time, to=DOUBLE), np.float64(STRETCH))
        total = node("ReduceSum", stretches, [1], keepdims=0)
        return node("Cast", node("Div", total, count), to=FLOAT)

    def _pooled(self, operator: str, tensors: list[str], **settings: int | list[int]) -> str:
        return self._joined(
            [self._node(operator, tensor, copied=(), **settings) for tensor in tensors]
        )

    @cached_property
    def _shares(self) -> str:
        """Each step's weight in its sequence's mean, as [batch, 1, time]."""
        real = self._node("Cast", self._node("Unsqueeze", self.real, [1]), to=FLOAT)
        return self._node("Div", real, self._node("ReduceSum", real, [2]))
