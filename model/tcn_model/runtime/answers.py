"""What a model answers in Python."""

from dataclasses import dataclass

import numpy as np

from tcn_model.arrays import Floats


@dataclass(slots=True, eq=False, repr=False)
class Prediction:
    classes: tuple[str, ...]
    values: Floats  # [classes]

    @property
    def label(self) -> str:
        return self.classes[self.values.argmax()]

    @property
    def confidence(self) -> float:
        return float(self.values.max())

    @property
    def probabilities(self) -> dict[str, float]:
        return dict(zip(self.classes, self.values.tolist(), strict=True))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(label={self.label!r}, confidence={self.confidence:.3f})"


@dataclass(slots=True, eq=False, repr=False)
class StreamAnswer(Prediction):
    """The batch answer on the stream's steps from `start` up to `offset`."""

    start: int
    offset: int


@dataclass(slots=True, eq=False)
class StepPredictions:
    """The answer of a model that labels each step."""

    classes: tuple[str, ...]
    values: Floats  # [time, classes]

    @property
    def labels(self) -> list[str]:
        return [self.classes[index] for index in self.values.argmax(axis=1).tolist()]

    @property
    def probabilities(self) -> dict[str, list[float]]:
        return dict(zip(self.classes, self.values.T.tolist(), strict=True))


@dataclass(slots=True, eq=False, repr=False)
class MultiLabelPrediction:
    """The answer of a model for which several classes can hold at once."""

    classes: tuple[str, ...]
    thresholds: tuple[float, ...]
    values: Floats  # [classes]

    @property
    def labels(self) -> list[str]:
        return labels_by_row(self.classes, self.thresholds, self.values[None])[0]

    @property
    def probabilities(self) -> dict[str, float]:
        return dict(zip(self.classes, self.values.tolist(), strict=True))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(labels={self.labels!r})"


@dataclass(slots=True, eq=False, repr=False)
class MultiLabelStreamAnswer(MultiLabelPrediction):
    start: int
    offset: int


@dataclass(slots=True, eq=False)
class MultiLabelStepPredictions:
    classes: tuple[str, ...]
    thresholds: tuple[float, ...]
    values: Floats  # [time, classes]

    @property
    def labels(self) -> list[list[str]]:
        return labels_by_row(self.classes, self.thresholds, self.values)

    @property
    def probabilities(self) -> dict[str, list[float]]:
        return dict(zip(self.classes, self.values.T.tolist(), strict=True))


Answer = Prediction | StepPredictions | MultiLabelPrediction | MultiLabelStepPredictions
AnyStreamAnswer = StreamAnswer | MultiLabelStreamAnswer


def labels_by_row(
    classes: tuple[str, ...], thresholds: tuple[float, ...], values: Floats
) -> list[list[str]]:
    """For each row of [rows, classes], those that reach their thresholds, likeliest first."""
    # In float64, so that a client that compares the numbers in a reply agrees with it.
    rows, columns = np.nonzero(values >= np.array(thresholds, np.float64))
    order = np.argsort(-values[rows, columns], kind="stable")
    labels: list[list[str]] = [[] for _ in range(len(values))]
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        labels[row].append(classes[column])
    return labels
