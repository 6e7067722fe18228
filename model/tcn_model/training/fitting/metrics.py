"""Measures a network on examples: its logits, its losses, and whether a gain is only noise."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.tiles import Tiling
from tcn_model.training.data.examples import Examples, padded
from tcn_model.training.network.tcn import Classifier

_TILING = Tiling(most_steps=4096, most_padding=1024)

_STANDARD_ERRORS = 2
_MOST_BLOCKS = 50


def logits_of(network: Classifier, sequences: Sequence[Steps]) -> Tensor:
    """Compute the logits, as [rows, classes] on the CPU."""
    return _rows(network, network, sequences)


def labelled_logits(network: Classifier, examples: Examples) -> Tensor:
    """Compute the logits of the rows that have a label, which go with `examples.targets`."""
    return logits_of(network, examples.sequences)[torch.from_numpy(examples.labels.is_labelled())]


def features_of(network: Classifier, sequences: Sequence[Steps]) -> Tensor:
    """Compute what the head reads, as [rows, features] on the CPU."""
    return _rows(network, network.features, sequences)


@torch.no_grad()
def _rows(
    network: Classifier, run: Callable[[Tensor, Tensor], Tensor], sequences: Sequence[Steps]
) -> Tensor:
    network.eval()
    device = network.head.weight.device
    rows: dict[int, Tensor] = {}
    for tile in _TILING.split([-(-len(steps) // network.stride) for steps in sequences]):
        steps, lengths = padded([sequences[index] for index in tile])
        results = run(steps.to(device), lengths.to(device)).cpu()
        for index, result, length in zip(tile, results, lengths.tolist(), strict=True):
            rows[index] = result[:length] if result.ndim == 2 else result[None]
    return torch.cat([rows[index] for index in range(len(sequences))])


def losses(logits: Tensor, targets: Tensor, smoothing: float = 0) -> Tensor:
    """Compute each row's cross-entropy. Where several classes can hold, it is their sum."""
    if targets.ndim == 1:
        return functional.cross_entropy(
            logits, targets, reduction="none", label_smoothing=smoothing
        )
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").sum(1)


def as_probabilities(logits: Tensor, multi_label: bool) -> Floats:
    return (logits.sigmoid() if multi_label else logits.softmax(dim=1)).detach().numpy()


def are_right(logits: Tensor, targets: Tensor) -> Tensor:
    """Tell whether each row's answer is right."""
    if targets.ndim == 1:
        return logits.argmax(dim=1) == targets
    return ((logits > 0) == targets.bool()).all(dim=1)


def error_of_guessing(examples: Examples) -> float:
    """Find the share of rows that the commonest label, or the usual labels, get wrong."""
    targets = examples.targets
    guess = targets.mean(dim=0) - 0.5 if targets.ndim == 2 else targets.bincount()
    right = are_right(guess[None], targets)
    return 1 - int(right.sum()) / len(targets)


def by_block(row_values: Tensor) -> Tensor:
    """Average blocks of neighbouring rows, which err together and so count as one sample."""
    blocks = row_values.float().tensor_split(min(_MOST_BLOCKS, len(row_values)))
    return blocks[0].new_tensor([block.mean() for block in blocks])


def is_clearly_positive(blocks: Tensor) -> bool:
    """Tell whether the blocks' mean is further above zero than noise would put it."""
    count = len(blocks)
    return count > 1 and bool(blocks.mean() > _STANDARD_ERRORS * blocks.std() / count**0.5)
