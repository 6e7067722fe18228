"""Training as a scikit-learn estimator."""

import os
from dataclasses import KW_ONLY, dataclass, replace
from math import inf
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import ValidationError
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from tcn_model.answers.labels import choose
from tcn_model.arrays import LARGEST_VALUE, Array
from tcn_model.data.dataset import Dataset, one_for_each_place
from tcn_model.data.labels import Labels
from tcn_model.data.names import match_channels
from tcn_model.errors import DataError, InputError, describe_fields
from tcn_model.training.recipes import DeviceChoice, OptimizerName, Options, RecipeName, Schedule
from tcn_model.training.run import TrainingRun


@dataclass(repr=False, eq=False)  # which keeps each parameter untouched, as scikit-learn wants
class TCNClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """`tcn train` for arrays. Each parameter is the option of that name; None is the recipe's.

    X is [sequences, time, channels], or [sequences, time], or a list of sequences of any lengths,
    with NaN for a gap. y is a label for each sequence, or a matrix of 0 and 1 for several at once.
    With `streaming`, a sequence's prediction is that of its last step. A sequence may be a data
    frame, whose columns then name the channels.
    """

    recipe: RecipeName = "default"
    _: KW_ONLY
    seed: int = 0
    device: DeviceChoice = "auto"
    streaming: bool = False
    background: str | None = None
    allow_gaps: bool = False
    stride: int | None = None
    context: int | None = None
    delay: int | None = None
    bands: bool | None = None
    levels: int | None = None
    width: int | None = None
    kernel_size: int | None = None
    readout: Literal["last", "pooled"] | None = None
    filters: int | None = None
    weight_spread: float | None = None
    epochs: int | None = None
    batch_size: int | None = None
    optimizer: OptimizerName | None = None
    learning_rate: float | None = None
    schedule: Schedule | None = None
    clip: float | None = None
    dropout: float | None = None
    augment: bool | None = None
    distort: bool | None = None
    balance: bool = False
    validation: float | None = None
    patience: int | None = None
    max_time: float | None = None

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train on X and y. `groups` names each sequence's subject, to be held out whole."""
        parameters = self.get_params()
        seconds = inf if (limit := parameters.pop("max_time")) is None else limit
        if not (isinstance(seconds, Real) and float(seconds) > 0):
            raise InputError(f"max_time: expected a number of seconds above 0, got {seconds!r}")
        try:
            options = Options.model_validate(parameters)
        except ValidationError as error:
            raise InputError(describe_fields(error)) from None
        check_consistent_length(X, y, groups)
        classes, labels = _read_labels(y)
        if options.background and options.background not in labels.names:
            raise InputError(f"background: expected a class of y, got {options.background!r}")
        dataset = replace(_read_sequences(X), labels=labels)
        if groups is not None:
            dataset = replace(dataset, groups=np.unique(groups, return_inverse=True)[1])
        outcome = TrainingRun(dataset, options).fit(seconds=float(seconds))
        self.classes_ = classes
        self.validation_scores_ = outcome.validation and outcome.validation.scores
        self.outcome_ = replace(outcome, validation=None)  # which holds data, and can't be pickled
        return self

    def predict_proba(self, X: Any) -> Array:
        check_is_fitted(self)
        model = self.outcome_.model
        sequences = _read_sequences(X, model.description.channels).as_input_of(model.description)
        rows = model.probabilities(sequences)
        if len(rows) > len(sequences):  # one for each step
            rows = rows[np.cumsum([len(steps) for steps in sequences]) - 1]
        return rows

    def predict(self, X: Any) -> Array:
        chosen = choose(self.predict_proba(X), self.outcome_.model.description.thresholds)
        return chosen.astype(int) if chosen.ndim == 2 else self.classes_[chosen]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file that `tcn serve` and `tcn_model.load` take."""
        check_is_fitted(self)
        self.outcome_.write(Path(path))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        tags.classifier_tags.multi_label = True
        return tags


def _read_labels(y: Any) -> tuple[Array, Labels]:
    kind = type_of_target(y, input_name="y")
    if kind == "multilabel-indicator":
        codes: Array = np.asarray(y) > 0
        classes = np.arange(codes.shape[1])
    elif kind in ("binary", "multiclass"):
        classes, codes = np.unique(np.ravel(y), return_inverse=True)
    else:
        raise DataError(f"y: expected a class for each sequence, or rows of 0 and 1; it is {kind}")
    return classes, Labels(tuple(map(str, classes)), codes)


def _read_sequences(X: Any, channels: tuple[str, ...] | None = None) -> Dataset:
    """Read X. The columns of data frames are matched to `channels`, or to those of the first."""
    sequences, places = [], []
    for index, given in enumerate(np.asarray(X) if hasattr(X, "__array__") else X):
        steps = np.asarray(given, np.float64)
        places.append(f"X[{index}]")
        if steps.ndim not in (1, 2) or not steps.size:
            raise DataError(f"X[{index}]: expected [time] or [time, channels], got {steps.shape}")
        if (np.abs(steps) > LARGEST_VALUE).any():
            raise DataError(f"X[{index}]: expected values within ±{LARGEST_VALUE:g}")
        names = tuple(getattr(given, "columns", ()))
        if names and all(isinstance(name, str) for name in names):
            channels = channels or names
            steps = steps[:, match_channels(names, channels, f"X[{index}]")]
        sequences.append(steps.reshape(len(steps), -1).astype(np.float32))
    dataset = one_for_each_place("X", sequences, places, None)
    if channels and len(channels) == len(dataset.channels):
        return replace(dataset, channels=channels)
    return dataset
