"""Logistic regression on the current step, for a per-step network to fall back on."""

import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from tcn_model.arrays import Array, Floats
from tcn_model.data.labels import Labels
from tcn_model.spec import Description
from tcn_model.training.data.examples import Examples
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier

_MOST_ROWS, _MOST_VALUES = 100_000, 2**22
_NEVER = 20.0  # the logit of a class that has no example, negated


class _EachStep(nn.Module):
    """Scales each step, as a trunk with no layers."""

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling = scaling

    def forward(self, sequences: Tensor, real: Tensor | None) -> list[Tensor]:
        return [self.scaling(sequences)]


def fit_line(examples: Examples, description: Description) -> Classifier:
    assert description.statistics is not None
    scaling, labels = Scaling(description.statistics, description.gaps), examples.truth
    most = min(_MOST_ROWS, max(1000, _MOST_VALUES // scaling.width))
    rows = np.sort(np.random.default_rng(0).permutation(len(labels.codes))[:most])
    steps = np.concatenate(examples.sequences)[examples.labels.is_labelled()][rows]
    head = _fit_logistic(scaling(torch.from_numpy(steps)[None])[0].numpy(), labels.select(rows))
    return Classifier(_EachStep(scaling), [(0, "none")], head)


def _fit_logistic(features: Floats, labels: Labels) -> nn.Linear:
    scaler = StandardScaler()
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
    weight /= scaler.scale_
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
        # Slow convergence, or a class for each example, is no fault in a fallback.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            fitted = LogisticRegression().fit(features, codes)
        scored = present[-len(fitted.coef_) :]  # of two classes, only the second
        weight[scored], bias[scored] = fitted.coef_, fitted.intercept_
