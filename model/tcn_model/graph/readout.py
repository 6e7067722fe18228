"""The reductions over time that stand between trunk and head, as graph nodes."""

from functools import cached_property

import numpy as np

from tcn_model.graph.writer import FLOAT, GraphWriter
from tcn_model.spec import Reduction


class ReadoutWriter:
    """Reduces [batch, time, width] tensors. Without `lengths`, every step is taken as real."""

    def __init__(self, writer: GraphWriter, sequences: str, lengths: str | None) -> None:
        self._node = writer.node
        self._sequences = sequences
        self._lengths = lengths

    @cached_property
    def real(self) -> str:
        """Which steps are not padding, as bool [batch, time]."""
        assert self._lengths is not None
        time = self._node("Squeeze", self._node("Shape", self._sequences, start=1, end=2))
        steps = self._node("Range", np.int64(0), time, np.int64(1))
        return self._node("Less", steps, self._node("Unsqueeze", self._lengths, [1]))

    def masked(self, tensor: str, filler: float) -> str:
        """Replace the padding. Where, because a mask that multiplies lets NaN through."""
        if self._lengths is None:
            return tensor
        return self._node("Where", self._real_column, tensor, np.float32(filler))

    def features(self, reduced: list[tuple[str, Reduction]]) -> str:
        """The head's input: a row for each sequence, or for each step if nothing is reduced."""
        parts = [self._reduce(tensor, reduction) for tensor, reduction in reduced]
        return self._node("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]

    def by_step(self, rows: str) -> str:
        """Turn a per-step head's [batch * time, classes] into [batch, time, classes]."""
        shape = self._node("Concat", self._node("Shape", self._sequences, end=2), [-1], axis=0)
        return self.masked(self._node("Reshape", rows, shape), 0)

    @cached_property
    def _real_column(self) -> str:
        return self._node("Unsqueeze", self.real, [2])

    def _reduce(self, tensor: str, reduction: Reduction) -> str:
        node = self._node
        if reduction == "none":
            return node("Flatten", tensor, axis=2)
        if reduction == "max":
            return node("ReduceMax", self.masked(tensor, -np.inf), [1], keepdims=0)
        if self._lengths is None:
            if reduction == "mean":
                return node("ReduceMean", tensor, [1], keepdims=0)
            return node("Gather", tensor, np.int64(-1), axis=1)
        counts = node("Unsqueeze", self._lengths, [1])  # [batch, 1]
        if reduction == "mean":
            total = node("ReduceSum", self.masked(tensor, 0), [1], keepdims=0)
            return node("Div", total, node("Cast", counts, to=FLOAT))
        return node("GatherND", tensor, node("Sub", counts, np.int64(1)), batch_dims=1)
