"""A request's tensors as sequences, for the model's own reader to check."""

import reprlib
from typing import Any, NamedTuple

import numpy as np

from tcn_model import Model
from tcn_model.arrays import Array, Steps
from tcn_model.spec import ModelSpec
from tcn_service.api.v2.schemas import Input
from tcn_service.api.v2.tensors import holds_integers, read_tensor
from tcn_service.limits import MOST_SEQUENCES, require_at_most
from tcn_service.problems import Problem


class Batch(NamedTuple):
    sequences: list[Steps]
    time: int  # the length to which they were padded


def read_batch(model: Model, inputs: list[Input]) -> Batch:
    named = {tensor.name: tensor for tensor in inputs}
    if "sequences" not in named or len(named) < len(inputs):
        names = [tensor.name for tensor in inputs]
        raise Problem(f"inputs: expected 'sequences', and optionally 'lengths', got {names}")
    tensor = named["sequences"]
    _require_form(model.spec, tensor)
    count, time = tensor.shape[:2]
    require_at_most(MOST_SEQUENCES, count, "sequences")

    rows: Any = read_tensor(tensor)
    if model.spec.channels:
        rows = rows.reshape(count, time, -1)
    if "lengths" in named:  # cut first, since the padding may hold anything
        lengths = _read_lengths(named["lengths"], count, time)
        rows = [row[:length] for row, length in zip(rows, lengths, strict=True)]
    if model.spec.vocabulary and holds_integers(tensor):
        size = len(model.spec.vocabulary)
        return Batch([_read_ids(row, size, index) for index, row in enumerate(rows)], time)
    if model.spec.vocabulary and isinstance(tensor.data, memoryview):
        rows = [_decode(row, index) for index, row in enumerate(rows)]
    return Batch(model.reader.read_sequences(rows), time)


def _require_form(spec: ModelSpec, tensor: Input) -> None:
    shape, datatype = tensor.shape, tensor.datatype
    if spec.channels is None:
        if datatype != "BYTES" and not holds_integers(tensor):
            raise Problem(f"sequences: expected BYTES tokens or INT64 ids, got {datatype}")
        if len(shape) != 2:
            raise Problem(f"sequences: expected shape [batch, time], got {shape}")
        return
    width = len(spec.channels)
    if datatype == "BYTES":
        raise Problem("sequences: expected FP32 or another type of number, got BYTES")
    if shape[2:] != [width] and (len(shape), width) != (2, 1):
        message = f"sequences: expected shape [batch, time, {width}], got {shape}"
        if len(shape) == 3 and shape[1] == width:
            message += "; this looks like [batch, channels, time], so transpose it"
        raise Problem(message)
    if shape[1:] == [1] and shape[0] > 1 and spec.window > 1:
        raise Problem(
            f"sequences: expected shape [batch, time, 1], got {shape}, which looks like one "
            f"sequence; send it as [1, {shape[0]}, 1], or single steps as [{shape[0]}, 1, 1]"
        )


def _read_lengths(tensor: Input, count: int, time: int) -> list[int]:
    # Triton's batching wants an axis after the batch's, so its clients send [batch, 1].
    if not holds_integers(tensor) or tensor.shape not in ([count], [count, 1]):
        raise Problem(
            f"lengths: expected INT64 of shape [{count}], one for each sequence, "
            f"got {tensor.datatype} of shape {tensor.shape}"
        )
    lengths = read_tensor(tensor).ravel()
    _require_between(1, time, lengths, "lengths", "a length")
    listed: list[int] = lengths.tolist()
    return listed


def _read_ids(ids: Array, vocabulary_size: int, index: int) -> Steps:
    _require_between(0, vocabulary_size - 1, ids, f"sequences[{index}]", "a token id")
    return ids.astype(np.int64)


def _decode(tokens: Array, index: int) -> list[str]:
    try:
        return [token.decode() for token in tokens]
    except UnicodeDecodeError as error:
        place = f"sequences[{index}][{tokens.tolist().index(error.object)}]"
        raise Problem(f"{place}: expected UTF-8 text, got {error.object[:40]!r}") from None


def _require_between(low: int, high: int, values: Array, place: str, thing: str) -> None:
    outside = (values < low) | (values > high)
    if outside.any():
        index = outside.argmax()
        got = reprlib.repr(int(values[index]))
        raise Problem(f"{place}[{index}]: expected {thing} from {low} to {high}, got {got}")
