"""Scores a model file on labelled data."""

from dataclasses import dataclass

import numpy as np

from tcn_model.data.dataset import Dataset, in_natural_order
from tcn_model.errors import DataError
from tcn_model.runtime.model import Model


@dataclass(frozen=True)
class ClassScores:
    count: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Scores:
    count: int
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    classes: list[str]  # the model's, then any that only the data has
    confusion: list[list[int]]  # a row for each true class, a column for each predicted one
    per_class: dict[str, ClassScores]


def evaluate(model: Model, dataset: Dataset) -> Scores:
    truth = dataset.require_labels()
    dataset.require_fit(model.spec)
    unknown = in_natural_order(set(truth).difference(model.classes))
    if set(truth).isdisjoint(model.classes):
        raise DataError(
            f"{dataset.places[0]}: none of the labels ({', '.join(unknown):.80}) is one of the "
            f"model's classes ({', '.join(model.classes):.80})"
        )
    predicted = [answer.values.argmax() for answer in model.predict(dataset.sequences)]
    classes = [*model.classes, *unknown]
    index_of = {name: index for index, name in enumerate(classes)}
    cells = np.array([index_of[label] for label in truth]) * len(classes) + predicted
    confusion = np.bincount(cells, minlength=len(classes) ** 2).reshape(len(classes), -1)

    right, counts, claimed = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    recall = right / np.maximum(counts, 1)
    precision = right / np.maximum(claimed, 1)
    f1 = 2 * right / np.maximum(counts + claimed, 1)
    figures = zip(counts.tolist(), precision.tolist(), recall.tolist(), f1.tolist(), strict=True)
    return Scores(
        count=int(counts.sum()),
        accuracy=float(right.sum() / counts.sum()),
        balanced_accuracy=float(recall[counts > 0].mean()),
        macro_f1=float(f1[counts + claimed > 0].mean()),
        classes=classes,
        confusion=confusion.tolist(),
        per_class={name: ClassScores(*row) for name, row in zip(classes, figures, strict=True)},
    )
