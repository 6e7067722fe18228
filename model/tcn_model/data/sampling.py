"""Draws from a dataset: a part that fits a budget, or its sequences played as one recording."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf

import numpy as np

from tcn_model.arrays import Indices
from tcn_model.data.dataset import Dataset

_FEWEST = 2


def as_many_as_fit(order: Indices, sizes: Sequence[int] | Indices, most: float) -> Indices:
    """Take the first of `order` whose sizes add up to no more than `most`, but at least two."""
    count = np.searchsorted(np.take(sizes, order).cumsum(), most, "right")
    return order[: max(_FEWEST, int(count))]


@dataclass(frozen=True)
class Joined:
    recording: Dataset  # one sequence, with a label on each step
    last_steps: Indices  # of each sequence in it


def shuffled_and_joined(dataset: Dataset, seed: int = 0, most_steps: float = inf) -> Joined:
    """Join the sequences in a random order, since a file's order often hides changes of class."""
    lengths = dataset.lengths()
    order = np.random.default_rng(seed).permutation(len(lengths))
    chosen = as_many_as_fit(order, lengths, most_steps).tolist()
    shuffled = dataset.whole(chosen)
    recording = replace(
        shuffled,
        sequences=[np.concatenate(shuffled.sequences)],
        ids=["joined"],
        locate=lambda _, step: shuffled.locate_end_to_end(step),
        labels=shuffled.labels_by_step(),
        groups=None,
        clocks=None,
    )
    return Joined(recording, shuffled.bounds()[1:] - 1)
