"""Measures what an int8 model has lost against the one that it was made from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tcn_model.answers.labels import choose
from tcn_model.arrays import Array, Floats, Steps
from tcn_model.data.dataset import Dataset
from tcn_model.model import Model
from tcn_model.scoring.evaluation import classify_in_pieces, evaluate

_STREAMS, _STREAM_STEPS = 16, 500
_CHUNK_SIZES = (1, 1, 2, 7, 40)


@dataclass(frozen=True)
class Change:
    float32: float
    int8: float

    @property
    def loss(self) -> float:
        return self.float32 - self.int8


@dataclass(frozen=True)
class Comparison:
    count: int  # of sequences, or of steps for a model that labels each
    accuracy: Change | None  # these two need labels
    balanced_accuracy: Change | None
    agreement: float  # the share of answers whose labels stayed the same
    mean_difference: float  # these two are of each answer's most changed probability
    largest_difference: float
    stream_difference: float  # the largest between the int8 model's streams and its batches

    @property
    def loss(self) -> float:
        """Take the larger fall, as accuracy misses rare classes. With no labels, the worst."""
        if self.accuracy and self.balanced_accuracy:
            return max(self.accuracy.loss, self.balanced_accuracy.loss)
        return 1 - self.agreement


def compare(source: Model, rounded: Model, dataset: Dataset) -> Comparison:
    accuracy = balanced_accuracy = None
    if dataset.labels:
        before, after = evaluate(source, dataset), evaluate(rounded, dataset)
        accuracy = Change(before.accuracy, after.accuracy)
        balanced_accuracy = Change(before.balanced_accuracy, after.balanced_accuracy)

    count, same, total, largest = 0, 0, 0.0, 0.0
    pieces = classify_in_pieces(source, dataset), classify_in_pieces(rounded, dataset)
    for old, new in zip(*pieces, strict=True):
        differences = np.abs(new - old).max(axis=1)
        count += len(old)
        same += int((_labels(source, old) == _labels(source, new)).all(axis=1).sum())
        total, largest = total + float(differences.sum()), max(largest, float(differences.max()))
    streamed = stream_difference(rounded, dataset.as_input_of(source.spec)[:_STREAMS])
    return Comparison(
        count, accuracy, balanced_accuracy, same / count, total / count, largest, streamed
    )


def stream_difference(model: Model, sequences: Sequence[Steps]) -> float:
    """Play the start of each sequence in mixed chunks, and compare each answer with the batch's."""
    random, largest = np.random.default_rng(0), 0.0
    for sequence in sequences:
        stream = model.stream(_STREAM_STEPS if model.spec.readout == "pooled" else None)
        steps = sequence[:_STREAM_STEPS]
        while stream.offset < len(steps):
            chunk = steps[stream.offset :][: random.choice(_CHUNK_SIZES)]
            streamed = stream.push(model.reader.to_wire(chunk)).values
            [whole] = model.engine.classify([steps[: stream.offset]])
            largest = max(largest, float(np.abs(streamed - np.atleast_2d(whole)[-1]).max()))
    return largest


def _labels(model: Model, probabilities: Floats) -> Array:
    return choose(probabilities, model.thresholds).reshape(len(probabilities), -1)
