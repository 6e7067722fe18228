"""A second head, solved in closed form from the fixed filters and every level of the network."""

from math import sqrt

import numpy as np
import torch
from sklearn.linear_model import RidgeCV
from torch import Tensor, nn

from tcn_model.arrays import Array, Indices, Steps
from tcn_model.spec import ChannelStatistics, Reduction
from tcn_model.training.augmentation import WarpAndGain
from tcn_model.training.examples import Batch, Examples, padded
from tcn_model.training.filters import FilterBank
from tcn_model.training.inference import features_of
from tcn_model.training.network import Classifier, Trunk

_PENALTIES = np.logspace(-3, 1, 9)
_LEVELS_WEIGHT = 0.3  # against the filters': the levels have already fitted these labels
_INVARIANCE = 1500
_MOST_ROWS, _MOST_STEPS = 4000, 1_500_000
_MOST_COPIES, _MOST_COPIED_STEPS = 800, 300_000
_THRESHOLD_SOURCES = 32  # sequences


class LevelsAndFilters(nn.Module):
    """A trunk's last level, then its other levels, then the filters."""

    def __init__(self, network: Trunk, filters: FilterBank) -> None:
        super().__init__()
        self.network = network
        self.filters = filters

    def forward(self, sequences: Tensor, real: Tensor | None) -> list[Tensor]:
        steps = self.network.encoder(sequences)
        return [*reversed(self.network.levels(steps, real)), *self.filters(steps)]


def draw_filters(trunk: Trunk, examples: Examples, count: int) -> FilterBank:
    chosen = _sample(examples, _THRESHOLD_SOURCES, _MOST_COPIED_STEPS // 8)
    sequences, lengths = padded([examples.sequences[index] for index in chosen])
    device = next(trunk.parameters()).device
    steps = trunk.encoder(sequences.to(device))
    filters = FilterBank(steps.shape[2], count, int(np.median(examples.lengths))).to(device)
    filters.place_thresholds(steps, lengths.to(device))
    return filters


def fit_ridge(
    network: Classifier, count: int, examples: Examples, statistics: ChannelStatistics
) -> Classifier:
    """A classifier that shares `network`'s trunk, and whose first features are `network`'s."""
    trunk = network.trunk
    assert isinstance(trunk, Trunk)
    filters = draw_filters(trunk, examples, count)
    levels, learned = len(trunk.blocks), len(trunk.blocks) * network.head.in_features
    reductions: list[tuple[int, Reduction]] = [
        *((level, kind) for level in range(levels) for _, kind in network.reductions),
        *((levels + group, "mean") for group in range(len(filters.widths))),
    ]
    head = nn.Linear(learned + sum(filters.widths), network.head.out_features)
    ridge = Classifier(LevelsAndFilters(trunk, filters), reductions, head)
    ridge.to(network.head.weight.device)

    rows = _sample(examples, _MOST_ROWS, _MOST_STEPS)
    sequences = [examples.sequences[index] for index in rows]
    features = features_of(ridge, sequences)
    originals, copies = _altered_copies(sequences, statistics)
    changes = features_of(ridge, copies) - features[originals]
    scale = torch.cat(
        [_scale(features[:, :learned]) * _LEVELS_WEIGHT**0.5, _scale(features[:, learned:])]
    )
    centre = features.mean(dim=0)
    targets = examples.labels.select(rows).indicators() - 0.5
    weight, bias = _solve((features - centre) * scale, changes * scale, targets)
    head.load_state_dict({"weight": weight * scale, "bias": bias - (weight * scale) @ centre})
    return ridge


def _solve(features: Tensor, changes: Tensor, targets: Array) -> tuple[Tensor, Tensor]:
    """Ridge regression that also pays for responding to `changes`, which should mean nothing.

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
    return shrunk(torch.tensor(fitted.coef_).float()) / size, torch.tensor(
        fitted.intercept_
    ).float()


def _scale(features: Tensor) -> Tensor:
    """To a total variance of about 1. The floor keeps a nearly constant feature's weight small."""
    spread = features.std(dim=0, correction=0)
    return (spread + 0.02 * spread.mean() + 1e-3).reciprocal() / sqrt(features.shape[1])


def _altered_copies(
    sequences: list[Steps], statistics: ChannelStatistics
) -> tuple[list[int], list[Steps]]:
    """Warped copies, and the index of each one's original."""
    mean_length = sum(map(len, sequences)) / len(sequences)
    count = max(1, min(_MOST_COPIES, 6 * len(sequences), int(_MOST_COPIED_STEPS / mean_length)))
    originals = torch.randperm(len(sequences)).repeat(6)[:count].tolist()
    alter = WarpAndGain(statistics, share=1)
    batches = (Batch(*padded([sequences[index]]), torch.empty(0)) for index in originals)
    return originals, [alter(batch).sequences[0].numpy() for batch in batches]


def _sample(examples: Examples, most_rows: int, most_steps: int) -> Indices:
    """As many random sequences as both limits allow, but at least two."""
    order = torch.randperm(len(examples.sequences)).numpy()[:most_rows]
    return order[: max(2, np.searchsorted(examples.lengths[order].cumsum(), most_steps, "right"))]
