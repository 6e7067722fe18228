"""Reads files and folders into one dataset."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress, zip_longest
from pathlib import Path

import numpy as np

from tcn_model.data import recordings
from tcn_model.data.dataset import Dataset
from tcn_model.data.folders import File, files_in, list_files
from tcn_model.data.formats.detection import read_source, worded_failures
from tcn_model.data.guide import Guide
from tcn_model.data.joining import Part, guide_for_channels, joined, merged_by_recording
from tcn_model.data.labels.assignment import (
    label_with_next_tokens,
    sequence_labels,
    settle_labels,
    with_labelled_share,
)
from tcn_model.data.labels.classes import UNLABELLED, Labels, class_name
from tcn_model.data.labels.label_file import LabelFile, are_for_files, with_label_files
from tcn_model.data.recordings import Origin
from tcn_model.data.source import Source
from tcn_model.data.time.resampling import on_grid, with_stated_rate
from tcn_model.data.units import in_units
from tcn_model.errors import DataError


def read_files(paths: Sequence[Path], guide: Guide | None = None) -> Dataset:
    """Read files and folders as one dataset. What is found in the first holds for the rest."""
    guide = guide or Guide()
    try:
        label_paths = [one for path in guide.label_files for one in files_in(path)]
        filled = [path for path in label_paths if path.stat().st_size or path.is_fifo()]
        label_files = [LabelFile(one, guide) for one in filled or label_paths if guide.with_labels]
        files = [file for path in paths for file in list_files(path, label_paths, guide)]
        is_marked = any(file.is_by_step for file in label_files)
        parts = _read_each(files, _for_signals_alone(guide, is_marked or len(files) > 1))
    except OSError as error:
        raise DataError(f"can't read {error.filename}: {error.strerror}") from None
    origins = [origin for part in parts for origin in _origins(part)]
    dataset, are_several = joined([part.dataset for part in parts], origins), len(parts) > 1
    del parts
    if are_several and guide.is_first and not guide.chosen.channels:
        dataset = _without_constants(dataset)
    may_follow_on = are_several
    if are_several and label_files and are_for_files(label_files, dataset, origins):
        dataset, label_files = with_label_files(dataset, origins, label_files, guide), []
        may_follow_on = is_marked  # files that are labelled whole stay apart
    if may_follow_on:
        keys = _keys_to_follow_on(dataset, origins, guide, is_marked)
        dataset, origins = recordings.following_on(dataset, origins, keys)
    if label_files:
        dataset = with_label_files(dataset, origins, label_files, guide)
    return _finished(dataset, guide)


def read_content(name: str, content: bytes, guide: Guide, most_bytes: int) -> Dataset:
    """Read a file that is in memory, and that may unpack to at most `most_bytes`."""
    return _finished(_read(Source.of_bytes(name, content, most_bytes), guide), guide, most_bytes)


def _for_signals_alone(guide: Guide, are_recordings: bool) -> Guide:
    """Look for no labels in the data files, if a label file has them."""
    if not guide.label_files:
        return guide
    chosen = guide.chosen.model_copy(update={"label": None, "label_columns": ()})
    return replace(guide, chosen=chosen, with_labels=False, is_recording=are_recordings)


def _read(source: Source, guide: Guide) -> Dataset:
    dataset = with_stated_rate(read_source(source, guide), guide)
    return in_units(dataset, guide.known.units or {})


def _read_each(files: list[File], guide: Guide) -> list[Part]:
    """Read each file. Those that hold different channels of one recording become one part."""
    guides: dict[str, Guide] = {}  # for each set of channels, once the first of it is read
    parts = []
    for file, source in zip(files, _opened(files, guide.encoding), strict=True):
        prefix = file.fields.get("channels", "")
        own = guides.get(prefix) or guide_for_channels(prefix, guide)
        if own is None:
            continue
        is_recording = guide.is_recording or bool(file.fields.keys() & {"label", "channels"})
        own = own if own.is_recording == is_recording else replace(own, is_recording=is_recording)
        part = _read(source, own)
        guides[prefix] = own.expecting(part.reading, part.channels) if own.is_first else own
        parts.append(Part(_with_fields(part, file), file))
    if not parts:
        raise DataError(f"{files[0].path}: no file has any of the model's channels in its name")
    return merged_by_recording(parts, guide) if any(guides) else parts


def _opened(files: list[File], encoding: str) -> Iterator[Source]:
    """Open each file. One that is gzipped is unpacked while the one before it is read."""

    def unpacked(path: Path) -> Source:
        with worded_failures(source := Source.of_file(path, encoding)):
            return source.unpacked()

    with ThreadPoolExecutor(1) as thread:
        ahead = None
        for file, following in zip_longest(files, files[1:]):
            source = ahead.result() if ahead else Source.of_file(file.path, encoding)
            is_packed = following and following.path.suffix == ".gz"
            ahead = thread.submit(unpacked, following.path) if is_packed else None
            yield source


def _with_fields(part: Dataset, file: File) -> Dataset:
    """Give a file's sequences the label and the group that its name or its folder states."""
    count = len(part.sequences)
    if label := file.fields.get("label"):
        if part.labels and len(part.labels.names) > 1:
            raise DataError(
                f"{file.path}: it has labels of its own, and {label!r}, from its folder or name, "
                "would be another; use the column with --label, or leave it out with --ignore"
            )
        part = replace(part, labels=Labels.of([label] * count))
    if group := file.fields.get("group"):
        part = replace(part, groups=np.zeros(count, np.int32), group_names=(class_name(group),))
    return part


def _origins(part: Part) -> list[Origin]:
    dataset, named = part.dataset, part.file.fields.get("id")
    if named and len(dataset.ids) == 1:
        return [Origin(dataset.name, named, is_named=True)]
    return [Origin(dataset.name, id_ if dataset.reading.id else None) for id_ in dataset.ids]


def _keys_to_follow_on(
    dataset: Dataset, origins: list[Origin], guide: Guide, is_marked: bool
) -> list[object]:
    """Give each sequence a key that any must share to go on from it.

    Only recordings follow on. Sequences that were cut to be labelled or answered stay as they are.
    """
    count, labels, shape = len(origins), dataset.labels, guide.chosen.shape or guide.known.shape
    codes, is_changing = np.full(count, UNLABELLED) if labels is None else labels.codes, False
    if labels and labels.per_step and not is_marked:
        codes, changes = sequence_labels(dataset, labels)
        is_changing = shape is None and bool(changes.any())
    is_by_step = is_marked or is_changing or guide.is_by_step or shape == "continuous"
    if is_by_step and (labels is None or labels.per_step):
        codes = np.zeros(count, int)
    is_bare = labels is None and guide.is_first and not guide.label_files
    are_recordings = is_by_step or is_bare or guide.window or guide.known.window
    groups = np.zeros(count, int) if dataset.groups is None else dataset.groups
    return [
        (code, group) if are_recordings or origin.is_named else None
        for origin, code, group in zip(origins, codes.tolist(), groups.tolist(), strict=True)
    ]


def _without_constants(dataset: Dataset) -> Dataset:
    """Drop channels that only number their file, which shows only once all files are read."""
    if dataset.vocabulary is not None or min(dataset.lengths()) < 3:
        return dataset
    firsts = np.array([steps[0] for steps in dataset.sequences])
    constant = (firsts == firsts.round()).all(axis=0) & (np.ptp(firsts, axis=0) > 0)
    for steps in dataset.sequences if constant.any() else ():
        constant &= (steps == steps[0]).all(axis=0)
    if constant.all() or not constant.any():
        return dataset
    dropped = ", ".join(compress(dataset.channels, constant))
    note = f"Left out {dropped} (one value for each sequence); --channels chooses the channels."
    kept = dataset.with_only(tuple(compress(dataset.channels, ~constant)))
    return replace(kept, notes=(*dataset.notes, note))


def _finished(dataset: Dataset, guide: Guide, most_bytes: int | None = None) -> Dataset:
    if guide.picked and {*guide.picked} < {*dataset.channels}:
        dataset = dataset.with_only(guide.picked)
    if guide.vocabulary and (share := _share_unseen(dataset, set(guide.vocabulary))) > 0.5:
        warning = f"The model has never seen {share:.0%} of the tokens."
        dataset = replace(dataset, warnings=(*dataset.warnings, warning))
    if guide.next_token:
        dataset = label_with_next_tokens(dataset, guide.with_labels)
    else:
        dataset = settle_labels(dataset, guide)
    dataset = on_grid(dataset, guide, most_bytes)
    if not guide.next_token:
        dataset = with_labelled_share(dataset)

    window = guide.window.in_steps(dataset.sample_rate) if guide.window else guide.known.window
    chosen = guide.chosen.model_dump(include={"file_names", "class_members", "rate"})
    dataset = replace(
        dataset, reading=dataset.reading.model_copy(update=chosen | {"window": window})
    )
    is_by_step = guide.is_by_step or (dataset.labels and dataset.labels.per_step)
    if guide.window and is_by_step:
        raise DataError(
            "--window cuts recordings that have one label each, and here each step has its own; "
            "with --stream or --events it is a pooled model's window"
        )
    if not guide.has_model:  # training cuts its data once it has held some out
        return dataset
    if is_by_step:
        return recordings.cut_at_holes(dataset)
    return recordings.in_windows(dataset, window) if window else dataset


def _share_unseen(dataset: Dataset, seen: set[str]) -> float:
    if not dataset.vocabulary:
        return 0
    is_unseen = np.array([token not in seen for token in dataset.vocabulary])
    return float(is_unseen[np.concatenate(dataset.sequences)].mean())
