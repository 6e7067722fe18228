"""Chooses the validation data, so that its score tells how the model will do on new data.

Neighbours in a file are often near copies: overlapping windows, or one subject's trials. So nothing
is held out by shuffling rows. And no class is ever held out whole, since it could not be learned.
"""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from tcn_model.arrays import Array, Indices
from tcn_model.data.dataset import Dataset, Span
from tcn_model.errors import TrainingError

_SHARE, HELD_GROUPS = 0.2, 4
_MOST_SEQUENCES, _MOST_STEPS = 2_000, 200_000
_MOST_PROBABILITIES = 2**24
_LONGEST_PIECE = 2**16  # steps
_TRIES = 200
_BLOCKS = 100


@dataclass(frozen=True)
class Split:
    training: Dataset
    validation: Dataset | None = None
    share: float = 0
    method: str = ""


def hold_out(
    dataset: Dataset,
    share: float | None,
    seed: int,
    window: int | None = None,
    fewest_groups: int = HELD_GROUPS,
) -> Split:
    """Set aside about `share` of the data; with None, a share that suits its size.

    With a `window`, the sequences are recordings that will be cut into those.
    """
    labels = dataset.require_labels()
    most_rows = _MOST_PROBABILITIES // len(labels.names)
    if share is None:
        usual_most = most_held_steps(len(labels.names)) if labels.per_step else _MOST_SEQUENCES
        rows = ceil(sum(dataset.lengths()) / window) if window else len(labels.labelled().codes)
        share = min(_SHARE, min(usual_most, most_rows) / rows)
        # However large a few subjects' data is, one of them says little about the next.
        groups = len(dataset.sequences) if labels.per_step or window else rows
        groups = groups if dataset.groups is None else len(np.unique(dataset.groups))
        if groups >= 2 * fewest_groups > 0:
            share = max(share, min(_SHARE, fewest_groups / groups))
    if not share:
        return Split(dataset)
    spans, is_held, method = _choose(dataset, share, window, np.random.default_rng(seed))
    if not is_held.any():
        return Split(dataset)
    kept, held = (
        _joined([spans[at] for at in np.flatnonzero(side)]) for side in (~is_held, is_held)
    )
    share = _steps_in(held) / _steps_in(spans)
    if labels.per_step:
        held = _bounded(held, most_rows)
    if dataset.groups is None and (labels.per_step or window):  # a recording's pieces go together
        validation = replace(dataset, groups=np.arange(len(dataset.sequences))).pieces(held)
    else:
        validation = dataset.pieces(held)
    if not validation.require_labels().is_labelled().any():
        return Split(dataset)
    return Split(dataset.pieces(kept), validation, share, method)


def most_held_steps(classes: int) -> int:
    return min(_MOST_STEPS, _MOST_PROBABILITIES // classes)


def _choose(
    dataset: Dataset, share: float, window: int | None, random: np.random.Generator
) -> tuple[list[Span], Array, str]:
    """Cover the data with spans, and return them, which are held out, and the method in words."""
    lengths = dataset.lengths()
    whole = [(index, 0, length) for index, length in enumerate(lengths)]
    if dataset.groups is not None:
        groups = np.unique(dataset.groups, return_inverse=True)[1]
        if not groups.any():
            raise TrainingError("--group needs at least two groups, to validate on one of them")
        held = _draw_units(_class_counts(dataset, whole, groups), share, random)
        return whole, held[groups], f"{held.sum()} of {len(held)} groups"
    counts = _class_counts(dataset, whole)
    if not dataset.require_labels().per_step:
        held = _last_of_each_class(counts, share)
        if not window or counts[held].any(axis=0).all():
            return whole, held, f"the last {'recordings' if window else 'sequences'} of each class"
        return *_ends_apart(lengths, share, window), "the end of each recording"
    if _is_fair(counts, held := _draw_units(counts, share, random)):
        return whole, held, f"{held.sum()} of {len(held)} recordings"

    cuts = [(index, ceil(length * (1 - share)), length) for index, length in enumerate(lengths)]
    parts = [span for at, cut, end in cuts for span in [(at, 0, cut), (at, cut, end)]]
    parts = [(index, start, end) for index, start, end in parts if start < end]
    held = np.array([start > 0 for _, start, _ in parts])
    if _is_fair(_class_counts(dataset, parts), held):
        return parts, held, "the end of each recording"
    # As in a run to failure, where the fault comes only at the end.
    blocks = _cut(whole, ceil(sum(lengths) / _BLOCKS))
    held = _last_of_each_class(_class_counts(dataset, blocks), share)
    return blocks, held, "the last stretches of each class"


def _ends_apart(lengths: list[int], share: float, window: int) -> tuple[list[Span], Array]:
    """Hold out each recording's end, with a window between the two parts that is in neither."""
    spans = []
    for index, length in enumerate(lengths):
        cut = length - window * max(1, round(share * length / window))
        has_room = cut >= 2 * window
        spans += (
            [(index, 0, cut - window), (index, cut, length)] if has_room else [(index, 0, length)]
        )
    return spans, np.array([start > 0 for _, start, _ in spans])


def _class_counts(dataset: Dataset, spans: list[Span], units: Indices | None = None) -> Array:
    """Count the classes that occur in each span, or in each unit if the spans have `units`."""
    labels = dataset.require_labels()
    units = np.arange(len(spans)) if units is None else units
    sizes = [end - start if labels.per_step else 1 for _, start, end in spans]
    rows, classes = labels.holdings()
    if dataset.reading.next_token:  # most tokens are too rare to be on both sides
        classes = np.zeros_like(classes)
    counts = np.zeros((units.max() + 1, classes.max(initial=0) + 1), np.int64)
    np.add.at(counts, (np.repeat(units, sizes)[rows], classes), 1)
    return counts[:, counts.any(axis=0)]


def _is_fair(counts: Array, held: Array) -> bool:
    """Tell whether most of each class is kept, and the rest has classes to tell apart."""
    shares = counts[held].sum(axis=0) / counts.sum(axis=0)
    return bool((shares <= 0.5).all() and np.count_nonzero(shares) >= min(2, len(shares)))


def _last_of_each_class(counts: Array, share: float) -> Array:
    """Hold out the last spans of each class, where a span goes by the rarest class in it."""
    rarity = (counts > 0) / (counts > 0).sum(axis=0)
    kinds = np.column_stack([np.zeros(len(counts)), rarity]).argmax(axis=1)
    held = np.zeros(len(kinds), bool)
    for kind in np.unique(kinds):
        spans = np.flatnonzero(kinds == kind)
        held[spans[max(1, round(len(spans) * (1 - share))) :]] = True
    return _sparing_classes(counts, held)


def _draw_units(counts: Array, share: float, random: np.random.Generator) -> Array:
    """Draw units many times, and keep the draw in which each class's share is nearest `share`."""
    size = min(max(1, round(share * len(counts))), len(counts) - 1)
    draws = [random.choice(len(counts), size, replace=False) for _ in range(_TRIES)]
    shares = np.array([counts[draw].sum(axis=0) for draw in draws]) / counts.sum(axis=0)
    best = draws[(np.abs(shares - share) + 10 * (shares == 1)).sum(axis=1).argmin()]
    return _sparing_classes(counts, np.isin(np.arange(len(counts)), best))


def _sparing_classes(counts: Array, held: Array) -> Array:
    while (absent := ~counts[~held].any(axis=0)).any():
        held[counts[:, absent.argmax()].argmax()] = False
    return held


def _joined(spans: list[Span]) -> list[Span]:
    """Merge the spans that touch."""
    starts = {(index, start) for index, start, _ in spans}
    ends = {(index, end) for index, _, end in spans}
    bounds = zip(sorted(starts - ends), sorted(ends - starts), strict=True)
    return [(index, start, end) for (index, start), (_, end) in bounds]


def _bounded(spans: list[Span], most_steps: int) -> list[Span]:
    """Cut the spans into pieces that fit in memory, and keep at most about `most_steps`."""
    return _cut(spans, min(_LONGEST_PIECE, most_steps // 4))[:: ceil(_steps_in(spans) / most_steps)]


def _cut(spans: list[Span], size: int) -> list[Span]:
    return [
        (index, at, min(at + size, end))
        for index, start, end in spans
        for at in range(start, end, size)
    ]


def _steps_in(spans: list[Span]) -> int:
    return sum(end - start for _, start, end in spans)
