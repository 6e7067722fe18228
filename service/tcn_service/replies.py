"""Probabilities as the fields of a reply."""

from typing import Any

import numpy as np

from tcn_model.arrays import Floats

Reply = dict[str, Any]

NO_ANSWER: Reply = {"label": None, "confidence": None, "probabilities": None}


def answer(classes: tuple[str, ...], values: Floats, top_k: int | None = None) -> Reply:
    """`values` is [classes]."""
    numbers = values.tolist()
    confidence = max(numbers)
    probabilities = dict(zip(classes, numbers, strict=True))
    if top_k:
        probabilities = {classes[index]: numbers[index] for index in _best(values, top_k)}
    label = classes[numbers.index(confidence)]
    return {"label": label, "confidence": confidence, "probabilities": probabilities}


def answer_by_step(classes: tuple[str, ...], values: Floats, top_k: int | None = None) -> Reply:
    """`values` is [time, classes]. `top_k` keeps the classes that peak highest."""
    values = values.reshape(-1, len(classes))
    columns = np.ascontiguousarray(values.T)
    kept = _best(columns.max(axis=1), top_k) if top_k else range(len(classes))
    return {
        "labels": np.array(classes, object)[values.argmax(axis=1)].tolist(),
        "probabilities": {classes[index]: columns[index] for index in kept},
    }


def _best(values: Floats, count: int) -> list[int]:
    best: list[int] = np.argsort(-values, kind="stable")[:count].tolist()
    return best
