"""Runs a network over many sequences, and judges its logits."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.tiles import Tiling
from tcn_model.training.examples import padded
from tcn_model.training.network import Classifier

_TILING = Tiling(most_steps=4096, most_padding=1024)


def logits_of(network: Classifier, sequences: Sequence[Steps]) -> Tensor:
    """[rows, classes], on the CPU."""
    return _rows(network, network, sequences)


def features_of(network: Classifier, sequences: Sequence[Steps]) -> Tensor:
    """[rows, features], on the CPU."""
    return _rows(network, network.features, sequences)


@torch.no_grad()
def _rows(
    network: Classifier, run: Callable[[Tensor, Tensor], Tensor], sequences: Sequence[Steps]
) -> Tensor:
    network.eval()
    device = network.head.weight.device
    rows: dict[int, Tensor] = {}
    for tile in _TILING.split([len(steps) for steps in sequences]):
        steps, lengths = padded([sequences[index] for index in tile])
        results = run(steps.to(device), lengths.to(device)).cpu()
        for index, result, length in zip(tile, results, lengths.tolist(), strict=True):
            rows[index] = result[:length] if result.ndim == 2 else result[None]
    return torch.cat([rows[index] for index in range(len(sequences))])


def losses(logits: Tensor, targets: Tensor, smoothing: float = 0) -> Tensor:
    """Each row's cross-entropy. Where several classes can hold, it is the sum over classes."""
    if targets.ndim == 1:
        return functional.cross_entropy(
            logits, targets, reduction="none", label_smoothing=smoothing
        )
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)


def as_probabilities(logits: Tensor, multi_label: bool) -> Floats:
    return (logits.sigmoid() if multi_label else logits.softmax(dim=1)).detach().numpy()


def are_right(logits: Tensor, targets: Tensor) -> Tensor:
    """For each row, as a bool."""
    if targets.ndim == 1:
        return logits.argmax(dim=1) == targets
    return ((logits > 0) == targets.bool()).all(dim=1)
