"""Chooses the validation data, so that its score tells how the model will do on new data.

Neighbours in a file are often near copies: overlapping windows, or one subject's trials. So nothing
is held out by shuffling rows.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from tcn_model.arrays import Array, Indices
from tcn_model.data.dataset import Dataset
from tcn_model.errors import TrainingError

Span = tuple[int, int, int]

_SHARE = 0.2
_MOST_SEQUENCES, _MOST_STEPS = 2_000, 200_000
_MOST_PROBABILITIES = 2**24
_LONGEST_PIECE = 8192  # steps
_TRIES = 200


@dataclass(frozen=True)
class Split:
    training: Dataset
    validation: Dataset | None = None
    share: float = 0
    method: str = ""


def hold_out(dataset: Dataset, share: float | None, seed: int) -> Split:
    labels, lengths = dataset.require_labels(), np.array(dataset.lengths())
    most_rows = min(
        _MOST_STEPS if labels.per_step else _MOST_SEQUENCES,
        _MOST_PROBABILITIES // len(labels.names),
    )
    if share is None:
        share = min(_SHARE, most_rows / len(labels.codes))
    if not share:
        return Split(dataset)

    cuts, method = _choose_cuts(dataset, lengths, share, np.random.default_rng(seed))
    kept = [(index, 0, cut) for index, cut in enumerate(cuts.tolist()) if cut]
    ends = enumerate(zip(cuts.tolist(), dataset.lengths(), strict=True))
    held = [(index, cut, end) for index, (cut, end) in ends if cut < end]
    if not held:
        return Split(dataset)
    if labels.per_step:
        held = _bounded(held, _MOST_PROBABILITIES // len(labels.names))
    return Split(dataset.pieces(kept), dataset.pieces(held), 1 - cuts.sum() / lengths.sum(), method)


def _choose_cuts(
    dataset: Dataset, lengths: Indices, share: float, random: np.random.Generator
) -> tuple[Indices, str]:
    """For each sequence, the step from which it is held out."""
    per_step = dataset.require_labels().per_step
    if dataset.groups is not None:
        groups = np.unique(dataset.groups, return_inverse=True)[1]
        if not groups.any():
            raise TrainingError("--group needs at least two groups, to validate on one of them")
        held, _ = _choose_whole(dataset, groups, share, random)
        return lengths * ~held, f"{len(set(groups[held]))} of {groups.max() + 1} groups"
    if not per_step:
        return lengths * ~_last_of_each_class(dataset, share), "the last sequences of each class"
    if len(lengths) > 1:
        held, is_fair = _choose_whole(dataset, np.arange(len(lengths)), share, random)
        if is_fair:
            return lengths * ~held, f"{held.sum()} of {len(held)} recordings"
    return np.ceil(lengths * (1 - share)).astype(np.int64), "the end of each recording"


def _last_of_each_class(dataset: Dataset, share: float) -> Array:
    labels = dataset.require_labels()
    kinds = labels.codes
    if labels.multi_label:  # a sequence goes by its rarest class
        rarity = np.where(kinds, 1 / np.maximum(kinds.sum(axis=0), 1), 0)
        kinds = np.where(kinds.any(axis=1), rarity.argmax(axis=1), -1)
    held = np.zeros(len(kinds), bool)
    for kind in np.unique(kinds):
        rows = np.flatnonzero(kinds == kind)
        held[rows[max(1, round(len(rows) * (1 - share))) :]] = True
    return held


def _choose_whole(
    dataset: Dataset, units: Indices, share: float, random: np.random.Generator
) -> tuple[Array, bool]:
    """Which sequences to hold out, keeping each unit on one side; and whether that is a fair draw.

    Of many random draws, this takes the one in which each class's share is nearest to `share`.
    """
    labels = dataset.require_labels()
    unit_of_row = np.repeat(units, dataset.lengths()) if labels.per_step else units
    rows, classes = np.nonzero(labels.codes) if labels.multi_label else (..., labels.codes)
    if dataset.reading.next_token:  # most tokens are too rare to be on both sides
        classes = np.zeros_like(classes)
    counts = np.zeros((units.max() + 1, len(labels.names) if classes.any() else 1))
    np.add.at(counts, (unit_of_row[rows], classes), 1)
    counts = counts[:, counts.any(axis=0)]

    size = min(ceil(share * len(counts) - 0.5) or 1, len(counts) - 1)
    draws = [random.choice(len(counts), size, replace=False) for _ in range(_TRIES)]
    shares = np.array([counts[draw].sum(axis=0) for draw in draws]) / counts.sum(axis=0)
    best = (np.abs(shares - share) + 10 * (shares == 1)).sum(axis=1).argmin()
    return np.isin(units, draws[best]), bool(shares[best].max() <= 0.5 and shares[best].any())


def _bounded(spans: list[Span], most_steps: int) -> list[Span]:
    """The spans in pieces that fit in memory; if there are too many steps, evenly spaced ones."""
    size = min(_LONGEST_PIECE, most_steps // 4)
    pieces = [
        (index, at, min(at + size, end))
        for index, start, end in spans
        for at in range(start, end, size)
    ]
    return pieces[:: ceil(sum(end - start for _, start, end in pieces) / most_steps)]
