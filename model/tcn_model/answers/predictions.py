"""What a model answers in Python."""

import reprlib
from dataclasses import dataclass, field

import numpy as np

from tcn_model.arrays import Array, Floats
from tcn_model.explaining.explanation import Explanation
from tcn_model.streams.checks import InputWarning
from tcn_model.streams.events import Event


@dataclass(slots=True, eq=False, repr=False, kw_only=True)
class _Answer:
    """What any answer has beside its probabilities."""

    warnings: list[InputWarning] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    explanation: Explanation | None = None
    min_confidence: float | None = None

    def _show(self, verdict: str) -> str:
        """With the warnings and events, which someone at a prompt shouldn't have to ask for."""
        extras = {"warnings": self.warnings, "events": self.events}
        shown = "".join(f", {name}={found!r}" for name, found in extras.items() if found)
        return f"{type(self).__name__}({verdict}{shown})"


@dataclass(slots=True, eq=False, repr=False)
class Prediction(_Answer):
    classes: tuple[str, ...]
    values: Floats  # [classes]

    @property
    def label(self) -> str | None:
        """None if it is less likely than `min_confidence`."""
        if self.min_confidence and self.confidence < self.min_confidence:
            return None
        return self.classes[self.values.argmax()]

    @property
    def confidence(self) -> float:
        return float(self.values.max())

    @property
    def probabilities(self) -> dict[str, float]:
        return dict(zip(self.classes, self.values.tolist(), strict=True))

    def __repr__(self) -> str:
        return self._show(f"label={self.label!r}, confidence={self.confidence:.3f}")


@dataclass(slots=True, eq=False, repr=False)
class StreamAnswer(Prediction):
    """The batch answer on the stream's steps from `start` up to `offset`."""

    start: int
    offset: int


@dataclass(slots=True, eq=False, repr=False)
class StepPredictions(_Answer):
    """The answer of a model that labels each step."""

    classes: tuple[str, ...]
    values: Floats  # [time, classes]

    @property
    def labels(self) -> list[str | None]:
        return label_by_row(self.classes, self.values, self.min_confidence)

    @property
    def probabilities(self) -> dict[str, list[float]]:
        return dict(zip(self.classes, self.values.T.tolist(), strict=True))

    def __repr__(self) -> str:
        return self._show(f"labels={reprlib.repr(self.labels)}")


@dataclass(slots=True, eq=False, repr=False)
class MultiLabelPrediction(_Answer):
    """The answer of a model for which several classes can hold at once."""

    classes: tuple[str, ...]
    thresholds: tuple[float, ...]
    values: Floats  # [classes]

    @property
    def labels(self) -> list[str]:
        row = self.values[None]
        return labels_by_row(self.classes, self.thresholds, row, self.min_confidence)[0]

    @property
    def probabilities(self) -> dict[str, float]:
        return dict(zip(self.classes, self.values.tolist(), strict=True))

    def __repr__(self) -> str:
        return self._show(f"labels={self.labels!r}")


@dataclass(slots=True, eq=False, repr=False)
class MultiLabelStreamAnswer(MultiLabelPrediction):
    start: int
    offset: int


@dataclass(slots=True, eq=False, repr=False)
class MultiLabelStepPredictions(_Answer):
    classes: tuple[str, ...]
    thresholds: tuple[float, ...]
    values: Floats  # [time, classes]

    @property
    def labels(self) -> list[list[str]]:
        return labels_by_row(self.classes, self.thresholds, self.values, self.min_confidence)

    @property
    def probabilities(self) -> dict[str, list[float]]:
        return dict(zip(self.classes, self.values.T.tolist(), strict=True))

    def __repr__(self) -> str:
        return self._show(f"labels={reprlib.repr(self.labels)}")


Answer = Prediction | StepPredictions | MultiLabelPrediction | MultiLabelStepPredictions
AnyStreamAnswer = StreamAnswer | MultiLabelStreamAnswer


def reaches(values: Floats, least: float | tuple[float, ...]) -> Array:
    """In float64, so that a client that compares the numbers in a reply agrees with it."""
    return values >= np.array(least, np.float64)


def which_hold(
    values: Floats, thresholds: tuple[float, ...], min_confidence: float | None = None
) -> Array:
    holds = reaches(values, thresholds)
    return holds & reaches(values, min_confidence) if min_confidence else holds


def verdict_by_row(
    classes: tuple[str, ...],
    thresholds: tuple[float, ...] | None,
    values: Floats,
    min_confidence: float | None,
) -> list[str | None] | list[list[str]]:
    """Each row's label or, with thresholds, its labels."""
    if thresholds:
        return labels_by_row(classes, thresholds, values, min_confidence)
    return label_by_row(classes, values, min_confidence)


def label_by_row(
    classes: tuple[str, ...], values: Floats, min_confidence: float | None = None
) -> list[str | None]:
    """For each row of [rows, classes], the likeliest, unless it is below `min_confidence`."""
    best = np.array(classes, object)[values.argmax(axis=1)]
    if min_confidence:
        best[~reaches(values.max(axis=1), min_confidence)] = None
    labels: list[str | None] = best.tolist()
    return labels


def labels_by_row(
    classes: tuple[str, ...],
    thresholds: tuple[float, ...],
    values: Floats,
    min_confidence: float | None = None,
) -> list[list[str]]:
    """For each row of [rows, classes], those that reach their thresholds, likeliest first."""
    rows, columns = np.nonzero(which_hold(values, thresholds, min_confidence))
    order = np.argsort(-values[rows, columns], kind="stable")
    labels: list[list[str]] = [[] for _ in range(len(values))]
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        labels[row].append(classes[column])
    return labels
