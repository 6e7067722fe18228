"""Decides, once every file is read, whether labels belong to sequences or to steps."""

from dataclasses import replace

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels import UNLABELLED, Labels
from tcn_model.errors import DataError


def settle_labels(dataset: Dataset, guide: Guide) -> Dataset:
    if dataset.labels is None or not guide.with_labels:
        return replace(dataset, labels=None)
    labels, merged = dataset.labels.tidied(guide.classes)
    if not labels.names:
        return replace(dataset, labels=None, why_unlabelled="every label is empty")
    if labels.is_a_quantity():
        reason = "its target is a number to regress, not a class"
        return replace(dataset, labels=None, why_unlabelled=reason)

    notes = [f"Read the label {change}." for change in merged[:5]]
    reading = dataset.reading
    if labels.per_step:
        labels = _by_sequence_if_constant(dataset, labels, guide)
        notes.append(f"Each {'step' if labels.per_step else 'sequence'} has a label.")
        reading = reading.model_copy(update={"shape": "continuous" if labels.per_step else "long"})
    for index in np.flatnonzero(labels.codes == UNLABELLED)[:1]:
        place = _locate_step(dataset, index) if labels.per_step else dataset.locate(index, 0)
        raise DataError(f"{place}: the label is missing")
    return replace(dataset, labels=labels, reading=reading, notes=(*dataset.notes, *notes))


def _by_sequence_if_constant(dataset: Dataset, labels: Labels, guide: Guide) -> Labels:
    shape = guide.chosen.shape or guide.known.shape
    if shape == "continuous":
        return labels
    starts = _starts(dataset)
    highest = np.maximum.reduceat(labels.codes, starts)
    # A sequence's label may be written on one of its rows alone. Unsigned, -1 is never the lowest.
    lowest = np.minimum.reduceat(labels.codes.view(np.uint32), starts).view(np.int32)
    changing = np.flatnonzero(highest != lowest)
    if not len(changing):
        return Labels(labels.names, highest)
    if shape is None and 2 * len(changing) >= len(starts):
        _refuse_restless_labels(dataset, labels)
        return labels

    sequence = changing[0]
    codes = labels.codes[starts[sequence] :][: len(dataset.sequences[sequence])]
    steps = np.flatnonzero(codes != UNLABELLED)
    step = steps[np.argmax(codes[steps] != codes[steps[0]])]
    raise DataError(
        f"{dataset.locate(sequence, step)}: the label changes from "
        f"{labels.names[codes[steps[0]]]!r} to {labels.names[codes[step]]!r} within a sequence, as "
        f"it does in {len(changing)} of {len(starts)}; correct it, name the column that tells "
        "sequences apart with --id, or label each step with --shape continuous"
    )


def _refuse_restless_labels(dataset: Dataset, labels: Labels) -> None:
    """In a recording a label lasts a while. One that doesn't suggests a row for each example."""
    changes = np.count_nonzero(np.diff(labels.codes))
    is_plain = dataset.reading.id or dataset.reading.time or dataset.vocabulary
    if not is_plain and changes > max(1, len(labels.codes) / 3):
        raise DataError(
            f"{dataset.name}: the label changes from row to row, so each row could be a whole "
            "sequence, or one step; say which with --shape wide or --shape continuous"
        )


def _starts(dataset: Dataset) -> Array:
    return np.cumsum([0, *dataset.lengths()[:-1]])


def _locate_step(dataset: Dataset, index: int) -> str:
    starts = _starts(dataset)
    sequence = int(np.searchsorted(starts, index, side="right")) - 1
    return dataset.locate(sequence, index - starts[sequence])
