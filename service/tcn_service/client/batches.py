"""The calls about models and whole sequences."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow.parquet as pq

from tcn_model.answers.options import PredictKeywords
from tcn_model.arrays import Array
from tcn_model.errors import InputError
from tcn_service.api.wire.schemas import (
    ModelInfo,
    ModelList,
    MultiLabelPrediction,
    Prediction,
    PredictReply,
    StepPredictions,
)
from tcn_service.client.connection import Body, Call, Connection, log
from tcn_service.client.encoding import as_json, as_table, is_frame, read_frame

AnyPrediction = Prediction | MultiLabelPrediction | StepPredictions

_MOST_VALUES_AS_JSON = 2000  # up to here, text is quicker to write and read than an archive


class PredictOptions(PredictKeywords, total=False):
    """The batch route's options, under the same names."""

    top_k: int | None
    every: int | None


def list_models(server: Connection) -> Call[list[ModelInfo]]:
    return ModelList.model_validate_json((yield from server.ask("GET"))).models


def describe_model(server: Connection, model: str) -> Call[ModelInfo]:
    return ModelInfo.model_validate_json((yield from server.ask("GET", model)))


def predict(
    server: Connection, model: str, sequences: Any, options: PredictOptions
) -> Call[list[AnyPrediction]]:
    file: bytes | None
    if isinstance(sequences, list | tuple) and sequences and all(map(is_frame, sequences)):
        file = _frames_as_file(sequences, (yield from describe_model(server, model)).channels)
    else:
        file = _as_file(sequences)
    if file is None:
        body, query = Body(as_json({"sequences": sequences, **options})), None
    else:
        body, given = Body(file, "application/octet-stream"), orjson.loads(as_json(options))
        query = {name: orjson.dumps(value).decode() for name, value in given.items()}
    content = yield from server.ask("POST", model, "predict", body=body, query=query)
    reply = PredictReply.model_validate_json(content)
    for warning in reply.warnings:
        log.warning("%s", warning)
    for at, prediction in enumerate(reply.predictions if file is None else ()):
        prediction.id = str(at)  # as in an archive, so that the way it travelled doesn't show
    return reply.predictions


def _as_file(sequences: Any) -> bytes | None:
    """Write a data file, unless JSON is quicker, or alone can hold this or explain its fault."""
    if isinstance(sequences, os.PathLike):
        return Path(sequences).read_bytes()
    if is_frame(sequences):
        pq.write_table(as_table(sequences), file := io.BytesIO(), compression="none")
        return file.getvalue()
    if hasattr(sequences, "__array__"):
        sequences = np.asanyarray(sequences)
        if sequences.ndim != 3:
            return None
    elif not isinstance(sequences, list | tuple):
        return None
    arrays = [steps for steps in map(_as_numbers, sequences) if steps is not None]
    if len(arrays) < len(sequences) or len({steps.shape[1] for steps in arrays}) != 1:
        return None
    return _as_npz(arrays) if sum(steps.size for steps in arrays) > _MOST_VALUES_AS_JSON else None


def _as_numbers(steps: Any) -> Array | None:
    """Get one sequence as [time, channels], if it plainly is that."""
    if is_frame(steps) or isinstance(steps, np.ma.MaskedArray):
        return None
    try:
        values = np.asarray(steps)
    except ValueError:
        return None
    # A list of one number may be a step that was taken for a sequence, which the server judges.
    if values.dtype.kind not in "fiu" or values.ndim not in (1, 2) or values.shape == (1,):
        return None
    return values.reshape(len(values), -1) if values.size else None


def _frames_as_file(frames: Sequence[Any], channels: Sequence[str] | None) -> bytes:
    """Write the frames with their channels' names, which hold even if the model is replaced."""
    arrays = []
    for at, frame in enumerate(frames):
        steps, channels = read_frame(frame, channels, f"sequences[{at}]")
        if not len(steps):
            raise InputError(f"sequences[{at}]: expected at least one step, got an empty frame")
        arrays.append(steps)
    return _as_npz(arrays, channels=np.array(channels, str))


def _as_npz(arrays: Sequence[Array], **more: Any) -> bytes:
    with np.errstate(over="ignore"):  # the server refuses an infinity, and names its place
        end_to_end = np.concatenate(arrays, dtype=np.float32)
    np.savez(file := io.BytesIO(), sequences=end_to_end, lengths=list(map(len, arrays)), **more)
    return file.getvalue()
