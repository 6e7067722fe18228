"""Chooses labels from probabilities, for every interface."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tcn_model.arrays import Array, Floats

Least = float | Array | None  # `min_confidence`, for all the rows or for each
WITHHELD = -1


def choose(values: Floats, thresholds: Sequence[float] | None, least: Least = None) -> Array:
    """For [rows, classes], each row's likeliest class, or WITHHELD if it is below `least`.

    With thresholds, it gives which classes hold in each row. It compares in float64, so that a
    client that compares the numbers in a reply agrees with it.
    """
    if thresholds:
        holds: Array = values >= np.maximum(thresholds, np.reshape(_or_zero(least), (-1, 1)))
        return holds
    best: Array = values.argmax(axis=1)
    if least is not None and np.count_nonzero(least):
        best[values.max(axis=1).astype(np.float64) < least] = WITHHELD
    return best


def name_choices(classes: Sequence[str], values: Floats, chosen: Array) -> list[Any]:
    """Each row's label or None; or with thresholds, its labels, likeliest first."""
    if chosen.ndim == 1:
        return [None if index == WITHHELD else classes[index] for index in chosen.tolist()]
    rows, columns = np.nonzero(chosen)
    order = np.argsort(-values[rows, columns], kind="stable")
    labels: list[list[str]] = [[] for _ in range(len(values))]
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        labels[row].append(classes[column])
    return labels


def labels_of(
    classes: Sequence[str], thresholds: Sequence[float] | None, values: Floats, least: Least = None
) -> list[Any]:
    return name_choices(classes, values, choose(values, thresholds, least))


def _or_zero(least: Least) -> float | Array:
    return 0.0 if least is None else least
