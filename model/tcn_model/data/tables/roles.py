"""What each column of a table is for."""

from dataclasses import dataclass, field

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.guide import Guide
from tcn_model.data.labels import Labels
from tcn_model.data.tables.cells import Mark
from tcn_model.data.tables.columns import Column, Columns, listed
from tcn_model.data.tables.loading import Loaded, combined
from tcn_model.spec import Reading


@dataclass
class Roles:
    columns: Columns
    id: list[str] = field(default_factory=list)
    time: list[str] = field(default_factory=list)
    label: str | None = None
    tokens: str | None = None
    channels: list[str] = field(default_factory=list)
    steps: dict[str, list[str]] = field(default_factory=dict)  # a wide table's, by channel
    wide: bool = False
    guessed_channels: bool = False  # neither the user nor a model has named them
    mark: Mark | None = None
    set_aside: dict[str, str] = field(default_factory=dict)  # with the reason
    warnings: list[str] = field(default_factory=list)
    why_unlabelled = "no label column was found; name it with --label"

    def free(self) -> list[Column]:
        taken = {*self.id, *self.time, self.label, self.tokens, *self.channels, *self.set_aside}
        return [column for column in self.columns.all() if column.name not in taken]

    def free_numbers(self) -> list[str]:
        return [column.name for column in self.free() if column.kind == "number"]

    def take_steps(self, steps: dict[str, list[str]]) -> None:
        self.set_aside |= dict.fromkeys(self.time, "a time for the whole row")
        self.steps, self.wide, self.time = steps, True, []
        self.channels = [name for columns in steps.values() for name in columns]

    def sample_sequences(self) -> list[Array]:
        """The sample's rows by sequence. While no id repeats, they count as one."""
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
        label = self.label if guide.with_labels else None
        return [*self.id, *filter(None, [label, self.tokens])]

    def labels(self, loaded: Loaded, per_step: bool) -> Labels | None:
        if self.label not in loaded.texts:
            return None
        # "none" and "NA" can be classes, so only these stand for a missing label.
        column = loaded.texts[self.label].merged(
            lambda text: "" if text.strip().lower() in ("?", "nan") else text
        )
        return Labels(tuple(column.texts), column.codes, per_step)

    def reading(self, guide: Guide) -> Reading:
        return Reading(
            shape="wide" if self.wide else guide.chosen.shape,
            id=tuple(self.id),
            time=tuple(self.time),
            label=self.label,
            ignore=guide.chosen.ignore,
            tokens=self.tokens,
            decimal=guide.decimal,
            dates=guide.dates,
            axes=guide.chosen.axes,
        )

    def notes(self, found: str) -> tuple[str, ...]:
        table = self.columns.table
        parts = {"id": self.id, "time": self.time, "label": [self.label] if self.label else []}
        stated = [f"{role} {listed(held)}" for role, held in parts.items() if held]
        notes = [*table.notes, f"Read {table.name} with {'; '.join([*stated, found])}."]
        reasons = [f"{name:.60} ({why})" for name, why in self.set_aside.items() if why]
        if reasons:
            notes.append(
                f"Left out {listed(reasons, longest=100)}; --channels chooses the channels."
            )
        return tuple(notes)
