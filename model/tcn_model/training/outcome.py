"""What a training run ends with."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tcn_model.arrays import Floats, Steps
from tcn_model.atomic import write_atomically
from tcn_model.data.dataset import Dataset
from tcn_model.history import Epoch
from tcn_model.scoring.scores import Scores
from tcn_model.spec import Description
from tcn_model.training.baseline import Baseline
from tcn_model.training.export import serialize
from tcn_model.training.inference import as_probabilities, logits_of
from tcn_model.training.network import Classifier


@dataclass(frozen=True)
class Fitted:
    """A calibrated classifier, and the linear baseline that saw the same data."""

    classifier: Classifier
    description: Description
    baseline: Baseline

    def probabilities(self, sequences: Sequence[Steps]) -> Floats:
        """[rows, classes]."""
        logits = logits_of(self.classifier, sequences)
        return as_probabilities(logits, self.description.thresholds is not None)


@dataclass(frozen=True)
class Validation:
    dataset: Dataset
    model: Fitted  # as it stood before it trained on any of `dataset`
    scores: Scores


@dataclass(frozen=True, kw_only=True)
class Outcome:
    model: Fitted
    validation: Validation | None
    history: list[Epoch]
    went_back_to: int | None  # the best epoch, if later ones were worse
    was_stopped: bool
    was_hurried: bool  # by a time limit
    window: int
    samples: list[Steps]  # on which the file must match the network

    def serialize(self) -> bytes:
        return serialize(self.model.classifier, self.model.description, self.window, self.samples)

    def write(self, path: Path) -> None:
        write_atomically(path, self.serialize())
