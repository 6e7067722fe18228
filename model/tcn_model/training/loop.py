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
from tcn_model.training.network import Classifier
from tcn_model.training.recipes import Recipe

Example = tuple[Steps, int]


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float  # the mean over examples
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
        started, total_loss, right = time.perf_counter(), 0.0, 0
        # Batches of nearly one size, so that batch norm never meets a stray last example.
        batches = ceil(len(examples) / recipe.batch_size)
        for batch in np.array_split(torch.randperm(len(examples)).numpy(), batches):
            sequences = [torch.tensor(vary(examples[index][0])) for index in batch]
            lengths = torch.tensor([len(steps) for steps in sequences], device=device)
            targets = torch.tensor([examples[index][1] for index in batch], device=device)
            logits = network(pad_sequence(sequences, batch_first=True).to(device), lengths)
            loss = functional.cross_entropy(logits, targets, label_smoothing=recipe.label_smoothing)
            total_loss += loss.item() * len(targets)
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
        count = len(examples)
        yield Epoch(number, total_loss / count, right / count, time.perf_counter() - started)


def count_updates(examples: int, recipe: Recipe) -> int:
    return recipe.epochs * ceil(examples / recipe.batch_size)
