"""Fits a network's weights."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import ceil, isfinite

import numpy as np
import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from tcn_model.arrays import Steps
from tcn_model.errors import TrainingError
from tcn_model.training.examples import Example
from tcn_model.training.network import Classifier
from tcn_model.training.recipes import Recipe

_PADDING = -1


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float  # the mean over labels
    accuracy: float
    seconds: float


def fit(
    network: Classifier,
    examples: Sequence[Example],
    recipe: Recipe,
    vary: Callable[[Steps], Steps] = lambda steps: steps,
    on_update: Callable[[], None] = lambda: None,
) -> Iterator[Epoch]:
    """Train on the device that `network` is on, and yield after each epoch."""
    device = next(network.parameters()).device
    optimizer = torch.optim.AdamW(
        network.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
    )
    schedule = None
    if recipe.one_cycle:
        updates = count_updates(len(examples), recipe)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, recipe.learning_rate, updates)

    for number in range(1, recipe.epochs + 1):
        network.train()
        started, total_loss, right, count = time.perf_counter(), 0.0, 0, 0
        # Batches of nearly one size, so that batch norm never meets a stray last example.
        batches = ceil(len(examples) / recipe.batch_size)
        for batch in np.array_split(torch.randperm(len(examples)).numpy(), batches):
            sequences, lengths, targets = (
                tensor.to(device) for tensor in _collate([examples[at] for at in batch], vary)
            )
            real = targets != _PADDING
            logits, targets = network(sequences, lengths)[real], targets[real]
            loss = functional.cross_entropy(logits, targets, label_smoothing=recipe.label_smoothing)
            total_loss += loss.item() * len(targets)
            count += len(targets)
            if not isfinite(total_loss):
                raise TrainingError(
                    f"the loss stopped being finite in epoch {number}, so no model was written; "
                    f"try a --learning-rate below {recipe.learning_rate:g}"
                )
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            if schedule:
                schedule.step()
            right += int((logits.argmax(dim=1) == targets).sum())
            on_update()
        network.eval()
        yield Epoch(number, total_loss / count, right / count, time.perf_counter() - started)


def _collate(
    examples: list[Example], vary: Callable[[Steps], Steps]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    sequences = [torch.tensor(vary(steps)) for steps, _ in examples]
    targets = [torch.tensor(target) for _, target in examples]
    return (
        pad_sequence(sequences, batch_first=True),
        torch.tensor([len(steps) for steps in sequences]),
        pad_sequence(targets, True, _PADDING) if targets[0].ndim else torch.stack(targets),
    )


def count_updates(examples: int, recipe: Recipe) -> int:
    return recipe.epochs * ceil(examples / recipe.batch_size)
