"""Reads a file of labels, for whole recordings, intervals or instants, and joins it to the data."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Indices
from tcn_model.data import names
from tcn_model.data.dataset import Dataset
from tcn_model.data.file_names import stem_of
from tcn_model.data.formats.detection import open_table, worded_failures
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import UNLABELLED, Labels, class_name
from tcn_model.data.labels.marks import Marks, counted, with_marks
from tcn_model.data.labels.positions import Positions
from tcn_model.data.labels.sets import spell_set
from tcn_model.data.recordings import Origin
from tcn_model.data.source import Source
from tcn_model.data.tables.loading import combined, load
from tcn_model.data.tables.table import Columns, InMemoryTable, Table, listed, the_only
from tcn_model.errors import DataError
from tcn_model.spec import Reading

_HEADER = ("start", "end", "start_step", "end_step", "step")
_IDS = ("id", "filename", "record", "path")


class LabelFile:
    """Holds each row's label and position. Rows with no position label whole recordings."""

    def __init__(self, path: Path, guide: Guide) -> None:
        source, self.stem = Source.of_file(path, guide.encoding), stem_of(path.name)
        with worded_failures(source):
            known = Reading(channels=_HEADER, sheet=guide.chosen.sheet)
            self.table = table = _with_header(open_table(source, Guide(known=known)))
            self._columns = columns = Columns(table)
            free = [one.name for one in columns.all() if not names.is_row_number(one.name)]
            ignored = guide.ignored_among(free)
            free = [name for name in free if name not in ignored]
            self.positions = Positions(columns, free, guide)
            free = [name for name in free if name not in self.positions.columns.values()]
            self._label = _find_label(columns, free, guide)
            self._texts = load(table, texts=[*dict.fromkeys([self._label, *free])]).texts
        labels = self._texts.pop(self._label)
        self.labels = Labels(tuple(labels.texts), labels.codes)
        self.is_by_step = bool(self.positions.columns)
        if self.is_by_step and guide.label_separator:
            raise DataError(f"{table.name}: --label-separator is for labels of whole recordings")

    def id_columns(self, finder: _Finder) -> list[str]:
        """Find the columns that name each row's recording, by their names or else their cells."""
        file, others = self.table.name, list(self._texts)
        as_in_data = list(map(names.finder(others), finder.id_columns))
        if as_in_data and all(as_in_data):
            return list(filter(None, as_in_data))
        found = _named_as_ids(others)
        if not found and not self.is_by_step and len(others) == 1:
            return others
        if not found and not finder.has(self.stem):
            found = [name for name in others if any(map(finder.has, self._texts[name].texts))]
            if found and self._columns[found[0]].kind == "number":
                raise DataError(
                    f"{file}: if {found[0]!r} says which recording a label is for, name it `id`; "
                    f"otherwise say --ignore {found[0]}"
                )
        if len(found) > 1 or not (found or self.is_by_step):
            raise DataError(f"{file}: expected one column `id`; it has {listed(others)}")
        return found

    def rows_by_id(self, finder: _Finder) -> dict[str, Indices]:
        """Group the rows by their ids. With no column of ids, the file's name is that of all."""
        columns = [self._texts[name] for name in self.id_columns(finder)]
        if not columns:
            return {self.stem: np.arange(len(self.labels.codes))}
        codes = combined([one.codes for one in columns])
        each = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
        return {"/".join(one.texts[one.codes[own[0]]] for one in columns): own for own in each}

    def note(self, finder: _Finder) -> str:
        found = {"id": ", ".join(self.id_columns(finder)), "label": self._label}
        found |= self.positions.columns
        stated = "; ".join(f"{role} {name}" for role, name in found.items() if name)
        return f"Read {self.table.name} with {stated}."


def are_for_files(files: Sequence[LabelFile], dataset: Dataset, origins: Sequence[Origin]) -> bool:
    """Whether labels name the data's files, and not the recordings that those are parts of."""
    finder = _Finder(dataset, origins)
    named = [id_ for file in files for id_ in file.rows_by_id(finder)]
    ids = {_loosely(origin.id) for origin in origins if origin.id}
    return ids.isdisjoint(map(_loosely, named)) and any(map(finder.has, named))


def with_label_files(
    dataset: Dataset, origins: Sequence[Origin], files: Sequence[LabelFile], guide: Guide
) -> Dataset:
    """Label a dataset, and report the labels and recordings that don't meet."""
    finder, lengths = _Finder(dataset, origins), [len(one.labels.codes) for one in files]
    firsts = np.cumsum([0, *lengths])

    def locate(row: int) -> str:
        at = int(np.searchsorted(firsts, row, "right")) - 1
        return files[at].table.locate(row - int(firsts[at]))

    pairs = _paired(files, finder, dataset.ids)
    rows = np.concatenate([firsts[at] + own for at, _, own in pairs])
    owners = np.concatenate([np.full(len(own), index) for _, index, own in pairs])
    labels = Labels.joined([file.labels for file in files]).select(rows)
    warnings = []
    if len(unmatched := np.setdiff1d(np.arange(firsts[-1]), rows)):
        warnings.append(counted(unmatched, "match no recording", locate))
    if len(bare := np.setdiff1d(np.arange(len(origins)), owners)):
        warnings.append(
            f"Recordings with no label: {listed([dataset.ids[at] for at in bare], 5, 200)}."
        )
    dataset = replace(
        dataset,
        reading=dataset.reading.model_copy(update={"label": None, "label_columns": ()}),
        notes=(*dataset.notes, files[0].note(finder)),
        warnings=(*dataset.warnings, *warnings),
    )
    if len({file.is_by_step for file in files}) > 1:
        raise DataError("--label-file: expected positions in all of the files, or in none")
    if not files[0].is_by_step:
        return _by_recording(dataset, labels, owners, lambda at: locate(rows[at]), guide)
    each = [files[at].positions.steps(own, dataset, index) for at, index, own in pairs]
    starts, ends = np.hstack(each)
    at_instants = all(file.positions.are_instants() for file in files)
    marks = Marks(labels, owners, starts, ends, at_instants, lambda at: locate(rows[at]))
    return with_marks(dataset, marks, guide)


def _paired(
    files: Sequence[LabelFile], finder: _Finder, ids: Sequence[str]
) -> list[tuple[int, int, Indices]]:
    """List each label file and recording that meet, with the rows in which they do."""
    first = files[0]
    has_ids = bool(first.id_columns(finder))
    if len(files) == len(ids) == 1 and not has_ids:
        return [(0, 0, np.arange(len(first.labels.codes)))]
    pairs = [
        (at, index, own)
        for at, file in enumerate(files)
        for id_, own in file.rows_by_id(finder).items()
        for index in finder.find(id_)
    ]
    if pairs:
        return pairs
    if has_ids:
        raise DataError(
            f"{first.table.name}: none of its ids ({listed([*first.rows_by_id(finder)], 5)}) is "
            f"that of a recording ({listed(ids, 5, 200)}); name the data's column of ids with "
            "--id, or take them from the files' names with --file-names"
        )
    raise DataError(
        f"{first.table.name}: it needs a column `id`, or the name of a recording "
        f"({listed(ids, 5, 200)}) as its own"
    )


def _by_recording(
    dataset: Dataset, labels: Labels, owners: Indices, locate: Callable[[int], str], guide: Guide
) -> Dataset:
    """Give each recording its label, and leave out those that have none."""
    if guide.label_separator:
        labels = replace(labels, names=tuple(one.strip() or spell_set(()) for one in labels.names))
    else:
        labels, _ = labels.tidied(guide.classes)
    codes = np.full(len(dataset.sequences), UNLABELLED, np.int32)
    codes[owners] = labels.codes
    for at in np.flatnonzero(codes[owners] != labels.codes)[:1]:
        raise DataError(
            f"{locate(int(at))}: {dataset.ids[owners[at]]!r:.60} has another label on a later row; "
            "for labels that change, name the columns of positions start and end, or time"
        )
    return replace(dataset, labels=Labels(labels.names, codes)).only_labelled()


class _Finder:
    """Finds recordings by id or by file, however a spreadsheet has respelled a number."""

    def __init__(self, dataset: Dataset, origins: Sequence[Origin]) -> None:
        self.id_columns = dataset.reading.id
        self._exact: defaultdict[str, set[int]] = defaultdict(set)
        self._loose: defaultdict[str, set[int]] = defaultdict(set)
        self._by_file: defaultdict[str, set[int]] = defaultdict(set)
        self._origins = origins
        for index, (origin, id_) in enumerate(zip(origins, dataset.ids, strict=True)):
            name = PurePath(origin.file).name
            for spelling in {origin.id or id_, id_, origin.file, name, stem_of(name)}:
                self._exact[spelling].add(index)
                self._loose[_loosely(spelling)].add(index)
            for spelling in (name, stem_of(name)):
                self._by_file[_loosely(spelling)].add(index)

    def has(self, id_: str) -> bool:
        return bool(self._all(id_))

    def find(self, id_: str) -> list[int]:
        found = sorted(self._all(id_))
        if len(files := sorted({self._origins[index].file for index in found})) > 1:
            raise DataError(
                f"--label-file: the id {id_.strip()!r:.60} could be any of "
                f"{listed(files, 4, 200)}; give each recording an id of its own"
            )
        return found

    def _all(self, id_: str) -> set[int]:
        loose = _loosely(id_)
        exact = self._exact.get(id_.strip()) or self._loose.get(loose)
        if exact or len(self.id_columns) > 1:
            return exact or self._by_file.get(loose, set())
        return self._by_file.get(loose.rpartition("/")[2], set())  # from another folder


def _loosely(id_: str) -> str:
    parts = id_.replace("\\", "/").split("/")
    return "/".join(class_name(part).lstrip("0").casefold() for part in parts)


def _with_header(table: Table) -> Table:
    """Name the columns of a label track of Audacity's, and skip its rows of frequencies."""
    if table.has_header:
        return table
    if table.sample.num_columns != 3:
        raise DataError(
            f"{table.name}: expected a header such as id,label or start,end,label or time,label"
        )
    cells = pa.concat_batches(list(table.blocks(table.sample.schema.names)))
    rows = np.flatnonzero(np.array(cells.column(0).to_pylist()) != "\\")
    named = cells.take(rows).rename_columns(["start", "end", "label"])
    return InMemoryTable(table.name, named, lambda row: table.locate(int(rows[row])))


def _find_label(columns: Columns, free: list[str], guide: Guide) -> str:
    if guide.chosen.label:
        return columns.require([guide.chosen.label], "--label")[0]
    ids = [*_named_as_ids(free), *map(columns.find, guide.chosen.id)]
    fitting = _best(free, names.as_label) or [name for name in free if name not in ids]
    if label := the_only(fitting, "--label", columns.table.name):
        return label
    has = listed([one.name for one in columns.all()])
    raise DataError(f"{columns.table.name}: expected a column `label`; it has {has}")


def _named_as_ids(free: list[str]) -> list[str]:
    return [*filter(None, map(names.finder(free), _IDS))][:1] or _best(free, names.as_id)


def _best(free: list[str], fit_of: Callable[[str], names.Fit]) -> list[str]:
    best = max(map(fit_of, free), default=names.Fit.NONE)
    return [name for name in free if 0 < fit_of(name) == best]
