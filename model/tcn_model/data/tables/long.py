"""Tables with a row for each step: many sequences told apart by an id, or one recording."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from tcn_model.arrays import Array, Steps
from tcn_model.data import names
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.tables.columns import listed
from tcn_model.data.tables.leaks import without_leaks
from tcn_model.data.tables.loading import Coded, Loaded, load
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import Table
from tcn_model.data.tables.times import DAY, time_order
from tcn_model.errors import DataError

_HOLE = 10  # times the usual step


def read_long(table: Table, roles: Roles, guide: Guide) -> Dataset:
    loaded = load(table, roles.channels, roles.text_columns(guide), roles.time, roles.mark)
    owners = _owners(table, roles, loaded)
    labels = roles.labels(loaded, per_step=True)
    times, order = _put_in_order(table, roles, loaded, owners.codes, guide)
    bounds = np.concatenate([[0], np.cumsum(np.bincount(owners.codes))])

    def locate(row: int) -> str:
        return table.locate(row if order is None else order[row])

    vocabulary = None
    steps: Steps = loaded.values
    if roles.tokens is not None:
        tokens = loaded.texts[roles.tokens].merged(str if table.records is not None else str.strip)
        steps, vocabulary = tokens.codes.astype(np.int64), tuple(tokens.texts)
    del loaded
    if order is not None:
        steps = steps.take(order, axis=0)
        labels = labels and replace(labels, codes=labels.codes[order])
    if roles.guessed_channels:
        steps = without_leaks(steps, bounds, labels, roles)
    if times is not None:
        roles.warnings += _time_warnings(times if order is None else times[order], bounds, locate)
    elif guide.known.time:
        roles.warnings.append(
            f"{table.name} has no column {listed(guide.known.time)}, so rows keep their order."
        )

    ends = bounds[1:]
    is_recording = len(ends) == 1 or "continuous" in (guide.chosen.shape, guide.known.shape)
    if not (vocabulary or is_recording):
        ends = _ends_before_padding(steps, bounds)
    if (padded := ends[ends != bounds[1:]]).size:
        roles.warnings.append(
            f"Empty rows at the end of a sequence are padding, as at {locate(padded[0])}."
        )
        real = np.arange(len(steps)) < np.repeat(ends, np.diff(bounds))
        labels = labels and replace(labels, codes=labels.codes[real])
    channels = tuple(roles.channels)
    found = f"tokens {roles.tokens}" if vocabulary else f"channels {listed(channels)}"
    return Dataset(
        name=table.name,
        sequences=[
            steps[start:end] for start, end in zip(bounds.tolist(), ends.tolist(), strict=False)
        ],
        ids=owners.texts,
        locate=lambda sequence, step: locate(bounds[sequence] + step),
        channels=channels if table.has_header else names.numbered_channels(len(channels)),
        vocabulary=vocabulary,
        labels=labels,
        why_unlabelled=roles.why_unlabelled,
        reading=roles.reading(guide),
        notes=roles.notes(f"a row for each step, {found}"),
        warnings=tuple(roles.warnings),
    )


def _owners(table: Table, roles: Roles, loaded: Loaded) -> Coded:
    """Each row's sequence, and the sequences' ids."""
    columns = [loaded.texts[name].merged() for name in roles.id]
    codes = table.records
    if codes is None:
        for name, column in zip(roles.id, columns, strict=True):
            if "" in column.texts:
                row = int(np.argmax(column.codes == column.texts.index("")))
                raise DataError(f"{table.locate(row)}, column {name!r}: the id is missing")
        rows = len(loaded.values)
        if len(columns) < 2:
            return columns[0] if columns else Coded(["0"], np.zeros(rows, np.int32))
        _, codes = np.unique([one.codes for one in columns], axis=1, return_inverse=True)
    _, first_rows = np.unique(codes, return_index=True)
    ids = ["/".join(one.texts[one.codes[row]] for one in columns) for row in first_rows]
    return Coded([id_ or str(index) for index, id_ in enumerate(ids)], codes.ravel())


def _put_in_order(
    table: Table, roles: Roles, loaded: Loaded, owners: Array, guide: Guide
) -> tuple[Array | None, Array | None]:
    """Each row's time, and the order of rows, which is None if they have it already."""
    if loaded.times is None:
        grouped = (owners[1:] >= owners[:-1]).all()
        return None, None if grouped else np.argsort(owners, kind="stable")
    readings = loaded.times
    if [roles.columns[name].kind for name in roles.time] == ["clock"]:
        clock = next(iter(readings.values()))
        if clock.max() < DAY:  # a time of day starts again at midnight
            readings = dict.fromkeys(readings, np.unwrap(clock, period=DAY))
    return time_order(readings, owners, guide.dates, f"{table.name}, column {roles.time[0]!r}")


def _time_warnings(times: Array, bounds: Array, locate: Callable[[int], str]) -> list[str]:
    moves = np.diff(times)
    moves[bounds[1:-1] - 1] = np.nan  # from one sequence to the next
    some = moves[:: max(1, len(moves) // 100_003)]
    usual = np.median(some[some > 0]) if (some > 0).any() else np.inf
    findings = [
        (moves == 0, "repeat the time before them, and keep their order in the file"),
        (moves > _HOLE * usual, f"follow a hole of over {_HOLE} usual steps, which is not filled"),
    ]
    return [
        f"{np.count_nonzero(rows):,} of {len(times):,} rows {what}; "
        f"the first is at {locate(int(rows.argmax()) + 1)}."
        for rows, what in findings
        if rows.any()
    ]


def _ends_before_padding(steps: Steps, bounds: Array) -> Array:
    ends: Array = bounds[1:].copy()
    for index in np.flatnonzero(np.isnan(steps[ends - 1]).all(axis=1)):
        real = np.flatnonzero(~np.isnan(steps[bounds[index] : ends[index]]).all(axis=1))
        if len(real):
            ends[index] = bounds[index] + real[-1] + 1
    return ends
