"""Joins the datasets of several files: side by side as channels, and one after another."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from tcn_model.data.dataset import Dataset
from tcn_model.data.file_names import stem_of
from tcn_model.data.folders import File
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import UNLABELLED, Labels, in_natural_order
from tcn_model.data.names import are_unnamed, choose_channels
from tcn_model.data.recordings import Origin, Track, side_by_side
from tcn_model.errors import DataError


class Part(NamedTuple):
    dataset: Dataset
    file: File


def guide_for_channels(prefix: str, guide: Guide) -> Guide | None:
    """Guide the reading of files that hold the channels with this prefix, if any is wanted."""
    if not prefix:
        return guide
    guide = replace(guide, chosen=guide.chosen.model_copy(update={"channels": ()}))
    if guide.is_first:
        return guide
    known, start = guide.known, f"{prefix}_"
    own = [name.removeprefix(start) for name in known.channels if name.startswith(start)]
    units = {name.removeprefix(start): unit for name, unit in (known.units or {}).items()}
    if own and all(map(str.isdecimal, own)):  # they are found by position, once they are merged
        return replace(guide, known=known.model_copy(update={"channels": ()}), width=None)
    return guide.expecting(known.model_copy(update={"units": units}), tuple(own)) if own else None


def merged_by_recording(parts: list[Part], guide: Guide) -> list[Part]:
    """Merge the files of each recording, where each has some of its channels."""
    by_recording: dict[object, dict[str, list[Part]]] = defaultdict(lambda: defaultdict(list))
    for part in parts:
        path, fields = part.file
        others = {name: value for name, value in fields.items() if name != "channels"}
        prefix = fields.get("channels", "")
        name = "" if "id" in fields else stem_of(path.name).replace(prefix, "", 1)
        by_recording[name, *others.items()][prefix].append(part)
    prefixes = sorted({prefix for own in by_recording.values() for prefix in own})
    merged = []
    for own in by_recording.values():
        most = max(own.values(), key=len)
        if lacking := [prefix for prefix in prefixes if len(own[prefix]) < len(most)]:
            raise DataError(
                f"{most[-1].file.path}: expected a file of {lacking[0]!r} to go with it, as the "
                "other recordings have"
            )
        merged += [_merged(one, guide) for one in zip(*(own[at] for at in prefixes), strict=True)]
    return merged


def _merged(parts: Sequence[Part], guide: Guide) -> Part:
    datasets = list(map(_with_prefix, parts))
    tracks = [
        Track(one.channels, one.sequences[0], one.clocks[0] if one.clocks else None)
        for one in datasets
    ]
    at = next((at for at, one in enumerate(datasets) if one.labels), 0)
    first, own_clock = datasets[at], tracks[at].clock
    (channels, steps, clock), intervals = side_by_side(tracks, first.name)
    if intervals and clock and own_clock:  # each row goes with the latest of the labelled file
        own_times = own_clock.distinct_times(len(first.sequences[0])).round(9)
        rows = (np.searchsorted(own_times, clock.at(np.arange(len(steps))), "right") - 1).clip(0)
        labels, locate = first.labels, first.locate
        labels = labels.select(rows) if labels and labels.per_step else labels
        first = replace(first, labels=labels, locate=lambda _, step: locate(0, int(rows[step])))
    units: dict[str, str] = {}
    for one in datasets:
        units |= one.reading.units or {}
        intervals |= one.reading.intervals or {}
    dataset = replace(
        first,
        sequences=[steps],
        channels=tuple(channels),
        clocks=[clock] if clock else None,
        reading=first.reading.model_copy(
            update={"units": units or None, "intervals": intervals or None}
        ),
        notes=tuple(note for one in datasets for note in one.notes),
        warnings=tuple(warning for one in datasets for warning in one.warnings),
    )
    if guide.chosen.channels:
        chosen = choose_channels(channels, guide.chosen.channels, first.name)
        dataset = dataset.with_only(tuple(chosen.values()))
    return Part(dataset, parts[at].file)


def _with_prefix(part: Part) -> Dataset:
    """Name a file's channels after its {channels}, as in `acc_x`, or `acc_0` if they have none."""
    dataset, (path, fields) = part
    if len(dataset.sequences) > 1 or dataset.vocabulary is not None:
        raise DataError(f"{path}: expected one recording of numbers, as {{channels}} needs")
    ends = range(len(dataset.channels)) if are_unnamed(dataset.channels) else dataset.channels
    new = {
        old: f"{fields.get('channels')}_{end}"
        for old, end in zip(dataset.channels, ends, strict=True)
    }
    by_channel = dataset.reading.model_dump(include={"units", "intervals"}, exclude_none=True)
    renamed = {
        field: {new[name]: one for name, one in own.items()} for field, own in by_channel.items()
    }
    return replace(
        dataset, channels=tuple(new.values()), reading=dataset.reading.model_copy(update=renamed)
    )


def joined(parts: list[Dataset], origins: list[Origin]) -> Dataset:
    """Make one dataset of all the parts' sequences, with the channels of the first."""
    ids = [
        id_ if len(parts) == 1 else part.name if len(part.ids) == 1 else f"{part.name}:{id_}"
        for part in parts
        for id_ in part.ids
    ]
    ids = [
        one.id if one.id and one.is_named else id_ for one, id_ in zip(origins, ids, strict=True)
    ]
    if len(parts) == 1:
        return replace(parts[0], ids=ids)
    parts = _with_annotations_for_all(parts)
    first, vocabulary = parts[0], None
    if first.vocabulary is None:
        sequences = [steps for part in parts for steps in part.matched_to(first.channels).sequences]
    else:
        vocabulary = tuple(
            dict.fromkeys(token for part in parts for token in part.vocabulary or ())
        )
        id_of = {token: id_ for id_, token in enumerate(vocabulary)}
        sequences = [steps for part in parts for steps in part.with_token_ids(id_of)]
    starts = list(accumulate((len(part.sequences) for part in parts), initial=0))
    locators = [part.locate for part in parts]  # and not the parts, which hold their labels

    def locate(sequence: int, step: int) -> str:
        index = bisect_right(starts, sequence) - 1
        return locators[index](sequence - starts[index], step)

    left_out = [note for part in parts for note in part.notes if note.startswith("Left out")]
    bare = next((part for part in parts if part.labels is None), None)
    dataset = replace(
        first,
        name=f"{first.name} and {len(parts) - 1} more",
        sequences=sequences,
        ids=ids,
        locate=locate,
        vocabulary=vocabulary,
        labels=None if bare else _joined_labels(parts),
        labels_at_instants=all(part.labels_at_instants for part in parts),
        why_unlabelled=f"in {bare.name}, {bare.why_unlabelled}" if bare else first.why_unlabelled,
        notes=tuple(dict.fromkeys([*first.notes, *left_out]))[:10],
        warnings=tuple(warning for part in parts for warning in part.warnings),
    )
    return _with_joined_clocks(_with_joined_groups(dataset, parts), parts)


def _with_annotations_for_all(parts: list[Dataset]) -> list[Dataset]:
    """Among annotated signal files, take one that has no annotations as having no labels yet."""
    is_annotated = any(part.labels and part.labels.per_step for part in parts)
    if not is_annotated or any(part.reading.label or part.reading.label_columns for part in parts):
        return parts

    def unlabelled(part: Dataset) -> Dataset:
        return replace(
            part,
            labels=Labels((), np.full(sum(part.lengths()), UNLABELLED, np.int32), per_step=True),
            labels_at_instants=True,
            reading=part.reading.model_copy(update={"shape": "continuous"}),
            warnings=(*part.warnings, f"{part.name} has no labels."),
        )

    return [part if part.labels else unlabelled(part) for part in parts]


def _with_joined_clocks(dataset: Dataset, parts: list[Dataset]) -> Dataset:
    intervals: dict[str, float] = {}
    for part in parts:
        for name, interval in (part.reading.intervals or {}).items():
            intervals[name] = max(interval, intervals.get(name, 0))
    if timeless := next((part for part in parts if part.clocks is None), None):
        if intervals:
            raise DataError(
                f"{timeless.name}: expected times, by which the others' channels are lined up"
            )
        return replace(dataset, clocks=None)
    return replace(
        dataset,
        clocks=[clock for part in parts for clock in part.clocks or ()],
        reading=dataset.reading.model_copy(update={"intervals": intervals or None}),
    )


def _with_joined_groups(dataset: Dataset, parts: list[Dataset]) -> Dataset:
    """Give the joined dataset its parts' groups. One name is one group in every file."""
    grouped = [Labels(one.group_names, one.groups) for one in parts if one.groups is not None]
    if len(grouped) == len(parts):
        groups = Labels.joined(grouped)
        return replace(dataset, groups=groups.codes, group_names=groups.names)
    bare = next(part for part in parts if part.groups is None)
    warnings = [f"{bare.name} has no groups, so the others' are not used."] if grouped else []
    return replace(dataset, groups=None, group_names=(), warnings=(*dataset.warnings, *warnings))


def _joined_labels(parts: list[Dataset]) -> Labels:
    by_step = any(part.require_labels().per_step for part in parts)
    first, *rest = (part.labels_by_step() if by_step else part.require_labels() for part in parts)
    # In their final order, which spares a copy of every step's label.
    order = in_natural_order({name for labels in (first, *rest) for name in labels.names})
    return Labels.joined([first.renamed(first.names, order), *rest])
