"""Probabilities as the fields of a reply."""

from typing import Any

import numpy as np

from tcn_model import Model
from tcn_model.answers.predictions import labels_by_row, verdict_by_row
from tcn_model.arrays import Floats

Reply = dict[str, Any]


def answer_fields(model: Model) -> tuple[str, ...]:
    verdict = ("labels",) if model.thresholds else ("label", "confidence")
    return *verdict, "probabilities"


def answer(
    model: Model, values: Floats, top_k: int | None = None, min_confidence: float | None = None
) -> Reply:
    """`values` is [classes]."""
    classes, numbers = model.classes, values.tolist()
    probabilities = dict(zip(classes, numbers, strict=True))
    if top_k:
        probabilities = {classes[index]: numbers[index] for index in _best(values, top_k)}
    if model.thresholds:
        [labels] = labels_by_row(classes, model.thresholds, values[None], min_confidence)
        return {"labels": labels, "probabilities": probabilities}
    confidence = max(numbers)
    label = classes[numbers.index(confidence)] if confidence >= (min_confidence or 0) else None
    return {"label": label, "confidence": confidence, "probabilities": probabilities}


def answer_by_step(
    model: Model, values: Floats, top_k: int | None = None, min_confidence: float | None = None
) -> Reply:
    """`values` is [time, classes]. `top_k` keeps the classes that peak highest."""
    classes = model.classes
    values = values.reshape(-1, len(classes))
    columns = np.ascontiguousarray(values.T)
    kept = _best(columns.max(axis=1), top_k) if top_k else range(len(classes))
    labels = verdict_by_row(classes, model.thresholds, values, min_confidence)
    return {"labels": labels, "probabilities": {classes[index]: columns[index] for index in kept}}


def _best(values: Floats, count: int) -> list[int]:
    best: list[int] = np.argsort(-values, kind="stable")[:count].tolist()
    return best
