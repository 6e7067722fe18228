"""Labels that are kept apart from the steps, on intervals or at instants."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tcn_model.arrays import Indices
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import UNLABELLED, Labels
from tcn_model.errors import DataError


@dataclass(frozen=True)
class Marks:
    """A label for each of some stretches of steps, which may reach outside their sequences."""

    labels: Labels
    sequences: Indices
    starts: Indices
    ends: Indices
    at_instants: bool
    locate: Callable[[int], str]


def with_marks(dataset: Dataset, marks: Marks, guide: Guide) -> Dataset:
    """Label the steps that marks cover. Where two disagree, a step has no label."""
    labels, _ = marks.labels.merged_into(guide.class_members).tidied(guide.classes)
    lengths = np.array(dataset.lengths())[marks.sequences]
    starts, ends = marks.starts.clip(0, lengths), marks.ends.clip(0, lengths)
    is_used = labels.codes != UNLABELLED
    is_empty, is_cut = is_used & (starts >= ends), (starts > marks.starts) | (ends < marks.ends)
    used = np.flatnonzero(is_used & ~is_empty)
    if is_empty.any() and not len(used):
        raise DataError(
            f"{marks.locate(int(is_empty.argmax()))}: this and every other label lies outside its "
            "recording; positions are seconds or clock times, or steps under start_step,end_step"
        )
    firsts = dataset.bounds()[marks.sequences[used]]
    starts, ends, given = firsts + starts[used], firsts + ends[used], labels.codes[used]

    # Between one mark's edge and the next, every step has the same label.
    edges = np.unique(np.concatenate([[0, sum(dataset.lengths())], starts, ends]))
    starts, ends = np.searchsorted(edges, starts), np.searchsorted(edges, ends)
    codes, classes = np.full(len(edges) - 1, UNLABELLED, np.int32), np.zeros(len(edges) - 1, int)
    for code in np.unique(given):
        own = given == code
        changes = np.bincount(starts[own], minlength=len(edges))
        is_covered = (changes - np.bincount(ends[own], minlength=len(edges))).cumsum()[:-1] > 0
        codes[is_covered] = code
        classes += is_covered
    codes[classes > 1] = UNLABELLED
    disputed_before = np.append(0, np.cumsum(classes > 1))
    overlapping = used[disputed_before[ends] > disputed_before[starts]]

    smallest = np.min_scalar_type(-len(labels.names) - 1)  # until all files are joined
    findings = {
        "cover no step of their recording": np.flatnonzero(is_empty),
        "reach outside their recording": used[is_cut[used]],
        "overlap one of another class, and the steps that they share are unlabelled": overlapping,
    }
    warnings = [counted(rows, what, marks.locate) for what, rows in findings.items() if len(rows)]
    return replace(
        dataset,
        labels=Labels(labels.names, codes.astype(smallest).repeat(np.diff(edges)), per_step=True),
        labels_at_instants=marks.at_instants,
        reading=dataset.reading.model_copy(update={"shape": "continuous"}),
        warnings=(*dataset.warnings, *warnings),
    )


def counted(rows: Sequence[int] | Indices, what: str, locate: Callable[[int], str]) -> str:
    return f"Labels that {what}: {len(rows):,}. The first is at {locate(int(rows[0]))}."
