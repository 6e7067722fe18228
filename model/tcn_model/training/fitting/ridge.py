"""Fits a classifier on the fixed filters, by solving for its head in closed form."""

import time
from math import ceil, inf, sqrt

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn

from tcn_model.arrays import Array, Indices, Steps
from tcn_model.data.sampling import as_many_as_fit
from tcn_model.spec import ChannelStatistics, Description
from tcn_model.training.data.augmentation import WarpAndGain, with_dropouts
from tcn_model.training.data.examples import Batch, Examples, padded
from tcn_model.training.fitting.metrics import features_of
from tcn_model.training.network.filters import Bridging, FilterBank
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier
from tcn_model.training.recipes import Recipe

_PENALTIES = np.logspace(-3, 1, 9)
_LEAST_SPREAD = 2e-3  # keeps the weight of a nearly constant feature small
_INVARIANCE = 1000  # the price of responding to a warp, against that of a weight
_MOST_ROWS, _MOST_STEPS = 4000, 1_500_000
_MOST_COPIES, _MOST_COPIED_STEPS = 800, 300_000
_STEPS_AT_ONCE = 50_000
_THRESHOLD_SOURCES, _THRESHOLD_STEPS = 32, 40_000


def fit_ridge(
    examples: Examples,
    description: Description,
    recipe: Recipe,
    device: torch.device,
    seconds: float = inf,
) -> Classifier:
    """Draw the filters to suit the examples, and solve for a head on their means over time."""
    statistics = description.statistics
    assert statistics is not None
    typical_length = int(np.median(examples.lengths))
    scaling = Scaling(statistics, description.gaps)
    filters = FilterBank(
        Bridging(scaling) if recipe.allow_gaps else scaling, recipe.filters, typical_length
    )
    sources = _sample(examples, _THRESHOLD_SOURCES, _THRESHOLD_STEPS)
    filters.place_thresholds(*padded([examples.sequences[index] for index in sources]))
    head = nn.Linear(sum(filters.widths), len(description.classes))
    ridge = Classifier(filters, [(at, "mean") for at in range(len(filters.widths))], head)
    ridge.to(device)

    rows = _sample(examples, _MOST_ROWS, _MOST_STEPS)
    sequences = [examples.sequences[index] for index in rows]
    features = _features_within(seconds / 3, ridge, sequences)
    originals, copies = _altered_copies(sequences[: len(features)], statistics)
    if recipe.allow_gaps:
        copies = with_dropouts(copies)
    changes = _features_within(seconds / 6, ridge, copies)
    changes -= features[originals[: len(changes)]]
    centre, spread = features.mean(dim=0), features.std(dim=0, correction=0) + _LEAST_SPREAD
    targets = examples.labels.select(rows[: len(features)]).indicators() - 0.5
    weight, bias = _solve((features - centre) / spread, changes / spread, targets)
    head.load_state_dict({"weight": weight / spread, "bias": bias - (weight / spread) @ centre})
    return ridge


def _features_within(seconds: float, ridge: Classifier, sequences: list[Steps]) -> Tensor:
    """Compute features for as many of the sequences, from the first, as there is time for."""
    deadline, found = time.perf_counter() + seconds, []
    size = max(2, ceil(len(sequences) * _STEPS_AT_ONCE / sum(map(len, sequences))))
    for start in range(0, len(sequences), size):
        found.append(features_of(ridge, sequences[start : start + size]))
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
    fitted = RidgeCV(_PENALTIES).fit((features / size).double().numpy(), targets)
    weight, bias = (torch.tensor(one).float() for one in (fitted.coef_, fitted.intercept_))
    return shrunk(weight) / size, bias


def _altered_copies(
    sequences: list[Steps], statistics: ChannelStatistics
) -> tuple[list[int], list[Steps]]:
    """Make warped copies, and return them after the index of each one's original."""
    mean_length = sum(map(len, sequences)) / len(sequences)
    count = max(1, min(_MOST_COPIES, 6 * len(sequences), int(_MOST_COPIED_STEPS / mean_length)))
    originals = torch.randperm(len(sequences)).repeat(6)[:count].tolist()
    alter = WarpAndGain(statistics, share=1)
    batches = (Batch(*padded([sequences[index]]), torch.empty(0)) for index in originals)
    return originals, [alter(batch).sequences[0].numpy() for batch in batches]


def _sample(examples: Examples, most_rows: int, most_steps: int) -> Indices:
    order = torch.randperm(len(examples.sequences)).numpy()[:most_rows]
    return as_many_as_fit(order, examples.lengths, most_steps)
