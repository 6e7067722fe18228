"""What a model answers in Python."""

import reprlib
from collections.abc import Callable
from typing import Any

from tcn_model.answers.labels import labels_of
from tcn_model.arrays import Floats
from tcn_model.explaining.explanation import Explanation
from tcn_model.spec import Description
from tcn_model.streams.checks import InputWarning
from tcn_model.streams.events import Event


class _Answer:
    """Holds probabilities and what comes with them. Labels and warnings are worded when read."""

    explanation: Explanation | None = None

    def __init__(
        self,
        model: Description,
        values: Floats,
        min_confidence: float | None,
        warnings: Callable[[], list[InputWarning]],
        events: list[Event],
    ) -> None:
        self.classes, self.thresholds = model.classes, model.thresholds
        self.values = values  # [classes], or [time, classes] from a model that labels each step
        self.min_confidence, self._warnings, self.events = min_confidence, warnings, events

    @property
    def warnings(self) -> list[InputWarning]:
        return self._warnings()

    @property
    def probabilities(self) -> dict[str, Any]:
        return dict(zip(self.classes, self.values.T.tolist(), strict=True))

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the warnings themselves, and nothing of the model."""
        return vars(self) | {"_warnings": self.warnings.copy}

    def _labels(self) -> list[Any]:
        rows = self.values.reshape(-1, len(self.classes))
        return labels_of(self.classes, self.thresholds, rows, self.min_confidence)

    def _show(self, verdict: str) -> str:
        """Add the warnings and events, which someone at a prompt shouldn't have to ask for."""
        extras = {"warnings": self.warnings, "events": self.events}
        shown = "".join(f", {name}={found!r}" for name, found in extras.items() if found)
        return f"{type(self).__name__}({verdict}{shown})"


class Prediction(_Answer):
    """The answer for a whole sequence."""

    @property
    def label(self) -> str | None:
        """None if it is less likely than `min_confidence`."""
        label: str | None = self._labels()[0]
        return label

    @property
    def confidence(self) -> float:
        return float(self.values.max())

    def __repr__(self) -> str:
        return self._show(f"label={self.label!r}, confidence={self.confidence:.3f}")


class MultiLabelPrediction(_Answer):
    """The answer of a model for which several classes can hold at once."""

    @property
    def labels(self) -> list[str]:
        labels: list[str] = self._labels()[0]
        return labels

    def __repr__(self) -> str:
        return self._show(f"labels={self.labels!r}")


class StepPredictions(_Answer):
    """The answer of a model that labels each step."""

    @property
    def labels(self) -> list[str | None]:
        return self._labels()

    def __repr__(self) -> str:
        return self._show(f"labels={reprlib.repr(self.labels)}")


class MultiLabelStepPredictions(_Answer):
    """The answer of a model that labels each step with any number of classes."""

    @property
    def labels(self) -> list[list[str]]:
        return self._labels()

    def __repr__(self) -> str:
        return self._show(f"labels={reprlib.repr(self.labels)}")


class StreamAnswer(Prediction):
    """The batch answer on the stream's steps from `start` up to `offset`."""

    start: int
    offset: int


class MultiLabelStreamAnswer(MultiLabelPrediction):
    """The same, from a model for which several classes can hold at once."""

    start: int
    offset: int


Answer = Prediction | StepPredictions | MultiLabelPrediction | MultiLabelStepPredictions
AnyStreamAnswer = StreamAnswer | MultiLabelStreamAnswer
