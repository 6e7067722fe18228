"""Holds a dataset as the tensors that a network trains on, and draws batches from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from tcn_model.arrays import Array, Indices, Steps
from tcn_model.data.dataset import Dataset
from tcn_model.data.labels import Labels
from tcn_model.engine.tiles import stack
from tcn_model.errors import DataError
from tcn_model.scoring.evaluation import labels_to_score
from tcn_model.spec import Description
from tcn_model.training.network.scaling import measure_channels
from tcn_model.training.recipes import Recipe

UNKNOWN_TOKEN = "<unknown>"
MOST_TOKENS = 20_000

_MOST_REPEATS = 16
_SORTED_BATCHES = 6


class Batch(NamedTuple):
    sequences: Tensor  # padded on the right
    lengths: Tensor
    targets: Tensor  # [rows] of classes, or [rows, classes] of 0 and 1

    def to(self, device: torch.device) -> Batch:
        return Batch(*(tensor.to(device) for tensor in self))


@dataclass(frozen=True)
class Examples:
    """Holds sequences and their labels. A row is what has a label: a sequence, or a step."""

    sequences: list[Steps]
    labels: Labels
    recordings: Examples | None = None  # that these are windows of, to draw other crops from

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
        """Find the row at which each sequence's labels start."""
        count = len(self.sequences)
        return self.lengths.cumsum() - self.lengths if self.labels.per_step else np.arange(count)

    @cached_property
    def truth(self) -> Labels:
        """The labels of the rows that have one."""
        return self.labels.labelled()

    @cached_property
    def targets(self) -> Tensor:
        return as_targets(self.truth.codes)

    @cached_property
    def labelled_steps(self) -> list[Indices] | None:
        """Find each sequence's labelled steps, unless every row has a label."""
        if self.truth is self.labels:
            return None
        return list(map(np.flatnonzero, np.split(self.labels.is_labelled(), self.first_rows[1:])))

    def labelled_stretches(self, size: int) -> Indices:
        """Count, in each sequence, the stretches of this size that have any label."""
        if self.labelled_steps is None:
            return -(-self.lengths // size)
        return np.array([len(np.unique(steps // size)) for steps in self.labelled_steps])

    def for_each_row(self, values: Array) -> Array:
        """Repeat a value for each sequence, such as its group, for each of its labelled rows."""
        return values.repeat(self.labelled_stretches(1)) if self.labels.per_step else values

    def by_sequence(self) -> Examples:
        """Give each sequence one label, that of its first step."""
        labels = self.labels.select(self.first_rows)
        return Examples(self.sequences, replace(labels, per_step=False))

    def batch(self, spans: Indices) -> Batch:
        """Make a batch of the spans, each of which is a sequence's index, a start and an end."""
        sequences = [self.sequences[index][start:end] for index, start, end in spans.tolist()]
        rows = spans[:, 0]
        if self.labels.per_step:
            bounds = self.first_rows[rows, None] + spans[:, 1:]
            rows = np.concatenate([np.arange(start, end) for start, end in bounds])
        return Batch(*padded(sequences), as_targets(self.labels.codes[rows]))


def padded(sequences: Sequence[Steps]) -> tuple[Tensor, Tensor]:
    """Stack the sequences as one tensor, and return it with their lengths."""
    lengths = [len(steps) for steps in sequences]
    return torch.from_numpy(stack(sequences, lengths)).contiguous(), torch.tensor(lengths)


def as_targets(codes: Array) -> Tensor:
    return torch.from_numpy(codes.astype(np.int64 if codes.ndim == 1 else np.float32))


def describe(dataset: Dataset) -> Description:
    """Describe the model that this dataset calls for: its classes, inputs and scaling."""
    labels = dataset.require_labels()
    vocabulary = None if dataset.vocabulary is None else _choose_vocabulary(dataset)
    classes = vocabulary if vocabulary and dataset.reading.next_token else labels.names
    if len(classes) < 2:
        advice = "" if labels.is_labelled().all() else "; name the other steps with --background"
        raise DataError(f"expected at least two classes, and every label is {classes[0]!r}{advice}")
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


class Sampler:
    """Chooses which stretches of which sequences make up each update."""

    def __init__(self, examples: Examples, recipe: Recipe) -> None:
        labels, sources = examples.labels, examples.recordings or examples
        self._lengths, self._crop = sources.lengths, recipe.crop
        self._labelled = sources.labelled_steps
        self._sorts = recipe.bands and not (recipe.crop or recipe.streaming)
        self._chances = None
        if recipe.seeks_rare and self._labelled:
            rarities = np.bincount(examples.truth.codes)[examples.truth.codes] ** -0.5
            self._chances = rarities / rarities.sum()
        # Repeats make a class look commoner than it is. Adding this to the logits undoes that.
        self.logit_shift = torch.zeros(len(labels.names))
        times = (
            sources.labelled_stretches(self._crop) if self._crop else np.ones_like(self._lengths)
        )
        if not (labels.multi_label or labels.per_step):
            repeats = _repeats_by_class(np.array(list(labels.counts().values())))
            self.logit_shift = torch.tensor(repeats).log()
            times = times * repeats[sources.labels.codes]
        self._owners = np.repeat(np.arange(len(times)), times)
        self.batches = ceil(len(self._owners) / recipe.batch_size)

    def epoch(self, random: np.random.Generator) -> list[Indices]:
        """Draw an epoch's batches, each as [sequences, 3]: an index, a start and an end."""
        owners = random.permutation(self._owners)
        starts, ends = np.zeros_like(owners), self._lengths[owners]
        if self._crop:
            # A crop starts anywhere, so the padding in front of it says nothing about where.
            owners, middles = self._draw_middles(owners, self._crop, random)
            ends = self._lengths[owners]
            starts = (middles - self._crop // 2).clip(0, (ends - self._crop).clip(0))
            ends = np.minimum(starts + self._crop, ends)
        spans = np.stack([owners, starts, ends], axis=1)
        if self._sorts:  # clips differ so in length that most of a random batch would be padding
            lots = np.arange(len(spans)) * ceil(self.batches / _SORTED_BATCHES) // len(spans)
            spans = spans[np.lexsort([ends, lots])]
        # Batches of nearly one size, so that batch norm never meets a stray last example.
        batches = np.array_split(spans, self.batches)
        return [batches[at] for at in random.permutation(self.batches)] if self._sorts else batches

    def _draw_middles(
        self, owners: Indices, crop: int, random: np.random.Generator
    ) -> tuple[Indices, Indices]:
        """Draw a labelled step of each of these sequences; or by its class's chance, of any."""
        if (labelled := self._labelled) is None:
            return owners, random.integers(self._lengths[owners])
        counts, steps = np.array(list(map(len, labelled))), np.concatenate(labelled)
        if self._chances is None:
            firsts = counts.cumsum() - counts
            return owners, steps[firsts[owners] + random.integers(counts[owners])]
        rows = random.choice(len(steps), len(owners), p=self._chances)
        jitter = random.integers(-crop // 4, crop // 4, len(rows))  # or its place would tell
        return np.searchsorted(counts.cumsum(), rows, "right"), steps[rows] + jitter


def _repeats_by_class(counts: Indices) -> Indices:
    """Count how often a class comes in an epoch. A rare one repeats, to be in most batches."""
    shortfall = counts.mean() / np.maximum(counts, 1)
    repeats: Indices = np.sqrt(shortfall).clip(1, _MOST_REPEATS).astype(np.int64)
    return repeats
