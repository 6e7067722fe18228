"""A dataset as the tensors that a network trains on, and as the description of that network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tcn_model.arrays import Array, Indices, Steps
from tcn_model.data.dataset import Dataset
from tcn_model.data.labels import Labels
from tcn_model.errors import DataError
from tcn_model.scoring.evaluation import labels_to_score
from tcn_model.spec import Description
from tcn_model.training.scaling import measure_channels

UNKNOWN_TOKEN = "<unknown>"
MOST_TOKENS = 20_000


class Batch(NamedTuple):
    sequences: Tensor  # padded on the right
    lengths: Tensor
    targets: Tensor  # [rows] of classes, or [rows, classes] of 0 and 1

    def to(self, device: torch.device) -> "Batch":
        return Batch(*(tensor.to(device) for tensor in self))


@dataclass(frozen=True)
class Examples:
    """A row is what has a label: a sequence, or a step."""

    sequences: list[Steps]
    labels: Labels

    @classmethod
    def of(cls, dataset: Dataset, description: Description, per_step: bool) -> Self:
        return cls(
            dataset.as_input_of(description), labels_to_score(dataset, description, per_step)
        )

    @cached_property
    def lengths(self) -> Indices:
        return np.array([len(steps) for steps in self.sequences], np.int64)

    @cached_property
    def first_rows(self) -> Indices:
        """Where each sequence's labels start."""
        count = len(self.sequences)
        return self.lengths.cumsum() - self.lengths if self.labels.per_step else np.arange(count)

    @cached_property
    def targets(self) -> Tensor:
        return as_targets(self.labels.codes)

    def by_sequence(self) -> "Examples":
        """With one label for each sequence, that of its first step."""
        labels = self.labels.select(self.first_rows)
        return Examples(self.sequences, replace(labels, per_step=False))

    def batch(self, spans: Indices) -> Batch:
        """Each span is a sequence's index, a start and an end."""
        sequences = [self.sequences[index][start:end] for index, start, end in spans.tolist()]
        rows = spans[:, 0]
        if self.labels.per_step:
            bounds = self.first_rows[rows, None] + spans[:, 1:]
            rows = np.concatenate([np.arange(start, end) for start, end in bounds])
        return Batch(*padded(sequences), as_targets(self.labels.codes[rows]))


def padded(sequences: Sequence[Steps]) -> tuple[Tensor, Tensor]:
    """The sequences as one tensor, and their lengths."""
    lengths, first = [len(steps) for steps in sequences], sequences[0]
    stacked = np.zeros((len(sequences), max(lengths), *first.shape[1:]), first.dtype)
    for row, steps in zip(stacked, sequences, strict=True):
        row[: len(steps)] = steps
    return torch.from_numpy(stacked), torch.tensor(lengths)


def as_targets(codes: Array) -> Tensor:
    return torch.from_numpy(codes.astype(np.int64 if codes.ndim == 1 else np.float32))


def describe(dataset: Dataset) -> Description:
    labels = dataset.require_labels()
    vocabulary = None if dataset.vocabulary is None else _choose_vocabulary(dataset)
    classes = vocabulary if vocabulary and dataset.reading.next_token else labels.names
    if len(classes) < 2:
        raise DataError(f"expected at least two classes, and every label is {classes[0]!r}")
    return Description(
        classes=classes,
        thresholds=(0.5,) * len(classes) if labels.multi_label else None,
        vocabulary=vocabulary,
        channels=None if vocabulary else dataset.channels,
        gaps=not vocabulary and dataset.gap_count() > 0,
        sample_rate=dataset.sample_rate,
        statistics=None if vocabulary else measure_channels(dataset),
        reading=dataset.reading,
    )


def _choose_vocabulary(dataset: Dataset) -> tuple[str, ...]:
    tokens = dataset.vocabulary or ()
    counts = np.bincount(np.concatenate(dataset.sequences), minlength=len(tokens))
    commonest = {tokens[index] for index in np.argsort(-counts, kind="stable")[:MOST_TOKENS]}
    return (UNKNOWN_TOKEN, *sorted(commonest - {UNKNOWN_TOKEN}))
