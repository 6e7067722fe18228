"""Probabilities as the fields of a reply."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tcn_model.answers.labels import labels_of
from tcn_model.arrays import Floats
from tcn_model.spec import ModelSpec

Reply = dict[str, Any]


def answer_fields(spec: ModelSpec) -> tuple[str, ...]:
    verdict = ("labels",) if spec.thresholds else ("label", "confidence")
    return *verdict, "probabilities"


def answers(
    spec: ModelSpec, values: Floats, labels: Sequence[object], top_k: int | None = None
) -> list[Reply]:
    """Word each row of [rows, classes], with the label or labels that were chosen for it."""
    classes, rows = spec.classes, values.tolist()
    if top_k:
        kept = np.argsort(-values, kind="stable")[:, :top_k].tolist()
        shown = [{classes[at]: row[at] for at in own} for row, own in zip(rows, kept, strict=True)]
    else:
        shown = [dict(zip(classes, row)) for row in rows]  # noqa: B905 (a keyword slows it by half)
    if spec.thresholds:
        return [
            {"labels": own, "probabilities": one} for own, one in zip(labels, shown, strict=True)
        ]
    return [
        {"label": label, "confidence": confidence, "probabilities": one}
        for label, confidence, one in zip(labels, map(max, rows), shown, strict=True)
    ]


def answer(spec: ModelSpec, values: Floats, min_confidence: float | None) -> Reply:
    """Word one answer, of [classes]."""
    labels = labels_of(spec.classes, spec.thresholds, values[None], min_confidence)
    return answers(spec, values[None], labels)[0]


def answer_by_step(
    spec: ModelSpec, values: Floats, min_confidence: float | None = None, top_k: int | None = None
) -> Reply:
    """Word [time, classes] by class. `top_k` keeps the classes that peak highest."""
    classes = spec.classes
    values = values.reshape(-1, len(classes))
    columns = np.ascontiguousarray(values.T)
    kept: Iterable[int] = range(len(classes))
    if top_k:
        kept = np.argsort(-columns.max(axis=1, initial=0), kind="stable")[:top_k]
    labels = labels_of(classes, spec.thresholds, values, min_confidence)
    return {"labels": labels, "probabilities": {classes[at]: columns[at] for at in kept}}
