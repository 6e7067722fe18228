"""Runs a model file on a dataset, and scores it."""

from dataclasses import dataclass

import numpy as np

from tcn_model.arrays import Floats
from tcn_model.data.dataset import Dataset
from tcn_model.data.labels import Labels
from tcn_model.errors import DataError
from tcn_model.runtime.inputs import require_finite
from tcn_model.runtime.model import Model
from tcn_model.spec import Description


@dataclass(frozen=True)
class ClassScores:
    count: int
    precision: float
    recall: float
    f1: float


@dataclass(frozen=True)
class Scores:
    count: int  # of sequences, or of steps for a model that labels each
    accuracy: float
    balanced_accuracy: float
    macro_f1: float
    classes: list[str]  # the model's, then any that only the data has
    confusion: list[list[int]]  # a row for each true class, a column for each predicted one
    per_class: dict[str, ClassScores]


def classify(model: Model, dataset: Dataset) -> list[Floats]:
    answers = model.engine.classify(dataset.as_input_of(model.spec))
    require_finite(answers, lambda index: dataset.locate(index, 0))
    return answers


def labels_to_score(dataset: Dataset, model: Description, per_step: bool) -> Labels:
    """The true label for each of the model's answers, with the model's classes first."""
    truth = dataset.labels_by_step() if per_step else dataset.require_labels()
    if truth.per_step != per_step:
        raise DataError(f"{dataset.name}: each step has a label, and the model labels sequences")
    unknown = [name for name in truth.names if name not in model.classes]
    if len(unknown) == len(truth.names):
        raise DataError(
            f"{dataset.name}: none of the labels ({', '.join(unknown):.80}) is one of the "
            f"model's classes ({', '.join(model.classes):.80})"
        )
    return truth.renamed(truth.names, [*model.classes, *unknown])


def evaluate(model: Model, dataset: Dataset) -> Scores:
    truth = labels_to_score(dataset, model.spec, per_step=model.spec.readout == "per_step")
    classes = list(truth.names)
    answers = classify(model, dataset)
    predicted = np.concatenate([values.argmax(axis=-1).ravel() for values in answers])
    cells = truth.codes.astype(np.int64) * len(classes) + predicted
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
