"""The linear model that a TCN has to beat."""

import copy
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from tcn_model.arrays import Array, Floats, Steps
from tcn_model.data.dataset import Dataset
from tcn_model.data.labels import Labels
from tcn_model.scoring.scores import PIECE_VALUES, Scores, score_within_memory
from tcn_model.spec import Description
from tcn_model.training.data.examples import Examples
from tcn_model.training.fitting.metrics import as_probabilities
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier

_MOST_ROWS, _MOST_VALUES = 100_000, 2**22
_SEQUENCES_AT_ONCE = 256
_OUTLINE = 16  # points along a sequence
_NEVER = 20.0  # the logit of a class that has no example, negated


class _EachStep(nn.Module):
    """Scales each step, as a trunk with no layers."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling

    def forward(self, sequences: Tensor, real: Tensor | None) -> list[Tensor]:
        return [self.scaling(sequences)]


class Baseline:
    """Fits logistic regression; or for a label on each token, counts labels by token."""

    def __init__(self, examples: Examples, description: Description) -> None:
        self._description, labels = description, examples.truth
        self._per_step, self._multi_label = labels.per_step, labels.multi_label
        self._counts: sparse.csr_array = None
        if description.vocabulary and self._per_step:
            self.name = "counts by token"
            self._count(_labelled_steps(examples), labels)
            return
        view = "each step" if self._per_step else "each sequence's outline"
        self.name = f"logistic regression on {'token counts' if description.vocabulary else view}"
        width = self._features([examples.sequences[0][:1]]).shape[1]
        most = min(_MOST_ROWS, max(1000, _MOST_VALUES // width))
        rows = np.sort(np.random.default_rng(0).permutation(len(labels.codes))[:most])
        if self._per_step:
            features = self._features([_labelled_steps(examples)[rows]])
        else:
            features = self._features([examples.sequences[row] for row in rows])
        self._linear = _fit_logistic(features, labels.select(rows), description.vocabulary is None)

    def as_classifier(self) -> Classifier:
        """Give a baseline of labelled numeric steps the form that a model file can hold."""
        assert self._description.statistics is not None
        scaling = Scaling(self._description.statistics, self._description.gaps)
        return Classifier(_EachStep(scaling), [(0, "none")], copy.deepcopy(self._linear))

    def score(self, dataset: Dataset) -> Scores:
        examples = Examples.of(dataset, self._description, self._per_step)
        classes = len(self._description.classes)
        thresholds = [0.5] * classes if self._multi_label else None
        sequences, size = examples.sequences, _SEQUENCES_AT_ONCE
        if self._per_step:  # no step's answer depends on another's
            steps, rows, size = np.concatenate(sequences), max(1, PIECE_VALUES // classes), 1
            sequences = np.split(steps, range(rows, len(steps), rows))
        starts = range(0, len(sequences), size)
        pieces = (self._probabilities(sequences[start : start + size]) for start in starts)
        return score_within_memory(examples.labels, pieces, classes, thresholds)

    def _probabilities(self, sequences: Sequence[Steps]) -> Floats:
        if self._counts is not None:
            tokens = np.concatenate(sequences)
            seen = self._counts[tokens].toarray() + self._usual
            return np.asarray(seen / (self._totals[tokens, None] + 1), np.float32)
        logits = self._linear(torch.from_numpy(self._features(sequences)))
        return as_probabilities(logits, self._multi_label)

    def _count(self, tokens: Array, labels: Labels) -> None:
        rows, classes = labels.holdings()
        shape = len(self._description.vocabulary or ()), len(labels.names)
        self._counts = sparse.csr_array((np.ones(len(classes)), (tokens[rows], classes)), shape)
        self._totals = np.bincount(tokens, minlength=shape[0])
        self._usual = (self._counts.sum(axis=0) + 1 / shape[1]) / (len(tokens) + 1)

    def _features(self, sequences: Sequence[Steps]) -> Floats:
        description = self._description
        if description.statistics is None:
            size = len(description.vocabulary or ())
            counts = [np.bincount(tokens, minlength=size) for tokens in sequences]
            return np.log1p(np.array(counts, np.float32))
        scaling = Scaling(description.statistics, description.gaps)
        steps: Floats = scaling(torch.from_numpy(np.concatenate(sequences))[None])[0].numpy()
        if self._per_step:
            return steps
        lengths = np.array([len(one) for one in sequences])[:, None]
        starts = lengths.cumsum() - lengths[:, 0]
        points = starts[:, None] + np.linspace(0, 1, _OUTLINE) * (lengths - 1)
        mean = np.add.reduceat(steps, starts) / lengths
        spread = np.sqrt((np.add.reduceat(steps**2, starts) / lengths - mean**2).clip(0))
        extremes = [fold.reduceat(steps, starts) for fold in (np.minimum, np.maximum)]
        outline = steps[points.round().astype(int)].reshape(len(starts), -1)
        return np.hstack([mean, spread, *extremes, outline], dtype=np.float32)


def _labelled_steps(examples: Examples) -> Steps:
    return np.concatenate(examples.sequences)[examples.labels.is_labelled()]


def _fit_logistic(features: Floats, labels: Labels, standardise: bool) -> nn.Linear:
    """Fit a linear layer. Token counts are not standardised, or rare ones would weigh most."""
    scaler = StandardScaler(with_std=standardise)
    scaled = scaler.fit_transform(features.astype(np.float64))
    weight = np.zeros((len(labels.names), features.shape[1]))
    bias = np.full(len(labels.names), -_NEVER)
    if labels.multi_label:
        for index, holds in enumerate(labels.codes.T):
            pair, offsets = np.zeros_like(weight[:2]), np.full(2, -_NEVER)
            _fill_logits(scaled, holds.astype(int), pair, offsets)
            weight[index], bias[index] = pair[1] - pair[0], offsets[1] - offsets[0]
    else:
        _fill_logits(scaled, labels.codes, weight, bias)
    weight /= scaler.scale_ if standardise else 1
    linear = nn.Linear(features.shape[1], len(bias))
    linear.load_state_dict(
        {"weight": torch.tensor(weight), "bias": torch.tensor(bias - weight @ scaler.mean_)}
    )
    return linear


def _fill_logits(features: Array, codes: Array, weight: Array, bias: Array) -> None:
    """Set the rows of the classes that occur."""
    present = np.unique(codes)
    bias[present] = 0
    if len(present) > 1:
        # Slow convergence, or a class for each example, is no fault in a baseline.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            fitted = LogisticRegression().fit(features, codes)
        scored = present[-len(fitted.coef_) :]  # of two classes, only the second
        weight[scored], bias[scored] = fitted.coef_, fitted.intercept_
