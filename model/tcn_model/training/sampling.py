"""Which stretches of which sequences make up each update."""

from math import ceil

import numpy as np
import torch

from tcn_model.arrays import Indices
from tcn_model.training.examples import Examples
from tcn_model.training.recipes import Recipe

_MOST_REPEATS = 16


class Sampler:
    def __init__(self, examples: Examples, recipe: Recipe) -> None:
        self._lengths, self._crop = examples.lengths, recipe.crop
        labels = examples.labels
        # Repeats make a class look commoner than it is. Adding this to the logits undoes that.
        self.logit_shift = torch.zeros(len(labels.names))
        if self._crop:
            times = -(-self._lengths // self._crop)
        elif labels.multi_label:
            times = np.ones_like(self._lengths)
        else:
            repeats = _repeats_by_class(np.array(list(labels.counts().values())))
            self.logit_shift = torch.tensor(repeats).log()
            times = repeats[labels.codes]
        self._owners = np.repeat(np.arange(len(times)), times)
        self.batches = ceil(len(self._owners) / recipe.batch_size)

    def epoch(self, random: np.random.Generator) -> list[Indices]:
        """For each batch, [sequences, 3]: a sequence's index, a start and an end."""
        owners = random.permutation(self._owners)
        starts, ends = np.zeros_like(owners), self._lengths[owners]
        if self._crop:
            # A crop starts anywhere, so the padding in front of it says nothing about where.
            starts = (random.integers(ends) - self._crop // 2).clip(0, (ends - self._crop).clip(0))
            ends = np.minimum(starts + self._crop, ends)
        # Batches of nearly one size, so that batch norm never meets a stray last example.
        return np.array_split(np.stack([owners, starts, ends], axis=1), self.batches)


def _repeats_by_class(counts: Indices) -> Indices:
    """A rare class comes more than once an epoch, or most batches would not hold it."""
    shortfall = counts.mean() / np.maximum(counts, 1)
    repeats: Indices = np.sqrt(shortfall).clip(1, _MOST_REPEATS).astype(np.int64)
    return repeats
