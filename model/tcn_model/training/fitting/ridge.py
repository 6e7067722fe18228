"""Fits a classifier on the fixed filters, by solving for its head in closed form."""

import time
from collections.abc import Iterable, Sequence
from itertools import batched
from math import cbrt, ceil, inf, sqrt

import numpy as np
import torch
from sklearn.linear_model import Ridge, RidgeCV
from torch import Tensor, nn

from tcn_model.arrays import Array, Indices, Steps
from tcn_model.data.sampling import as_many_as_fit
from tcn_model.spec import Description, Reduction
from tcn_model.training.data.augmentation import (
    WarpAndGain,
    altered,
    with_dropouts,
)
from tcn_model.training.data.examples import Examples, padded
from tcn_model.training.fitting.metrics import features_of
from tcn_model.training.network.filters import Bridging, FilterBank
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier
from tcn_model.training.recipes import Recipe

_PENALTIES = np.logspace(-3, 1, 9)
_LEAST_SPREAD = 2e-3  # keeps the weight of a nearly constant feature small
_INVARIANCE = 1000  # the price of responding to a warp, against that of a weight
_MOST_ROWS, _MOST_STEPS = 4000, 1_500_000
_MOST_COPIES, _MOST_COPIED_FRAMES = 800, 300_000
_FRAMES_AT_ONCE, _USUAL_CHANNELS = 20_000, 16
_SOLVED_A_SECOND = 2e9  # the cube of the rows
_MOST_TRIED_CLASSES = 64
_THRESHOLD_SOURCES, _THRESHOLD_STEPS = 32, 40_000


def fit_ridge(
    examples: Examples,
    description: Description,
    recipe: Recipe,
    device: torch.device,
    seconds: float = inf,
) -> Classifier:
    """Draw the filters to suit the examples, and solve for a head on their means over time."""
    statistics, typical_length = description.statistics, int(np.median(examples.lengths))
    assert statistics is not None
    scaling = Scaling(statistics, description.gaps)
    # In frames, an average blunts a gap, and bridging each step would cost more than the filters.
    source = Bridging(scaling) if recipe.allow_gaps and recipe.stride == 1 else scaling
    filters = FilterBank(source, recipe.filters, typical_length, recipe.stride)
    heft = max(1, scaling.width / _USUAL_CHANNELS)
    chosen = _sample(examples, _THRESHOLD_SOURCES, int(_THRESHOLD_STEPS * recipe.stride / heft))
    filters.place_thresholds(*padded([examples.sequences[index] for index in chosen]))
    head = nn.Linear(sum(filters.widths), len(description.classes))
    means: list[tuple[int, Reduction]] = [(at, "mean") for at in range(len(filters.widths))]
    ridge = Classifier(filters, means, head, recipe.stride).to(device)

    most_rows = int(min(_MOST_ROWS, cbrt(max(seconds, 1) * _SOLVED_A_SECOND)))
    rows = _sample(examples, most_rows, _MOST_STEPS * recipe.stride)
    sequences = [examples.sequences[index] for index in rows]
    frames = sum(map(len, sequences)) / len(sequences) / recipe.stride
    at_once = max(2, ceil(_FRAMES_AT_ONCE / frames / heft))
    features = _features_within(seconds / 3, ridge, batched(sequences, at_once, strict=False))
    count = max(1, min(_MOST_COPIES, 6 * len(features), int(_MOST_COPIED_FRAMES / frames)))
    originals = torch.randperm(len(features)).repeat(6)[:count].tolist()
    alter = WarpAndGain(statistics, share=1)
    copies = (altered(sequences[index], alter) for index in originals)
    if recipe.allow_gaps:
        copies = (with_dropouts([steps])[0] for steps in copies)
    changes = _features_within(seconds / 6, ridge, batched(copies, at_once, strict=False))
    changes -= features[originals[: len(changes)]]
    centre, spread = features.mean(dim=0), features.std(dim=0, correction=0) + _LEAST_SPREAD
    targets = examples.labels.select(rows[: len(features)]).indicators() - 0.5
    weight, bias = _solve((features - centre) / spread, changes / spread, targets)
    head.load_state_dict({"weight": weight / spread, "bias": bias - (weight / spread) @ centre})
    return ridge


def _features_within(seconds: float, ridge: Classifier, lots: Iterable[Sequence[Steps]]) -> Tensor:
    """Compute features for as many lots of sequences, from the first, as there is time for."""
    deadline, found = time.perf_counter() + seconds, []
    for sequences in lots:
        found.append(features_of(ridge, sequences))
        if time.perf_counter() > deadline:
            break
    return torch.cat(found)


def _solve(features: Tensor, changes: Tensor, targets: Array) -> tuple[Tensor, Tensor]:
    """Solve a ridge regression that also pays for responding to `changes`, which mean nothing.

    That is plain ridge regression, after shrinking the directions in which the changes lie.
    """
    changes = changes / (changes.norm() + 1e-12)
    energy, mixes = torch.linalg.eigh((changes @ changes.T).double())
    energy = energy.clamp(min=1e-9)
    directions = (mixes / energy.sqrt()).T.float() @ changes
    cuts = (1 - (1 + _INVARIANCE * energy).rsqrt()).float()

    def shrunk(rows: Tensor) -> Tensor:
        return rows.addmm(rows @ directions.T * cuts, directions, alpha=-1)

    features = shrunk(features)
    size = float(features.norm()) / sqrt(len(features)) + 1e-12
    scaled = (features / size).double().numpy()
    fitted = RidgeCV(_PENALTIES).fit(scaled, targets[:, :_MOST_TRIED_CLASSES])
    if targets.shape[1] > _MOST_TRIED_CLASSES:  # each penalty costs a product for every class
        fitted = Ridge(fitted.alpha_).fit(scaled, targets)
    weight, bias = (torch.tensor(one).float() for one in (fitted.coef_, fitted.intercept_))
    return shrunk(weight) / size, bias


def _sample(examples: Examples, most_rows: int, most_steps: int) -> Indices:
    order = torch.randperm(len(examples.sequences)).numpy()[:most_rows]
    return as_many_as_fit(order, examples.lengths, most_steps)
