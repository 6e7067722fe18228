"""Figures that judge probabilities, in NumPy alone, since the base install has no scikit-learn."""

from dataclasses import dataclass

import numpy as np

from tcn_model.arrays import Array

_BINS = 10
_LEAST_PROBABILITY = np.finfo(np.float64).eps  # keeps the loss finite, as in scikit-learn


@dataclass(frozen=True)
class Bin:
    """The answers whose confidence falls in one tenth of the range."""

    count: int
    confidence: float  # their mean
    accuracy: float  # the share of them that were right


class Calibration:
    """Compares confidence with outcome, over any number of pieces."""

    def __init__(self) -> None:
        self._sums = np.zeros((3, _BINS))  # of answers, of their confidence, and of right ones

    def add(self, confidence: Array, right: Array) -> None:
        confidence = confidence.astype(np.float64)
        bins = np.minimum(confidence * _BINS, _BINS - 1).astype(np.intp)
        self._sums += [np.bincount(bins, weights, _BINS) for weights in (None, confidence, right)]

    def bins(self) -> list[Bin]:
        return [
            Bin(int(count), confidence / count, right / count)
            for count, confidence, right in self._sums.T.tolist()
            if count
        ]

    def error(self) -> float:
        counts, confidence, right = self._sums
        return float(np.abs(confidence - right).sum() / counts.sum())


def total_log_loss(of_the_truth: Array) -> float:
    """In nats, from the probability that each answer gave to what was true."""
    return float(-np.log(np.maximum(of_the_truth.astype(np.float64), _LEAST_PROBABILITY)).sum())


def ranking(probabilities: Array, holds: Array) -> tuple[float | None, float | None]:
    """One class's AUROC and average precision. Each is None where it is undefined."""
    positives, negatives = np.sort(probabilities[holds]), np.sort(probabilities[~holds])
    if not len(positives):
        return None, None
    below = np.searchsorted(negatives, positives, side="left")
    found = len(positives) - np.searchsorted(positives, positives, side="left")
    average_precision = float(np.mean(found / (found + len(negatives) - below)))
    if not len(negatives):
        return None, average_precision
    # The chance that a positive outranks a negative, where a tie counts as half.
    not_above = np.searchsorted(negatives, positives, side="right")
    return float(np.mean(below + not_above) / (2 * len(negatives))), average_precision
