"""Scores probabilities against the truth, in NumPy, since the base install has no scikit-learn."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcn_model.answers.labels import choose
from tcn_model.arrays import Array, Floats
from tcn_model.data.labels import Labels
from tcn_model.scoring.event_scores import EventScores

_BINS = 10
_LEAST_PROBABILITY = np.finfo(np.float64).eps  # keeps the loss finite, as in scikit-learn

PIECE_VALUES = 2**22  # probabilities that are worked on at once
_MOST_CLASSES_IN_A_TABLE = 1000
# Ranking needs every probability at once. Past both of these, that would dwarf the data itself.
_MOST_RANKED_VALUES, _FEW_CLASSES = 2**26, 32


@dataclass(frozen=True)
class Bin:
    """Counts the answers whose confidence falls in one tenth of the range."""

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
    """Add up the loss in nats, from the probability that each answer gave to what was true."""
    return float(-np.log(np.maximum(of_the_truth.astype(np.float64), _LEAST_PROBABILITY)).sum())


def ranking(probabilities: Array, holds: Array) -> tuple[float | None, float | None]:
    """Compute one class's AUROC and average precision. Each is None where it is undefined."""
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


@dataclass(frozen=True)
class ClassScores:
    count: int
    precision: float
    recall: float
    f1: float
    auroc: float | None
    average_precision: float | None


@dataclass(frozen=True, kw_only=True)
class Scores:
    count: int  # of sequences, or of steps for a model that labels each
    multi_label: bool
    accuracy: float  # multi-label: every class must be right
    balanced_accuracy: float  # multi-label: that of each class's yes or no, averaged
    macro_f1: float
    auroc: float | None  # this and the next are means over the classes that have one
    average_precision: float | None
    log_loss: float  # multi-label: for each class's yes or no
    perplexity: float | None = None  # of a next-token model
    calibration_error: float
    reliability: list[Bin]  # multi-label: a class's probability, and how often it held
    classes: list[str]  # the model's, then any that only the data has
    # A row for each true class and a column for each predicted one, or None if that is too many.
    # Multi-label: such a table for each class, of no and yes.
    confusion: list[Any] | None
    per_class: dict[str, ClassScores]
    events: EventScores | None = None  # of a model that labels each step


def score(
    truth: Labels, probabilities: Floats, thresholds: Sequence[float] | None = None
) -> Scores:
    """Score [rows, classes] probabilities for the first of `truth.names`; any others are wrong.

    Rows with no label are left out. For multi-label truth, the thresholds default to a half.
    """
    if not (is_labelled := truth.is_labelled()).all():
        truth, probabilities = truth.labelled(), probabilities[is_labelled]
    rows, classes = probabilities.shape
    if thresholds is None and truth.multi_label:
        thresholds = [0.5] * classes
    size = max(1, PIECE_VALUES // classes)
    pieces = (probabilities[start : start + size] for start in range(0, rows, size))
    ranks = [
        ranking(column, truth.codes[:, index] if truth.multi_label else truth.codes == index)
        for index, column in enumerate(probabilities.T)
    ]
    return _score_pieces(truth, pieces, thresholds, ranks)


def are_chosen(probabilities: Floats, thresholds: Sequence[float] | None, truth: Labels) -> Array:
    """Tell for each row whether the label that a model would choose, or its labels, are true."""
    chosen = choose(probabilities, thresholds)
    if chosen.ndim == 1:
        return np.asarray(chosen == truth.codes)
    known, others = np.split(truth.indicators(), [chosen.shape[1]], axis=1)
    return np.asarray((chosen == known).all(axis=1) & ~others.any(axis=1))


def score_within_memory(
    truth: Labels, pieces: Iterable[Floats], classes: int, thresholds: Sequence[float] | None
) -> Scores:
    """Score the pieces, and leave out the ranking figures if there are too many probabilities."""
    if not (is_labelled := truth.is_labelled()).all():
        pieces = (one[is_labelled[rows]] for rows, one in with_rows(pieces, len(is_labelled)))
        truth = truth.labelled()
    if classes > max(_FEW_CLASSES, _MOST_RANKED_VALUES // len(truth.codes)):
        return _score_pieces(truth, pieces, thresholds)
    return score(truth, np.concatenate(list(pieces)), thresholds)


def _score_pieces(
    truth: Labels,
    pieces: Iterable[Floats],
    thresholds: Sequence[float] | None = None,
    ranks: Sequence[tuple[float | None, float | None]] = (),
) -> Scores:
    """Score the pieces without keeping any. Figures that rank all rows come only from `ranks`."""
    tally = _OneLabel(truth) if thresholds is None else _SeveralLabels(truth, thresholds)
    for rows, probabilities in with_rows(pieces, len(truth.codes)):
        tally.add(truth.select(rows), probabilities)

    counts = np.array(list(truth.counts().values()))
    recall = tally.right / np.maximum(counts, 1)
    precision = tally.right / np.maximum(tally.claimed, 1)
    f1 = 2 * tally.right / np.maximum(counts + tally.claimed, 1)
    ranks = [*ranks, *[(None, None)] * (len(counts) - len(ranks))]
    aurocs, average_precisions = zip(*ranks, strict=True)
    figures = [one.tolist() for one in (counts, precision, recall, f1)]
    per_class = map(ClassScores, *figures, aurocs, average_precisions, strict=True)
    bins = tally.calibration.bins()
    return Scores(
        count=len(truth.codes),
        multi_label=thresholds is not None,
        accuracy=tally.right_rows / len(truth.codes),
        balanced_accuracy=tally.balanced_accuracy(counts),
        macro_f1=_mean(f1[counts + tally.claimed > 0]) or 0.0,
        auroc=_mean(aurocs),
        average_precision=_mean(average_precisions),
        log_loss=tally.loss / sum(one.count for one in bins),
        calibration_error=tally.calibration.error(),
        reliability=bins,
        classes=list(truth.names),
        confusion=tally.confusion(counts),
        per_class=dict(zip(truth.names, per_class, strict=True)),
    )


class _Tally:
    def __init__(self, truth: Labels) -> None:
        self.right = np.zeros(len(truth.names), np.int64)  # for each class
        self.claimed = np.zeros(len(truth.names), np.int64)
        self.right_rows = 0
        self.loss = 0.0
        self.calibration = Calibration()


class _OneLabel(_Tally):
    def __init__(self, truth: Labels) -> None:
        super().__init__(truth)
        size = len(truth.names)
        self._table = np.zeros((size, size), np.int64) if size <= _MOST_CLASSES_IN_A_TABLE else None

    def add(self, truth: Labels, probabilities: Floats) -> None:
        rows, predicted = np.arange(len(probabilities)), choose(probabilities, None)
        is_right = predicted == truth.codes
        self.right += np.bincount(predicted[is_right], minlength=len(self.right))
        self.claimed += np.bincount(predicted, minlength=len(self.claimed))
        self.right_rows += int(is_right.sum())
        is_known = truth.codes < probabilities.shape[1]
        self.loss += total_log_loss(probabilities[rows, truth.codes * is_known] * is_known)
        self.calibration.add(probabilities[rows, predicted], is_right)
        if self._table is not None:
            np.add.at(self._table, (truth.codes, predicted), 1)

    def balanced_accuracy(self, counts: Array) -> float:
        return float(np.mean(self.right[counts > 0] / counts[counts > 0]))

    def confusion(self, counts: Array) -> list[Any] | None:
        return None if self._table is None else list(self._table.tolist())


class _SeveralLabels(_Tally):
    def __init__(self, truth: Labels, thresholds: Sequence[float]) -> None:
        super().__init__(truth)
        self._rows = len(truth.codes)
        self._thresholds = tuple(thresholds)

    def add(self, truth: Labels, probabilities: Floats) -> None:
        known, holds = len(self._thresholds), truth.indicators()
        predicted = np.zeros_like(holds)
        predicted[:, :known] = choose(probabilities, self._thresholds)
        self.right += (predicted & holds).sum(axis=0)
        self.claimed += predicted.sum(axis=0)
        self.right_rows += int((predicted == holds).all(axis=1).sum())
        of_yes, is_yes = probabilities.ravel().astype(np.float64), holds[:, :known].ravel()
        self.loss += total_log_loss(np.where(is_yes, of_yes, 1 - of_yes))
        self.calibration.add(of_yes, is_yes)

    def balanced_accuracy(self, counts: Array) -> float:
        tables = self._tables(counts)
        totals = tables.sum(axis=2)  # [classes, no and yes]
        recalls = tables.diagonal(axis1=1, axis2=2) / np.maximum(totals, 1)
        return float(np.mean(recalls.sum(axis=1) / (totals > 0).sum(axis=1)))

    def confusion(self, counts: Array) -> list[Any]:
        return list(self._tables(counts).tolist())

    def _tables(self, counts: Array) -> Array:
        missed, false = counts - self.right, self.claimed - self.right
        cells = [self._rows - counts - false, false, missed, self.right]
        return np.stack(cells, axis=1).reshape(-1, 2, 2)


def with_rows(pieces: Iterable[Floats], total: int) -> Iterator[tuple[slice, Floats]]:
    start = 0
    for piece in pieces:
        yield slice(start, start + len(piece)), piece
        start += len(piece)
    if start != total:
        raise ValueError(f"expected probabilities for {total} rows, got {start}")


def _mean(figures: Iterable[float | None]) -> float | None:
    defined = [figure for figure in figures if figure is not None]
    return float(np.mean(defined)) if defined else None
