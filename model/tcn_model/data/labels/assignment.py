"""Gives labels to sequences or to steps, once every file is read."""

from dataclasses import replace

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import A_QUANTITY, UNLABELLED, Labels
from tcn_model.data.labels.sets import LabelSets, has_sets, separator_advice
from tcn_model.errors import DataError


def settle_labels(dataset: Dataset, guide: Guide) -> Dataset:
    """Tidy a dataset's labels, and give them to its sequences unless they change within them."""
    if dataset.labels is None or not guide.with_labels:
        return replace(dataset, labels=None)
    if guide.label_separator or has_sets(dataset.labels):
        return _settle_sets(dataset, dataset.labels, guide)
    labels, respelled = dataset.labels.tidied(guide.classes)
    if reason := _why_not_classes(dataset, labels, guide):
        return replace(dataset, labels=None, why_unlabelled=reason)
    if (guide.multi_label or not guide.has_model) and (advice := separator_advice(labels)):
        dataset = replace(dataset, warnings=(*dataset.warnings, f"{advice}."))
    dataset = _in_classes(_assigned(dataset, labels, respelled, guide), guide)
    if dataset.labels and dataset.labels.per_step and guide.known.unlabelled:
        return dataset.with_unlabelled_as(guide.known.unlabelled)
    return dataset


def with_labelled_share(dataset: Dataset) -> Dataset:
    """Note how many steps have a label, if some have none."""
    if dataset.labels is None or not dataset.labels.per_step or dataset.labels.codes.ndim > 1:
        return dataset
    steps, labelled = len(dataset.labels.codes), len(dataset.labels.labelled().codes)
    notes = [f"{labelled:,} of {steps:,} steps have a label."] * (labelled < steps)
    return replace(dataset, notes=(*dataset.notes, *notes))


def _in_classes(dataset: Dataset, guide: Guide) -> Dataset:
    """Merge labels as --class asks."""
    labels, members = dataset.require_labels(), guide.class_members
    if not members:
        return dataset
    merged, _ = labels.merged_into(members).tidied(guide.classes)
    if not merged.names:
        reason = f"no --class names any of its labels ({', '.join(labels.names):.200})"
        return replace(dataset, labels=None, why_unlabelled=reason)
    empty = [] if guide.has_model else [name for name in members if name not in merged.names]
    warnings = [f"No label is in the class {name!r}." for name in empty]
    dataset = replace(dataset, labels=merged, warnings=(*dataset.warnings, *warnings))
    return dataset if merged.per_step else dataset.only_labelled()


def _settle_sets(dataset: Dataset, labels: Labels, guide: Guide) -> Dataset:
    found = LabelSets.of(labels, guide.label_separator, guide.classes, dataset.name)
    if not guide.multi_label and (reason := _why_not_classes(dataset, found.classes, guide)):
        return replace(dataset, labels=None, why_unlabelled=reason)
    sets = found.sets
    if (
        guide.label_separator
        and sets.per_step
        and "long" in (guide.chosen.shape, guide.known.shape)
    ):
        sets = _with_empty_cells_unlabelled(dataset, sets)
    dataset = _assigned(dataset, sets, found.respelled, guide)
    _require_every_label(dataset, dataset.require_labels(), None)
    labels = found.as_indicators(dataset.require_labels()).merged_into(guide.class_members)
    never = [] if guide.has_model else [name for name, rows in labels.counts().items() if not rows]
    return replace(
        dataset,
        labels=labels,
        reading=dataset.reading.model_copy(update={"label_separator": guide.label_separator}),
        notes=(*dataset.notes, "Several labels can hold at once."),
        warnings=(*dataset.warnings, *(f"The label {name!r} never holds." for name in never)),
    )


def _why_not_classes(dataset: Dataset, labels: Labels, guide: Guide) -> str | None:
    if not labels.names:
        return (
            "no --class names any of its labels" if guide.class_members else "every label is empty"
        )
    is_known = guide.class_members or {*labels.names} <= {*guide.classes}
    return A_QUANTITY if not is_known and labels.is_a_quantity(dataset.bounds()[:-1]) else None


def _with_empty_cells_unlabelled(dataset: Dataset, sets: Labels) -> Labels:
    """Take an empty cell as no label at all, where another row of its sequence has the labels."""
    is_empty = np.array([not name for name in sets.names])[sets.codes]
    has_none = np.logical_and.reduceat(is_empty, dataset.bounds()[:-1]).repeat(dataset.lengths())
    return replace(sets, codes=np.where(is_empty & ~has_none, UNLABELLED, sets.codes))


def _assigned(dataset: Dataset, labels: Labels, respelled: list[str], guide: Guide) -> Dataset:
    notes = [f"Read the label {change}." for change in respelled[:5]]
    reading = dataset.reading
    if labels.per_step:
        labels = _by_sequence_if_constant(dataset, labels, guide)
        if labels.is_labelled().all():
            notes.append(f"Each {'step' if labels.per_step else 'sequence'} has a label.")
        reading = reading.model_copy(update={"shape": "continuous" if labels.per_step else "long"})
    advice = None if guide.label_separator else separator_advice(dataset.require_labels())
    if advice or not labels.per_step:
        _require_every_label(dataset, labels, advice)
    return replace(dataset, labels=labels, reading=reading, notes=(*dataset.notes, *notes))


def _require_every_label(dataset: Dataset, labels: Labels, advice: str | None) -> None:
    for index in np.flatnonzero(labels.codes == UNLABELLED)[:1]:
        place = dataset.locate_end_to_end(index) if labels.per_step else dataset.locate(index, 0)
        raise DataError(f"{place}: the label is missing" + (f", and {advice}" if advice else ""))


def sequence_labels(dataset: Dataset, labels: Labels) -> tuple[Array, Array]:
    """Give the highest code among each sequence's steps, and whether it has any other."""
    starts = dataset.bounds()[:-1]
    highest = np.maximum.reduceat(labels.codes, starts)
    # Unsigned, a step with no label is never the lowest.
    lowest = np.minimum.reduceat(labels.codes.view(np.uint32), starts).view(np.int32)
    return highest, highest != lowest


def _by_sequence_if_constant(dataset: Dataset, labels: Labels, guide: Guide) -> Labels:
    shape = guide.chosen.shape or guide.known.shape
    if "continuous" in (shape, dataset.reading.shape):
        return labels
    starts, (highest, changes) = dataset.bounds()[:-1], sequence_labels(dataset, labels)
    changing = np.flatnonzero(changes)
    # A sequence's label may be on all of its rows, or on one alone. On some, it marks those steps.
    labelled = np.add.reduceat(labels.is_labelled(), starts, dtype=np.int32)
    is_marked = (labelled > 1) & (labelled < dataset.lengths())
    marking = np.count_nonzero(changes | is_marked)
    if shape is None and marking and 2 * marking >= np.count_nonzero(labelled):
        _refuse_restless_labels(dataset, labels)
        return labels
    if not len(changing):
        return Labels(labels.names, highest)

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
    """Stop at labels that change on most rows, which suggests a row for each example."""
    changes = np.count_nonzero(np.diff(labels.codes))
    is_plain = dataset.reading.id or dataset.reading.time or dataset.vocabulary
    if not is_plain and changes > max(1, len(labels.codes) / 3):
        raise DataError(
            f"{dataset.name}: the label changes from row to row, so each row could be a whole "
            "sequence, or one step; say which with --shape wide or --shape continuous"
        )


def label_with_next_tokens(dataset: Dataset, with_labels: bool) -> Dataset:
    """Label each token with the next. Without labels the last stays, to predict what follows."""
    if dataset.vocabulary is None:
        raise DataError(f"{dataset.name}: expected tokens, to predict the next, and got numbers")
    vocabulary, reading = (
        dataset.vocabulary,
        dataset.reading.model_copy(update={"next_token": True}),
    )
    dataset = replace(dataset, labels=None, reading=reading)
    if not with_labels:
        return dataset

    lengths = dataset.lengths()
    spans = [(index, 0, length - 1) for index, length in enumerate(lengths) if length > 1]
    if not spans:
        raise DataError(f"{dataset.name}: expected sequences of two tokens or more, and found none")
    notes = ["Each token's label is the next token."]
    if len(spans) < len(lengths):
        notes.append(f"Left out {len(lengths) - len(spans):,} sequences of only one token.")
    following = np.concatenate([steps[1:] for steps in dataset.sequences]).astype(np.int32)
    return replace(
        dataset.pieces(spans),
        ids=[dataset.ids[index] for index, _, _ in spans],
        labels=Labels(vocabulary, following, per_step=True),
        notes=(*dataset.notes, *notes),
    )
