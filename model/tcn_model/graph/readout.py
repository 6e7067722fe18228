"""Writes what stands around a trunk: frames before it, and reductions over time after it."""

from functools import cached_property

import numpy as np

from tcn_model.framing import BEFORE_THE_START, Framing
from tcn_model.graph.writer import DOUBLE, FLOAT, GraphWriter
from tcn_model.spec import Reduction


class ReadoutWriter:
    """Reduces [batch, time, width] tensors. Without `lengths`, every step is taken as real."""

    def __init__(self, writer: GraphWriter, sequences: str, lengths: str | None) -> None:
        self._writer, self._node, self._joined = writer, writer.node, writer.joined
        self._sequences = sequences
        self._lengths = lengths

    @cached_property
    def real(self) -> str:
        """Mark the steps that are not padding, as bool [batch, time]."""
        assert self._lengths is not None
        return self._node("Less", self._steps, self._node("Unsqueeze", self._lengths, [1]))

    def masked(self, tensor: str, filler: float) -> str:
        """Replace the padding. Where, because a mask that multiplies lets NaN through."""
        if self._lengths is None:
            return tensor
        return self._node("Where", self._real_column, tensor, np.float32(filler))

    def features(self, reduced: list[tuple[str, Reduction]]) -> str:
        """Write the head's input: a row for each sequence, or for each step if none is reduced."""
        return self._joined([self._reduce(tensor, reduction) for tensor, reduction in reduced])

    def by_step(self, rows: str) -> str:
        """Turn a per-step head's [batch * time, classes] into [batch, time, classes]."""
        shape = self._node("Concat", self._node("Shape", self._sequences, end=2), [-1], axis=0)
        return self.masked(self._node("Reshape", rows, shape), 0)

    def in_frames(self, steps: str, framing: Framing, width: int) -> tuple[str, ReadoutWriter]:
        """Do what `Framing.of_sequence` does, and give a writer that reduces those frames."""
        assert self._lengths is not None
        node, stride, lead = self._node, np.int64(framing.stride), np.int64(framing.lead)
        steps = node("Pad", steps, [0, framing.lead, 0, 0, 0, 0], BEFORE_THE_START)
        steps = node("Pad", steps, [0, 0, 0, 0, framing.phase, 0])
        time = node("Mul", node("Div", node("Shape", steps, start=1, end=2), stride), stride)
        frames = node("Reshape", node("Slice", steps, [0], time, [1]), [0, -1, width])
        counts = node("Max", node("Div", node("Add", self._lengths, lead), stride), np.int64(1))
        return frames, ReadoutWriter(self._writer, frames, counts)

    def about_each_step(self, answers: str, stride: int, delay: int) -> str:
        """Give each step the answer of the frame that `delay` steps later was the latest."""
        assert self._lengths is not None
        node = self._node
        last = node("Sub", node("Unsqueeze", self._lengths, [1]), np.int64(1))
        known_at = node("Min", node("Add", self._steps, np.int64(delay)), last)  # [batch, time]
        frames = node("Unsqueeze", node("Div", known_at, np.int64(stride)), [2])
        return self.masked(node("GatherND", answers, frames, batch_dims=1), 0)

    @cached_property
    def _steps(self) -> str:
        time = self._node("Squeeze", self._node("Shape", self._sequences, start=1, end=2))
        return self._node("Range", np.int64(0), time, np.int64(1))

    @cached_property
    def _real_column(self) -> str:
        return self._node("Unsqueeze", self.real, [2])

    def _reduce(self, tensor: str, reduction: Reduction) -> str:
        node = self._node
        if reduction == "none":
            return node("Flatten", tensor, axis=2)
        if reduction == "max":
            return node("ReduceMax", self.masked(tensor, -np.inf), [1], keepdims=0)
        if reduction == "mean":
            return node("Cast", self._mean(tensor), to=FLOAT)
        if self._lengths is None:
            return node("Gather", tensor, np.int64(-1), axis=1)
        last = node("Sub", node("Unsqueeze", self._lengths, [1]), np.int64(1))
        return node("GatherND", tensor, last, batch_dims=1)

    def _mean(self, tensor: str) -> str:
        """Average in float64: over a long flat stretch, a float32 sum drifts by more than 1e-4."""
        node = self._node
        precise = node("Cast", self.masked(tensor, 0), to=DOUBLE)
        if self._lengths is None:
            return node("ReduceMean", precise, [1], keepdims=0)
        counts = node("Cast", node("Unsqueeze", self._lengths, [1]), to=DOUBLE)  # [batch, 1]
        return node("Div", node("ReduceSum", precise, [1], keepdims=0), counts)
