"""Logistic regression for a network to fall back on: on the current step, or on mean bands."""

import warnings

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import Tensor, nn

from tcn_model.arrays import Array, Floats, Indices
from tcn_model.data.labels import Labels
from tcn_model.spec import Description
from tcn_model.training.data.augmentation import altered, vary_pitch
from tcn_model.training.data.examples import Examples
from tcn_model.training.fitting.metrics import are_right, features_of
from tcn_model.training.network.frames import Bands
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier

_MOST_STEPS, _MOST_SEQUENCES, _MOST_VALUES = 100_000, 5000, 2**22
_MOST_COPIES, _MOST_LOST = 600, 0.05
_NEVER = 20.0  # the logit of a class that has no example, negated


class Inputs(nn.Module):
    """Scales each step, and takes any bands, as a trunk with nothing to learn."""

    def __init__(self, scaling: Scaling, bands: nn.Module) -> None:
        super().__init__()
        self.scaling, self.bands = scaling, bands

    def forward(self, sequences: Tensor, real: Tensor | None) -> list[Tensor]:
        return [self.bands(self.scaling(sequences))]


def fit_line_on_steps(examples: Examples, description: Description) -> Classifier:
    assert description.statistics is not None
    scaling = Scaling(description.statistics, description.gaps)
    rows = _sample(examples, scaling.width, _MOST_STEPS)
    steps = torch.from_numpy(
        np.concatenate(examples.sequences)[examples.labels.is_labelled()][rows]
    )
    head = _fit_logistic(scaling(steps[None])[0].numpy(), examples.truth.select(rows))
    return Classifier(Inputs(scaling, nn.Identity()), [(0, "none")], head)


def fit_line_on_bands(
    examples: Examples, description: Description, bands: Bands, augment: bool
) -> Classifier:
    """Fit on the bands' means over time. With a network's own `bands`, a file holds them once.

    With `augment` it also sees copies at another pitch and loudness, as under another load; unless
    that costs it much on the originals, whose class then lies in just those.
    """
    assert description.statistics is not None
    trunk = Inputs(Scaling(description.statistics, description.gaps), bands)
    line = Classifier(trunk, [(0, "mean")], nn.Linear(bands.width, 1), bands.stride)
    rows = _sample(examples, bands.width, _MOST_SEQUENCES)
    copied = torch.randperm(len(rows)).numpy()[: _MOST_COPIES * augment]
    alter = vary_pitch(description.statistics, per_step=False)
    sequences = [examples.sequences[row] for row in rows]
    sequences += [altered(sequences[at], alter) for at in copied]
    means = features_of(line.to(bands.waves.device), sequences)
    own, labels = means[: len(rows)], examples.truth.select(np.append(rows, rows[copied]))
    plain = _fit_logistic(own.numpy(), examples.truth.select(rows))
    sturdy = _fit_logistic(means.numpy(), labels) if augment else plain
    right = [
        are_right(head(own), examples.targets[rows]).float().mean() for head in (plain, sturdy)
    ]
    line.head = plain if right[0] - right[1] > _MOST_LOST else sturdy
    return line


def _sample(examples: Examples, width: int, most: int) -> Indices:
    most = min(most, max(1000, _MOST_VALUES // width))
    return np.sort(np.random.default_rng(0).permutation(len(examples.targets))[:most])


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
