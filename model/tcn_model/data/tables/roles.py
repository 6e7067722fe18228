"""Holds what each column of a table is for, and reads the labels and groups that follow."""

from dataclasses import dataclass, field, replace

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import UNLABELLED, Labels, class_name
from tcn_model.data.labels.sets import sets_of_indicators, spell_set
from tcn_model.data.names import are_unnamed, by_key, is_subject, key
from tcn_model.data.tables.loading import Coded, Loaded, combined
from tcn_model.data.tables.table import Column, Columns, Table, listed
from tcn_model.data.values import MISSING
from tcn_model.errors import DataError
from tcn_model.spec import DecimalMark, Reading

_MEANINGS = (
    dict.fromkeys(("0", "false", "no", "f", "n"), 0)
    | dict.fromkeys(("1", "true", "yes", "t", "y"), 1)
    | dict.fromkeys(MISSING, UNLABELLED)
)


@dataclass
class Roles:
    """The role of each column, which detection fills in step by step."""

    columns: Columns
    id: list[str] = field(default_factory=list)
    time: list[str] = field(default_factory=list)
    label: str | None = None  # or the first of the flags
    flags: list[str] = field(default_factory=list)  # label columns, one for each class
    group: str | None = None
    id_is_group: bool = False  # only for want of another
    tokens: str | None = None
    tag: str | None = None  # the column that names each row's channel
    has_unsure_dates: bool = False
    period: float | None = None  # between the readings of the quickest tag
    channels: list[str] = field(default_factory=list)
    steps: dict[str, list[str]] = field(default_factory=dict)  # a wide table's, by channel
    wide: bool = False
    guessed_channels: bool = False  # neither the user nor a model has named them
    mark: DecimalMark | None = None
    set_aside: dict[str, str] = field(default_factory=dict)  # with the reason
    warnings: list[str] = field(default_factory=list)
    why_unlabelled = "no label column was found; name it with --label"

    def free(self) -> list[Column]:
        taken = {*self.id, *self.time, self.label, self.tokens, *self.channels, *self.set_aside}
        taken |= {*self.flags, self.group, self.tag}
        return [column for column in self.columns.all() if column.name not in taken]

    def free_numbers(self) -> list[str]:
        return [column.name for column in self.free() if column.kind == "number"]

    def take_steps(self, steps: dict[str, list[str]]) -> None:
        self.set_aside |= dict.fromkeys(self.time, "a time for the whole row")
        self.steps, self.wide, self.time = steps, True, []
        self.channels = [name for columns in steps.values() for name in columns]

    def sample_sequences(self) -> list[Array]:
        """Group the sample's rows by sequence. While no id repeats, they count as one."""
        ids = self.columns.table.records
        if ids is not None:
            ids = ids[: self.columns.rows]
        elif self.ids_repeat():
            ids = combined([self.columns[name].codes for name in self.id])
        else:
            return [np.arange(self.columns.rows)]
        return np.split(np.argsort(ids, kind="stable"), np.cumsum(np.bincount(ids))[:-1])

    def ids_repeat(self) -> bool:
        ids = [self.columns[name].codes for name in self.id]
        return bool(ids) and bool(combined(ids).max() + 1 < self.columns.rows)

    def text_columns(self, guide: Guide) -> list[str]:
        labels = [self.label, *self.flags] if guide.with_labels else []
        texts = [*self.id, *labels, self.tokens, self.group, self.tag]
        return list(dict.fromkeys(filter(None, texts)))

    def labels(self, loaded: Loaded, per_step: bool, guide: Guide) -> Labels | None:
        if self.label is None or not guide.with_labels:
            return None
        if self.flags:
            spelling = by_key(guide.known.label_columns)
            classes = {name: spelling.get(key(name), name) for name in self.flags}
            return _read_flags(self.columns.table, loaded, classes, per_step)
        empty = spell_set(()) if guide.label_separator else ""
        column = loaded.texts[self.label].merged(
            lambda text: "" if _is_unknown(text) else text.strip() or empty
        )
        return Labels(tuple(column.texts), column.codes, per_step)

    def groups(self, loaded: Loaded, guide: Guide) -> Coded:
        """Read each row's group. A model needs none, so there they may be missing."""
        assert self.group is not None
        groups = loaded.texts[self.group].merged(
            lambda text: "" if _is_unknown(text) else class_name(text)
        )
        if not guide.has_model:
            groups.require_filled(self.columns.table, self.group, "group")
        return groups

    def reading(self, guide: Guide) -> Reading:
        by_position = not self.columns.table.has_header or are_unnamed(tuple(self.channels))
        is_picked = by_position and guide.chosen.channels and not self.wide
        return Reading(
            shape="wide" if self.wide else guide.chosen.shape,
            id=() if self.id_is_group else tuple(self.id),
            time=tuple(self.time),
            label=None if self.flags else self.label,
            label_columns=tuple(self.flags),
            group=self.group,
            channels=tuple(self.channels) if is_picked else (),
            ignore=guide.chosen.ignore,
            tokens=self.tokens,
            decimal=guide.decimal,
            dates=guide.dates,
            axes=guide.chosen.axes,
            tag=self.tag,
            value=self.channels[0] if self.tag and not self.wide else None,
            time_unit=guide.time_unit,
        )

    def notes(self, found: str, guide: Guide) -> tuple[str, ...]:
        table = self.columns.table
        parts = {
            "id": self.id,
            "group": [self.group] if self.group else [],
            "time": self.time,
            "tag": [self.tag] if self.tag else [],
            "label": self.flags or ([self.label] if self.label else []),
        }
        stated = [f"{role} {listed(held)}" for role, held in parts.items() if held]
        notes = [*table.notes, f"Read {table.name} with {'; '.join([*stated, found])}."]
        reasons = [f"{name:.60} ({why})" for name, why in self.set_aside.items() if why]
        if reasons:
            notes.append(
                f"Left out {listed(reasons, longest=100)}; --channels chooses the channels."
            )
        # A subject that is a long table's whole id has one sequence, which no split divides.
        others = [*self.set_aside, *(self.id if self.wide or len(self.id) > 1 else [])]
        subjects = [one for one in others if is_subject(one) and not self.columns[one].is_unique]
        if subjects and self.group is None and self.tag is None and guide.is_first:
            notes.append(f"--group {subjects[0]} would keep each one on one side of every split.")
        return tuple(notes)


def _is_unknown(cell: str) -> bool:
    """Whether a cell stands for a missing name. Words such as "none" and "NA" can be real ones."""
    return cell.strip().lower() in ("?", "nan")


def _read_flags(table: Table, loaded: Loaded, classes: dict[str, str], per_step: bool) -> Labels:
    """Read labels from a 0/1 column for each class. A row with no flag at all has no label."""
    flags = np.column_stack([_read_column(table, name, loaded.texts[name]) for name in classes])
    is_empty = flags == UNLABELLED
    is_unlabelled = is_empty.all(axis=1)
    for row, column in np.argwhere(is_empty & ~is_unlabelled[:, None])[:1]:
        raise DataError(
            f"{table.locate(row)}, column {list(classes)[column]!r}: the label is missing; "
            "write 0 where a class does not hold"
        )
    labels = sets_of_indicators(list(classes.values()), flags == 1, per_step)
    return replace(labels, codes=np.where(is_unlabelled, UNLABELLED, labels.codes))


def _read_column(table: Table, name: str, column: Coded) -> Array:
    meanings = [_MEANINGS.get(class_name(text).lower()) for text in column.texts]
    if None in meanings:
        code = meanings.index(None)
        raise DataError(
            f"{table.locate(int(np.argmax(column.codes == code)))}, column {name!r}: expected 0 "
            "or 1, true or false, or yes or no, as in each of several --label columns, "
            f"got {column.texts[code]!r:.40}"
        )
    return np.array(meanings, np.int8)[column.codes]
