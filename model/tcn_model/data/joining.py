"""Plays labelled sequences one after another, as a stream would bring them."""

from dataclasses import dataclass, replace
from math import inf

import numpy as np

from tcn_model.arrays import Indices
from tcn_model.data.dataset import Dataset
from tcn_model.data.sampling import as_many_as_fit


@dataclass(frozen=True)
class Joined:
    recording: Dataset  # one sequence, with a label on each step
    last_steps: Indices  # of each sequence in it


def shuffled_and_joined(dataset: Dataset, seed: int = 0, most_steps: float = inf) -> Joined:
    """Files often list one class after another, and that order would hide nearly every change."""
    lengths = dataset.lengths()
    order = np.random.default_rng(seed).permutation(len(lengths))
    chosen = as_many_as_fit(order, lengths, most_steps).tolist()
    shuffled = dataset.pieces([(index, 0, lengths[index]) for index in chosen])
    recording = replace(
        shuffled,
        sequences=[np.concatenate(shuffled.sequences)],
        ids=["joined"],
        locate=lambda _, step: shuffled.locate_end_to_end(step),
        labels=shuffled.labels_by_step(),
        groups=None,
    )
    return Joined(recording, shuffled.bounds()[1:] - 1)
