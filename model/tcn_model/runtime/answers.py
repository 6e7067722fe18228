"""What a model answers in Python."""

from dataclasses import dataclass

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
