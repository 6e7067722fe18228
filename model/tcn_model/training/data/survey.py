"""Measures how quickly a dataset's signals and labels change, which says what frames suit it."""

from dataclasses import dataclass

import numpy as np

from tcn_model.arrays import Array, Steps
from tcn_model.data.dataset import Dataset
from tcn_model.scoring.event_scores import stretches

_PIECES, _LONGEST_PIECE, _MOST_CHANNELS = 128, 4096, 32
_STRIDES = (2, 4, 8, 16, 32, 64)
_NEARLY_ALL = 0.95  # of a signal's variance
_SLOW_STRIDE, _LITTLE = 16, 0.3


@dataclass(frozen=True)
class Survey:
    """The default is that of tokens, which can't be averaged."""

    smooth_over: int = 1  # the most steps that can be averaged with hardly any loss
    oscillates: bool = False  # most of its variance is in swings of a few steps
    label_span: int | None = None  # the usual steps from one label of a step to the next


def survey(dataset: Dataset) -> Survey:
    span = _label_span(dataset)
    if dataset.vocabulary is not None:
        return Survey(label_span=span)
    pieces = _sample(dataset.sequences)
    kept = {stride: _variance_kept(pieces, stride) for stride in _STRIDES}
    smooth = [stride for stride in _STRIDES if kept[stride] >= _NEARLY_ALL]
    return Survey(max(smooth, default=1), kept[_SLOW_STRIDE] < _LITTLE, span)


def _sample(sequences: list[Steps]) -> list[Array]:
    """Draw stretches from all over the data, each about its own mean."""
    random, pieces = np.random.default_rng(0), []
    for index in random.integers(len(sequences), size=_PIECES):
        steps = sequences[index][:, :_MOST_CHANNELS]
        start = random.integers(max(1, len(steps) - _LONGEST_PIECE))
        piece = np.ma.masked_invalid(steps[start : start + _LONGEST_PIECE].astype(np.float64))
        pieces.append((piece - piece.mean(axis=0)).filled(0))
    return pieces


def _variance_kept(pieces: list[Array], stride: int) -> float:
    """Find the share of a usual channel's variance that averages of `stride` steps keep."""
    whole = kept = np.zeros(pieces[0].shape[1])
    for piece in pieces:
        frames = piece[: len(piece) // stride * stride].reshape(-1, stride, len(whole))
        whole = whole + np.square(frames).sum(axis=(0, 1))
        kept = kept + stride * np.square(frames.mean(axis=1)).sum(axis=0)
    return float(np.median(kept[whole > 0] / whole[whole > 0])) if whole.any() else 0.0


def _label_span(dataset: Dataset) -> int | None:
    labels = dataset.require_labels()
    if not labels.per_step:
        return None
    if dataset.labels_at_instants:
        spans = np.diff(np.flatnonzero(labels.is_labelled()))
    else:
        starts, ends = stretches(labels.codes, dataset.lengths()).T
        spans = (ends - starts)[labels.is_labelled()[starts]]
    return int(np.median(spans)) if len(spans) else None
