"""An exported graph's own answers, from plain ONNX Runtime."""

from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from tcn_model.arrays import Array, Floats
from tcn_model.engine.provider import CPU
from tcn_model.errors import ModelFileError
from tcn_model.graph.tensors import ANY_BATCH, ANY_LENGTH, Tensor
from tcn_model.graph.writer import INT64

_SHOWN = "steps shown to the readout"


class OnnxAnswers:
    """Runs one sequence among random others, so that any mixing across the batch would show.

    A graph of fixed length can't take a shorter sequence. That is continued with random steps,
    which a causal trunk never lets reach it, and the readout is shown only the real ones, repeated.
    """

    def __init__(
        self,
        model: onnx.ModelProto,
        input_name: str,
        entry: Tensor,
        result: Tensor,
        readouts: dict[str, int],
    ) -> None:
        self._input_name, self._entry, self._result = input_name, entry, result
        self._fixed = entry.length != ANY_LENGTH
        self._narrowed = self._fixed and bool(readouts)
        self._model = _with_chosen_steps(model, readouts) if self._narrowed else model

    def __call__(self, steps: Floats) -> Array:
        entry, count = self._entry, len(steps)
        batch = 2 if entry.batch == ANY_BATCH else entry.batch
        length = entry.length if self._fixed else count
        shape = batch, length, entry.signal.width
        sequences = np.random.default_rng(count).standard_normal(shape, np.float32)
        sequences[0, :count] = steps
        if len(entry.axes) == 2:
            sequences = sequences[:, :, 0]
        feed: dict[str, Array] = {
            self._input_name: np.moveaxis(sequences, 1, entry.axes.index("time"))
        }
        if self._narrowed:
            feed[_SHOWN] = np.arange(-length, 0) % count  # ends on the last real step
        try:
            return self._first_sequence(self._session.run(None, feed)[0], batch, length)[:count]
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise ModelFileError(f"its graph doesn't run on {length} steps: {error}") from None

    @cached_property
    def _session(self) -> Any:
        return CPU.open(self._model)

    def _first_sequence(self, output: Array, batch: int, length: int) -> Array:
        """[time, outputs], with one row if there is a readout."""
        parted = self._result.without_rows()
        sizes = {"batch": batch, "time": length, "channel": parted.signal.width}
        held: list[str] = [axis for axis in parted.axes if axis != "unit"]
        output = output.reshape([sizes[axis] for axis in held])
        output = output.transpose([held.index(axis) for axis in sizes if axis in held])
        first: Array = output.reshape(batch, -1, sizes["channel"])[0]
        return first


def _with_chosen_steps(model: onnx.ModelProto, readouts: dict[str, int]) -> onnx.ModelProto:
    """A copy with one more input, which lists the steps that each reduction reads."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    graph = copy.graph
    graph.input.append(helper.make_tensor_value_info(_SHOWN, INT64, [None]))
    for at, node in reversed(list(enumerate(graph.node))):
        if (axis := readouts.get(node.output[0])) is not None:
            whole, node.input[0] = node.input[0], f"{_SHOWN} {at}"
            shown = helper.make_node("Gather", [whole, _SHOWN], [node.input[0]], axis=axis)
            graph.node.insert(at, shown)
    return copy
