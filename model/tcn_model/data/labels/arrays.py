"""Reads labels and groups from NumPy arrays."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import Labels, class_name
from tcn_model.data.labels.sets import sets_of_indicators, spell_set
from tcn_model.errors import DataError

_MOST_PLAIN_CLASSES = 20


def with_labels(
    dataset: Dataset, labels: Array, classes: Callable[[], Array] | None, padded: int, guide: Guide
) -> Dataset:
    """Add an array's labels. `classes` loads a matrix's names; `padded` is the stored length."""
    lengths, shape = dataset.lengths(), labels.shape
    is_matrix = _is_matrix(labels, lengths, padded, guide)
    if not is_matrix and labels.shape == (len(lengths), 1):
        labels = labels[:, 0]
    axes = labels.shape[:-1] if is_matrix else labels.shape
    per_step = axes != (len(lengths),)
    if len(axes) == 2 and axes[0] == len(lengths) and axes[1] >= max(lengths):
        labels = labels[np.arange(axes[1]) < np.array(lengths)[:, None]]
    fits = labels.ndim == 1 + is_matrix and len(labels) == (sum(lengths) if per_step else axes[0])
    if labels.dtype.kind not in "fiubSU" or not fits:
        raise DataError(
            f"{dataset.name}: expected a label for each of its {len(lengths)} sequences, or for "
            f"each step, or rows of 0 and 1 with a column for each class; got {labels.dtype} with "
            f"shape {shape}"
        )
    if is_matrix:
        found = _from_matrix(labels != 0, classes, per_step, dataset.name, guide)
        return replace(dataset, labels=found)
    texts, codes = _coded(labels)
    empty = spell_set(()) if guide.label_separator else ""
    distinct = Labels.of(("" if text == "nan" else text or empty for text in texts), per_step)
    return replace(dataset, labels=distinct.select(codes))


def with_groups(dataset: Dataset, groups: Array, guide: Guide) -> Dataset:
    """Add an array's groups. With one for each step, a change of group starts a new recording."""
    lengths = dataset.lengths()
    is_by_step = groups.size == sum(lengths) != len(lengths)
    if guide.has_model and not is_by_step:
        return dataset
    if groups.dtype.kind not in "fiubSU" or not (is_by_step or groups.size == len(lengths)):
        raise DataError(
            f"{dataset.name}: expected a group for each of its {len(lengths)} sequences, or for "
            f"each step, got {groups.dtype} with shape {groups.shape}"
        )
    texts, codes = _coded(groups.ravel())
    if is_by_step:
        dataset, codes = _divided(dataset, codes)
    found = Labels.of(class_name(texts[code]) for code in codes)
    for sequence in np.flatnonzero(np.isin(found.names, ("", "nan"))[found.codes])[:1]:
        raise DataError(f"{dataset.locate(sequence, 0)}: the group is missing")
    return replace(dataset, groups=found.codes, group_names=found.names)


def _is_matrix(labels: Array, lengths: list[int], padded: int, guide: Guide) -> bool:
    """Whether the last axis has a 0 or 1 for each class, and not a label for each step."""
    if labels.ndim < 2 or labels.shape[-1] < 2 or labels.dtype.kind not in "fiub":
        return False
    if not ((labels == 0) | (labels == 1)).all():
        return False
    if labels.ndim > 2 or len(labels) != len(lengths):
        return True
    width, longest = labels.shape[1], max(lengths)
    is_stated = guide.chosen.shape == "long" or (guide.multi_label and width == len(guide.classes))
    if is_stated or (width < longest and _is_one_hot(labels)):
        return True
    return width not in (longest, padded) and width <= max(_MOST_PLAIN_CLASSES, longest // 2)


def _is_one_hot(holds: Array) -> bool:
    return bool((holds.sum(axis=1) == 1).all())


def _from_matrix(
    holds: Array, classes: Callable[[], Array] | None, per_step: bool, file: str, guide: Guide
) -> Labels:
    width = holds.shape[1]
    numbers = list(map(str, range(width)))
    names = as_texts(classes()) if classes else numbers
    if len(names) != width or len(set(names)) != width:
        raise DataError(f"{file}: expected {width} different classes, got {len(set(names))}")
    if {*guide.classes} - {*names} and {*guide.classes} <= {*numbers}:
        names = numbers  # the model was trained without them
    if not guide.multi_label and _is_one_hot(holds):
        return Labels(tuple(names), holds.argmax(axis=1).astype(np.int32), per_step)
    return sets_of_indicators(names, holds, per_step)


def as_texts(values: Array) -> list[str]:
    """Read an array as texts. Bytes, as HDF5 gives them, are UTF-8."""
    texts = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)
    return list(texts.ravel().tolist())


def _coded(values: Array) -> tuple[list[str], Array]:
    distinct, codes = np.unique(values, return_inverse=True)
    return as_texts(distinct), codes.astype(np.int32)


def _divided(dataset: Dataset, groups: Array) -> tuple[Dataset, Array]:
    """Cut the dataset into stretches of one group, and give the group of each."""
    starts = dataset.bounds()
    cuts = np.union1d(starts, np.flatnonzero(np.diff(groups)) + 1)
    owners = np.searchsorted(starts, cuts[:-1], side="right") - 1
    spans = [
        (owner, int(start - starts[owner]), int(end - starts[owner]))
        for owner, (start, end) in zip(owners.tolist(), pairwise(cuts), strict=True)
    ]
    if dataset.labels and not dataset.labels.per_step:
        for owner, start, _ in spans:
            if start:
                place = dataset.locate(owner, start)
                raise DataError(f"{place}: expected one group for each sequence, and it changes")
    return dataset.pieces(spans), groups[cuts[:-1]]
