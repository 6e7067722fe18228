"""Reads files and folders into one dataset."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain, compress
from pathlib import Path

import numpy as np

from tcn_model.data.dataset import Dataset
from tcn_model.data.formats.detection import read_source
from tcn_model.data.guide import Guide
from tcn_model.data.labels.assignment import label_with_next_tokens, settle_labels
from tcn_model.data.labels.classes import Labels, in_natural_order
from tcn_model.data.source import Source
from tcn_model.data.time.ordering import shared_rate
from tcn_model.errors import DataError

_CLUTTER = re.compile(r"\.|__macosx|thumbs\.db|desktop\.ini|readme|licenses?\b", re.IGNORECASE)


def read_files(paths: Sequence[Path], guide: Guide | None = None) -> Dataset:
    """Read files and folders as one dataset. What is found in the first holds for the rest."""
    guide = guide or Guide()
    try:
        parts = list(_read_each(paths, guide))
    except OSError as error:
        raise DataError(f"can't read {error.filename}: {error.strerror}") from None
    dataset = _joined(parts)
    if len(parts) > 1 and guide.is_first and not guide.chosen.channels:
        dataset = _without_constants(dataset)
    return _finished(dataset, guide)


def read_content(name: str, content: bytes, guide: Guide, most_bytes: int) -> Dataset:
    """Read a file that is in memory, and that may unpack to at most `most_bytes`."""
    return _finished(read_source(Source.of_bytes(name, content, most_bytes), guide), guide)


def _read_each(paths: Sequence[Path], guide: Guide) -> Iterator[Dataset]:
    for path, folder in chain.from_iterable(map(_list_files, paths)):
        folder = None if guide.chosen_labels else folder
        source = Source.of_file(path, guide.encoding)
        part = read_source(source, replace(guide, in_class_folder=folder is not None))
        if folder is not None:
            if part.labels and len(part.labels.names) > 1:
                raise DataError(
                    f"{path}: it has labels of its own, and its folder {folder!r} would be "
                    "another; use the column with --label, or the folder with --ignore"
                )
            part = replace(part, labels=Labels.of([folder] * len(part.sequences)))
        if guide.is_first:
            guide = guide.expecting(part.reading, part.channels)
        yield part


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


def _finished(dataset: Dataset, guide: Guide) -> Dataset:
    if guide.picked and {*guide.picked} < {*dataset.channels}:
        dataset = dataset.with_only(guide.picked)
    if guide.vocabulary and (share := _share_unseen(dataset, set(guide.vocabulary))) > 0.5:
        warning = f"The model has never seen {share:.0%} of the tokens."
        dataset = replace(dataset, warnings=(*dataset.warnings, warning))
    if guide.next_token:
        return label_with_next_tokens(dataset, guide.with_labels)
    return settle_labels(dataset, guide)


def _share_unseen(dataset: Dataset, seen: set[str]) -> float:
    if not dataset.vocabulary:
        return 0
    is_unseen = np.array([token not in seen for token in dataset.vocabulary])
    return float(is_unseen[np.concatenate(dataset.sequences)].mean())


def _list_files(path: Path) -> Iterator[tuple[Path, str | None]]:
    """List each file, with the label that its folder gives it."""
    if not path.is_dir():
        yield path, None
        return
    entries = _visible(path)
    folders = [entry for entry in entries if entry.is_dir()]
    found: list[tuple[Path, str | None]] = [(entry, None) for entry in entries]
    if folders:
        found = [(file, folder.name) for folder in folders for file in _visible(folder)]
    for file, _ in found:
        if file.is_dir():
            raise DataError(f"{file}: expected a file, since {path} has a folder for each class")
    if not found:
        raise DataError(f"{path}: the folder holds no data files")
    yield from found


def _visible(folder: Path) -> list[Path]:
    names = in_natural_order(entry.name for entry in folder.iterdir())
    return [folder / name for name in names if not _CLUTTER.match(name)]


def _joined(parts: list[Dataset]) -> Dataset:
    first = parts[0]
    if len(parts) == 1:
        return first
    vocabulary = None
    if first.vocabulary is None:
        sequences = [steps for part in parts for steps in part.matched_to(first.channels).sequences]
    else:
        vocabulary = tuple(
            dict.fromkeys(token for part in parts for token in part.vocabulary or ())
        )
        id_of = {token: id_ for id_, token in enumerate(vocabulary)}
        sequences = [steps for part in parts for steps in part.with_token_ids(id_of)]
    starts = list(accumulate((len(part.sequences) for part in parts), initial=0))

    def locate(sequence: int, step: int) -> str:
        index = bisect_right(starts, sequence) - 1
        return parts[index].locate(sequence - starts[index], step)

    left_out = [note for part in parts for note in part.notes if note.startswith("Left out")]
    bare = next((part for part in parts if part.labels is None), None)
    joined = replace(
        first,
        name=f"{first.name} and {len(parts) - 1} more",
        sequences=sequences,
        ids=[
            part.name if len(part.ids) == 1 else f"{part.name}:{id_}"
            for part in parts
            for id_ in part.ids
        ],
        locate=locate,
        vocabulary=vocabulary,
        sample_rate=shared_rate([part.sample_rate for part in parts]),
        labels=None if bare else _joined_labels(parts),
        why_unlabelled=f"in {bare.name}, {bare.why_unlabelled}" if bare else first.why_unlabelled,
        notes=tuple(dict.fromkeys([*first.notes, *left_out]))[:10],
        warnings=tuple(warning for part in parts for warning in part.warnings),
    )
    return _with_joined_groups(joined, parts)


def _with_joined_groups(joined: Dataset, parts: list[Dataset]) -> Dataset:
    """Give the joined dataset its parts' groups. One name is one group in every file."""
    grouped = [Labels(one.group_names, one.groups) for one in parts if one.groups is not None]
    if len(grouped) == len(parts):
        groups = Labels.joined(grouped)
        return replace(joined, groups=groups.codes, group_names=groups.names)
    bare = next(part for part in parts if part.groups is None)
    warnings = [f"{bare.name} has no groups, so the others' are not used."] if grouped else []
    return replace(joined, groups=None, group_names=(), warnings=(*joined.warnings, *warnings))


def _joined_labels(parts: list[Dataset]) -> Labels:
    if any(part.require_labels().per_step for part in parts):
        return Labels.joined([part.labels_by_step() for part in parts])
    return Labels.joined([part.require_labels() for part in parts])
