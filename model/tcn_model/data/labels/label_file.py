"""Reads a file of labels, for whole recordings, intervals or instants, and joins it to the data."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Array, Indices
from tcn_model.data import names
from tcn_model.data.dataset import Dataset
from tcn_model.data.file_names import stem_of
from tcn_model.data.formats.detection import open_table, worded_failures
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import UNLABELLED, Labels, class_name
from tcn_model.data.labels.marks import Marks, counted, with_marks
from tcn_model.data.labels.sets import spell_set
from tcn_model.data.recordings import Origin
from tcn_model.data.source import Source
from tcn_model.data.tables.loading import load
from tcn_model.data.tables.table import Column, Columns, InMemoryTable, Table, listed, the_only
from tcn_model.data.time.clock import Clock
from tcn_model.data.time.parsing import DAY, epoch_unit
from tcn_model.errors import DataError
from tcn_model.spec import Reading

_POSITIONS = {
    "start": {"start", "onset", "begin", "from"},
    "end": {"end", "stop", "offset", "to"},
    "duration": {"duration"},
    "instant": {"time", "timestamp", "datetime", "date", "step", "sample"},
}
_STEPS = {"step", "steps", "sample", "samples"}
_HEADER = Reading(channels=("start", "end", "start_step", "end_step", "step"))


@dataclass(frozen=True)
class _Position:
    column: Column
    values: Array

    @property
    def is_in_steps(self) -> bool:
        return bool(names.words(self.column.name) & _STEPS)


class LabelFile:
    """Holds each row's id, label and position. Rows with no position label whole recordings."""

    def __init__(self, path: Path, guide: Guide) -> None:
        source = Source.of_file(path, guide.encoding)
        with worded_failures(source):
            self.table = table = _with_header(open_table(source, Guide(known=_HEADER)))
            self._columns = columns = Columns(table)
            positions = _find_positions(columns)
            label, id_ = _find_label_and_id(columns, [*positions.values()], guide)
            texts = load(table, texts=[label, *filter(None, [id_])]).texts
            self._positions = {role: self._read(name, guide) for role, name in positions.items()}
        self.labels = Labels(tuple(texts[label].texts), texts[label].codes)
        self.ids = texts[id_] if id_ else None
        found = {"id": id_, "label": label, **positions}
        stated = "; ".join(f"{role} {name}" for role, name in found.items() if name)
        self.note = f"Read {table.name} with {stated}."
        self.is_by_step = bool(positions)
        if self.is_by_step and guide.label_separator:
            raise DataError(f"{table.name}: --label-separator is for labels of whole recordings")

    def _read(self, name: str, guide: Guide) -> _Position:
        column, mark = self._columns[name], self._columns.decimal_mark([name]) or guide.decimal
        readings = load(self.table, times=[name], mark=mark).times or {}
        ways = [readings[guide.dates]] if guide.dates in readings else list(readings.values())
        if not ways or not np.array_equal(ways[0], ways[-1]):
            raise DataError(
                f"{self.table.name}, column {name!r}: the dates may have the day or the month "
                "first; say which with --dates day-first or --dates month-first"
            )
        position = _Position(column, ways[0])
        for row in np.flatnonzero(position.is_in_steps & (ways[0] % 1 != 0))[:1]:
            raise DataError(f"{self.table.locate(row)}, column {name!r}: expected a whole number")
        return position

    def recordings(self, finder: _Finder) -> list[tuple[int, Indices]]:
        """Pair each recording that the file names with its rows."""
        rows = np.arange(len(self.labels.codes))
        if self.ids is None:
            own = finder.find(stem_of(PurePath(self.table.name).name)) if finder.count > 1 else [0]
            if not own:
                raise DataError(
                    f"{self.table.name}: there are {finder.count:,} recordings, so it needs a "
                    "column `id`, or the name of one of them as its own"
                )
            return [(index, rows) for index in own]
        order = np.argsort(self.ids.codes, kind="stable")
        each = np.split(order, np.cumsum(np.bincount(self.ids.codes))[:-1])
        pairs = zip(self.ids.texts, each, strict=True)
        return [(index, own) for id_, own in pairs for index in finder.find(id_)]

    def steps(self, rows: Indices, dataset: Dataset, index: int) -> tuple[Indices, Indices]:
        """Find the first step of each of these rows' labels, and its end."""
        clock, length = (
            dataset.clocks[index] if dataset.clocks else None,
            len(dataset.sequences[index]),
        )
        opening = self._positions.get("start") or self._positions["instant"]
        if opening.is_in_steps:
            clock = Clock("unknown", 1)
        elif not clock:
            raise DataError(
                f"{self.table.name}: its positions are times, and {dataset.name} has none; state "
                "the steps a second with --rate, or if they count steps, name the columns "
                "start_step and end_step, or step"
            )
        starts = ends = self._times(opening, rows, clock, length)
        if closing := self._positions.get("end"):
            ends = self._times(closing, rows, clock, length)
        elif duration := self._positions.get("duration"):
            ends = starts + duration.values[rows] * (_seconds_in(duration) or 1)
        for row in rows[ends < starts][:1]:
            raise DataError(f"{self.table.locate(row)}: the interval ends before it starts")
        nearest = starts.astype(np.int64) if opening.is_in_steps else clock.nearest(starts, length)
        is_instant = starts == ends
        return (
            np.where(is_instant, nearest, clock.first_from(starts)),
            np.where(is_instant, nearest + 1, clock.first_from(ends)),
        )

    def _times(self, position: _Position, rows: Indices, clock: Clock, length: int) -> Array:
        """Bring positions onto a recording's own clock."""
        values, column = position.values[rows], position.column
        first, last = clock.span(length)
        place = f"{self.table.name}, column {column.name!r}"
        if position.is_in_steps or (clock.scale == "unknown" and column.kind == "number"):
            return values
        is_absolute = clock.scale in ("unix", "day")
        if column.kind == "clock":
            if not is_absolute and column.cells[0].count(":") == 1:
                raise DataError(f"{place}: expected seconds, or hours too, as in 0:01:30")
            if is_absolute:  # the time of day that lies nearest to the recording
                return np.asarray(values + DAY * np.rint(((first + last) / 2 - values) / DAY))
            return values
        unit = 1 if column.kind == "date" else epoch_unit(values[0])
        if unit and clock.scale != "unix":
            raise DataError(f"{place}: expected seconds, since the recordings have no dates")
        return (
            values * unit if unit else values * (_seconds_in(position) or 1) + first * is_absolute
        )

    def is_at_instants(self) -> bool:
        start, end, duration = map(self._positions.get, ("start", "end", "duration"))
        if start and end:
            return np.array_equal(start.values, end.values)
        return not (duration and duration.values.any())


def with_label_files(
    dataset: Dataset, origins: Sequence[Origin], files: Sequence[LabelFile], guide: Guide
) -> Dataset:
    """Label a dataset, and report the labels and recordings that don't meet."""
    finder, lengths = _Finder(origins, dataset.ids), [len(one.labels.codes) for one in files]
    firsts = np.cumsum([0, *lengths])

    def locate(row: int) -> str:
        at = int(np.searchsorted(firsts, row, "right")) - 1
        return files[at].table.locate(row - int(firsts[at]))

    pairs = [(at, *pair) for at, file in enumerate(files) for pair in file.recordings(finder)]
    if not pairs:
        ids = listed(files[0].ids.texts if files[0].ids else (), 5)
        raise DataError(
            f"{files[0].table.name}: none of its ids ({ids}) is that of a recording "
            f"({listed(dataset.ids, 5, 200)}); name the column of ids with --id, or take them from "
            "the files' names with --file-names"
        )
    rows = np.concatenate([firsts[at] + own for at, _, own in pairs])
    owners = np.concatenate([np.full(len(own), index) for _, index, own in pairs])
    labels = Labels.joined([file.labels for file in files]).select(rows)
    warnings = []
    if len(unmatched := np.setdiff1d(np.arange(firsts[-1]), rows)):
        warnings.append(counted(unmatched, "match no recording", locate))
    if len(bare := np.setdiff1d(np.arange(finder.count), owners)):
        warnings.append(
            f"Recordings with no label: {listed([dataset.ids[at] for at in bare], 5, 200)}."
        )
    dataset = replace(
        dataset,
        reading=dataset.reading.model_copy(update={"label": None, "label_columns": ()}),
        notes=(*dataset.notes, files[0].note),
        warnings=(*dataset.warnings, *warnings),
    )
    if len({file.is_by_step for file in files}) > 1:
        raise DataError("--label-file: expected positions in all of the files, or in none")
    if not files[0].is_by_step:
        return _by_recording(dataset, labels, owners, lambda at: locate(rows[at]), guide)
    starts, ends = np.hstack([files[at].steps(own, dataset, index) for at, index, own in pairs])
    at_instants = all(file.is_at_instants() for file in files)
    marks = Marks(labels, owners, starts, ends, at_instants, lambda at: locate(rows[at]))
    return with_marks(dataset, marks, guide)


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

    def __init__(self, origins: Sequence[Origin], ids: Sequence[str]) -> None:
        self.count = len(origins)
        self._exact: defaultdict[str, list[int]] = defaultdict(list)
        self._loose: defaultdict[str, list[int]] = defaultdict(list)
        self._origins = origins
        for index, (origin, id_) in enumerate(zip(origins, ids, strict=True)):
            file = PurePath(origin.file)
            own = [origin.id] if origin.id is not None else []
            spellings = {*own, id_, origin.file, file.name, stem_of(file.name)}
            for spelling in spellings:
                self._exact[spelling].append(index)
            for spelling in set(map(_loosely, spellings)):
                self._loose[spelling].append(index)

    def find(self, id_: str) -> list[int]:
        id_ = id_.strip()
        found = self._exact.get(id_) or self._loose.get(_loosely(id_), [])
        if len(files := sorted({self._origins[index].file for index in found})) > 1:
            raise DataError(
                f"--label-file: the id {id_!r:.60} could be any of {listed(files, 4, 200)}; give "
                "each recording an id of its own"
            )
        return found


def _loosely(id_: str) -> str:
    return class_name(PurePath(id_.replace("\\", "/")).name).lstrip("0").casefold()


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


def _find_positions(columns: Columns) -> dict[str, str]:
    found: dict[str, str] = {}
    free = [one.name for one in columns.all() if one.kind != "text"]
    for role, words in _POSITIONS.items():
        fitting = [name for name in free if names.words(name) & words and not names.as_id(name)]
        if len(fitting) > 1 and not (role == "instant" and found):
            raise DataError(
                f"{columns.table.name}: the {role} could be any of {listed(fitting)}; keep one"
            )
        if (
            fitting
            and (role != "instant" or not found)
            and (role != "duration" or "start" in found)
        ):
            found[role] = fitting[0]
            free.remove(fitting[0])
    if "end" in found and "start" not in found:
        raise DataError(f"{columns.table.name}: it has {found['end']!r}, and no column `start`")
    if "start" in found and not found.keys() & {"end", "duration"}:
        others = [one for one in columns.all() if names.words(one.name) & _POSITIONS["end"]]
        raise DataError(
            f"{columns.table.name}: expected times in a column `end`; for instants, name the "
            f"column `time`{f', and remove {others[0].name!r}' if others else ''}"
        )
    if "end" in found and len({bool(names.words(found[one]) & _STEPS) for one in found}) > 1:
        raise DataError(f"{columns.table.name}: expected both ends in steps, or both as times")
    return found


def _find_label_and_id(columns: Columns, taken: list[str], guide: Guide) -> tuple[str, str | None]:
    file, free = columns.table.name, [one.name for one in columns.all() if one.name not in taken]
    free = [name for name in free if not names.is_row_number(name)]

    def best(fit_of: Callable[[str], names.Fit], stated: Sequence[str | None]) -> list[str]:
        fits = {name: fit_of(name) for name in free}
        named = [found for one in stated if one and (found := columns.find(one))]
        return named[:1] or [name for name in free if 0 < fits[name] == max(fits.values())]

    labels = best(names.as_label, [guide.chosen.label])
    ids = best(names.as_id, [*guide.chosen.id, "id", "filename", "record", "path"])
    if guide.chosen.label and not columns.find(guide.chosen.label):
        columns.require([guide.chosen.label], "--label")
    label = the_only(labels or [name for name in free if name not in ids], "--label", file)
    if label is None:
        raise DataError(f"{file}: expected a column `label`; it has {listed([*free, *taken])}")
    others = [name for name in free if name != label]
    if not taken and len(others) == 1:
        ids = others
    if len(ids) > 1 or not (ids or taken):
        raise DataError(f"{file}: expected one column `id`; it has {listed([*free, *taken])}")
    return label, next(iter(ids), None)


def _seconds_in(position: _Position) -> float | None:
    return None if position.is_in_steps else names.seconds_in_unit(position.column.name)
