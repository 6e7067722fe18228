"""Writes a model's answers as the output tensor that a request asks for."""

from collections.abc import Iterable

import numpy as np

from tcn_model import InputWarning, Model
from tcn_model.arrays import Array, Floats
from tcn_service.api.v2.inputs import STRING_LENGTH
from tcn_service.api.v2.schemas import InferRequest, OutputParameters
from tcn_service.replies import Reply

_AS_IT_IS = OutputParameters()


def write_output(
    model: Model, body: InferRequest, answers: list[Floats], time: int
) -> tuple[Reply, bytes | None]:
    """Write the output tensor's JSON, and its bytes if it is binary."""
    wanted = (body.outputs[0].parameters if body.outputs else None) or _AS_IT_IS
    binary = wanted.binary_data
    if binary is None:
        binary = body.parameters is not None and body.parameters.binary_data_output

    if wanted.classification:
        answers = [_best(model.classes, values, wanted.classification) for values in answers]
    tensor = _padded(answers, time) if model.spec.readout == "per_step" else np.array(answers)
    datatype, flat = "BYTES" if wanted.classification else "FP32", tensor.ravel()
    output: Reply = {"name": "probabilities", "datatype": datatype, "shape": tensor.shape}
    if not binary:
        return output | {"data": flat.tolist() if wanted.classification else flat}, None
    content = _pack_strings(flat) if wanted.classification else np.asarray(flat, "<f4").tobytes()
    return output | {"parameters": {"binary_data_size": len(content)}}, content


def _pack_strings(strings: Iterable[str]) -> bytes:
    return b"".join([STRING_LENGTH.pack(len(one)) + one for one in map(str.encode, strings)])


def _best(classes: tuple[str, ...], values: Floats, count: int) -> Array:
    """Turn [..., classes] into [..., count] strings in Triton's form, best first."""
    indices = np.argsort(-values, kind="stable")[..., :count]
    best = np.take_along_axis(values, indices, axis=-1)
    pairs = zip(best.ravel().tolist(), indices.ravel().tolist(), strict=True)
    strings = [f"{value:f}:{index}:{classes[index]}" for value, index in pairs]
    return np.array(strings, object).reshape(indices.shape)


def _padded(answers: list[Array], time: int) -> Array:
    """Stack answers as [batch, time, ...], with zeros or empty strings past each one's end."""
    dtype, width = answers[0].dtype, answers[0].shape[1]
    padded = np.full((len(answers), time, width), "" if dtype.hasobject else 0, dtype)
    for row, values in zip(padded, answers, strict=True):
        row[: len(values)] = values
    return padded


def write_warnings(by_sequence: dict[int, list[InputWarning]]) -> str:
    """Write a line for each warning, since the protocol's parameters can't hold a list."""
    return "\n".join(
        f"sequences[{index}]: {warning.cause}: {warning.detail}"
        for index, warnings in by_sequence.items()
        for warning in warnings
    )
