"""Reads a table with a row for each step: many sequences told apart by an id, or one recording."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tcn_model.arrays import Array, Steps
from tcn_model.data import names
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import UNLABELLED, Labels
from tcn_model.data.tables.clocks import clocks_of, slow_channels
from tcn_model.data.tables.detection import find_roles
from tcn_model.data.tables.leaks import without_leaks
from tcn_model.data.tables.loading import Coded, Loaded, combined, load
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import Table, listed
from tcn_model.data.tables.tags import by_time, rows_to_read, unsure_of_series
from tcn_model.data.tables.wide import read_wide
from tcn_model.data.time.ordering import are_dates_unsure, past_midnight, time_order
from tcn_model.data.time.parsing import DATE_ORDERS
from tcn_model.errors import DataError

_FEWEST_REPEATS = 3
_SHORTEST_TURN = 3  # rows on average; groups that change more often are logging at the same time


def read_table(table: Table, guide: Guide) -> Dataset:
    roles = find_roles(table, guide)
    dataset = (read_wide if roles.wide else _read_long)(table, roles, guide)
    table.release()
    return dataset


def _read_long(table: Table, roles: Roles, guide: Guide) -> Dataset:
    loaded = _load(table, roles, guide)
    labels = roles.labels(loaded, per_step=True, guide=guide)
    owners, groups = _find_owners(roles, loaded, labels, guide)
    times, order = _put_in_order(table, roles, loaded, owners.codes, guide)

    vocabulary, intervals = None, None
    steps: Steps = loaded.values
    channels, lengths = roles.channels, np.bincount(owners.codes)
    if roles.tokens is not None:
        tokens = loaded.texts[roles.tokens].merged(str if table.records is not None else str.strip)
        steps, vocabulary = tokens.codes.astype(np.int64), tuple(tokens.texts)
    if roles.tag and times is not None:
        steps, order, intervals = by_time(loaded, times, owners.codes, order, roles, guide)
        channels, lengths = (
            list(intervals),
            np.bincount(owners.codes[order], minlength=len(lengths)),
        )
        for empty in np.flatnonzero(lengths == 0)[:1]:
            raise DataError(f"{table.name}: {owners.texts[empty]!r:.60} has none of the channels")
    elif order is not None:
        del loaded
        steps = steps.take(order, axis=0)
    bounds = np.concatenate([[0], np.cumsum(lengths)])

    def locate(row: int) -> str:
        return table.locate(row if order is None else order[row])

    if order is not None:
        labels, times = labels and labels.select(order), None if times is None else times[order]
    if roles.guessed_channels:
        steps = without_leaks(steps, bounds, labels, roles)
        channels = roles.channels
    clocks = None
    if times is not None:
        moves = np.diff(times)
        moves[bounds[1:-1] - 1] = np.nan  # from one sequence to the next
        if order is not None and not roles.tag:
            _refuse_merged_sequences(moves, order, owners.codes, labels, roles, guide)
        if _times_add_up(roles):
            intervals = intervals or slow_channels(steps, times, bounds, roles, guide)
            clocks, intervals = clocks_of(times, moves, bounds, intervals, roles, guide)
    elif guide.known.time:
        roles.warnings.append(
            f"{table.name} has no column {listed(guide.known.time)}, so rows keep their order."
        )

    ends = bounds[1:]
    is_recording = len(ends) == 1 or "continuous" in (guide.chosen.shape, guide.known.shape)
    if not (vocabulary or is_recording or intervals):
        ends = _ends_before_padding(steps, bounds)
    if (padded := ends[ends != bounds[1:]]).size:
        roles.warnings.append(
            f"Empty rows at the end of a sequence are padding, as at {locate(padded[0])}."
        )
        real = np.arange(len(steps)) < np.repeat(ends, np.diff(bounds))
        labels = labels and labels.select(real)
        sizes = (ends - bounds[:-1]).tolist()
        clocks = clocks and [one.part(0, size) for one, size in zip(clocks, sizes, strict=True)]
    units = {name: unit for name in roles.channels if (unit := roles.columns[name].unit)}
    found_out = {"units": None if roles.tag else units or None, "intervals": intervals or None}
    found = f"tokens {roles.tokens}" if vocabulary else f"channels {listed(channels)}"
    return Dataset(
        name=table.name,
        sequences=[
            steps[start:end] for start, end in zip(bounds.tolist(), ends.tolist(), strict=False)
        ],
        ids=owners.texts,
        locate=lambda sequence, step: locate(bounds[sequence] + step),
        channels=tuple(channels)
        if table.has_header or roles.tag
        else names.numbered_channels(len(channels)),
        vocabulary=vocabulary,
        labels=labels,
        why_unlabelled=roles.why_unlabelled,
        groups=groups.codes if groups else None,
        group_names=tuple(groups.texts) if groups else (),
        clocks=clocks,
        reading=roles.reading(guide).model_copy(update=found_out),
        notes=roles.notes(f"a row for each {'reading' if roles.tag else 'step'}, {found}", guide),
        warnings=tuple(roles.warnings),
    )


def _load(table: Table, roles: Roles, guide: Guide) -> Loaded:
    texts = roles.text_columns(guide)
    if _times_add_up(roles):
        only = rows_to_read(roles, guide) if roles.tag else None
        return load(table, roles.channels, texts, roles.time, roles.mark, only)
    # Parts such as day and hour don't add up. They sort in turn.
    parts = [load(table, times=[name], mark=roles.mark).times or {} for name in roles.time]
    orders = [order for order in DATE_ORDERS if all(order in part for part in parts)]
    ranks = {order: combined([part[order] for part in parts]).astype(float) for order in orders}
    return replace(load(table, roles.channels, texts, mark=roles.mark), times=ranks)


def _times_add_up(roles: Roles) -> bool:
    kinds = {roles.columns[name].kind for name in roles.time}
    return len(roles.time) < 2 or kinds == {"date", "clock"}


def _put_in_order(
    table: Table, roles: Roles, loaded: Loaded, owners: Array, guide: Guide
) -> tuple[Array | None, Array | None]:
    """Give each row's time, and the order of rows, which is None if they have it already."""
    if loaded.times is None:
        grouped = (owners[1:] >= owners[:-1]).all()
        return None, None if grouped else np.argsort(owners, kind="stable")
    readings = loaded.times
    if [roles.columns[name].kind for name in roles.time] == ["clock"]:
        readings = dict.fromkeys(readings, past_midnight(next(iter(readings.values())), owners))
    roles.has_unsure_dates = are_dates_unsure(readings, guide.dates)
    return time_order(readings, owners, guide.dates, f"{table.name}, column {roles.time[0]!r}")


def _refuse_merged_sequences(
    moves: Array, order: Array, owners: Array, labels: Labels | None, roles: Roles, guide: Guide
) -> None:
    """Stop where times start again, so that sorting would shuffle two runs into one."""
    is_turning = (np.diff(order) < 0) & ~np.isnan(moves)
    is_overlap = (moves == 0) | np.append(is_turning[1:], False)
    if np.count_nonzero(is_overlap) < 2 or guide.chosen.shape == "continuous":
        return
    turn = np.argsort(np.argsort(owners, kind="stable"))[order]  # in the file, within its sequence
    restarts = np.count_nonzero(np.diff(np.argsort(turn)) < 0)
    is_far = is_overlap & (np.diff(turn) > 1)  # a coarse clock's repeats are adjacent
    repeats, overlaps = np.count_nonzero(is_far & (moves == 0)), np.count_nonzero(is_far)
    has_runs = restarts <= len(order) / 10 and overlaps > max(_FEWEST_REPEATS, len(order) / 50)
    if not has_runs and repeats <= max(1, len(order) / 4):
        return
    in_file = labels.codes[np.argsort(turn)] if labels else None
    if roles.label and in_file is not None and np.count_nonzero(np.diff(in_file)) == restarts:
        raise unsure_of_series(roles, roles.label)
    lost = [name for name in guide.known.id if name not in roles.id]
    cause = f"the id column {listed(lost)} is missing, and " if lost else ""
    raise DataError(
        f"{roles.columns.table.name}: {cause}{listed(roles.time)} starts again within what would "
        "be one sequence; name the columns that tell sequences apart with --id, or the one that "
        "names channels with --tag; or to keep the rows' order, say "
        f"--ignore {','.join(roles.time)}"
    )


def _ends_before_padding(steps: Steps, bounds: Array) -> Array:
    ends: Array = bounds[1:].copy()
    for index in np.flatnonzero(np.isnan(steps[ends - 1]).all(axis=1)):
        real = np.flatnonzero(~np.isnan(steps[bounds[index] : ends[index]]).all(axis=1))
        if len(real):
            ends[index] = bounds[index] + real[-1] + 1
    return ends


def _find_owners(
    roles: Roles, loaded: Loaded, labels: Labels | None, guide: Guide
) -> tuple[Coded, Coded | None]:
    """Find each row's sequence, with the sequences' ids; and each sequence's group."""
    owners = _by_id(roles, loaded)
    if roles.group is None:
        return owners, None
    groups = roles.groups(loaded, guide)
    if roles.id_is_group or _are_recordings(owners, groups, labels, guide):
        owners = _divided(Coded([""], 0 * owners.codes) if roles.id_is_group else owners, groups)
    if guide.has_model:
        return owners, None

    of_sequences = groups.codes[np.unique(owners.codes, return_index=True)[1]]
    for row in np.flatnonzero(of_sequences[owners.codes] != groups.codes)[:1]:
        owner = owners.codes[row]
        first, second = groups.texts[of_sequences[owner]], groups.texts[groups.codes[row]]
        raise DataError(
            f"{roles.columns.table.locate(row)}: expected one {roles.group!r} for each sequence, "
            f"and {owners.texts[owner]!r:.60} has {first!r:.40} and {second!r:.40}; correct it, or "
            f"if ids start again in each group, say --id {','.join([roles.group, *roles.id])}"
        )
    return owners, Coded(groups.texts, of_sequences)


def _by_id(roles: Roles, loaded: Loaded) -> Coded:
    table = roles.columns.table
    columns = [loaded.texts[name].merged() for name in roles.id]
    codes = table.records
    if codes is None:
        for name, column in zip(roles.id, columns, strict=True):
            column.require_filled(table, name, "group" if roles.id_is_group else "id")
        rows = len(loaded.values)
        if len(columns) < 2:
            return columns[0] if columns else Coded(["0"], np.zeros(rows, np.int32))
        codes = combined([column.codes for column in columns])
    _, first_rows = np.unique(codes, return_index=True)
    ids = ["/".join(one.texts[one.codes[row]] for one in columns) for row in first_rows]
    return Coded([id_ or str(index) for index, id_ in enumerate(ids)], codes)


def _are_recordings(owners: Coded, groups: Coded, labels: Labels | None, guide: Guide) -> bool:
    """Whether labels belong to steps: as stated, or since they change in half the sequences."""
    shape = guide.chosen.shape or guide.known.shape
    if shape or labels is None:
        return shape == "continuous"
    is_labelled = labels.codes != UNLABELLED
    if not is_labelled.any():
        return False
    keys = combined([owners.codes, groups.codes])[is_labelled]
    firsts = np.unique(combined([keys, labels.codes[is_labelled]]), return_index=True)[1]
    labels_in_each = np.bincount(keys[firsts])
    return bool(2 * np.count_nonzero(labels_in_each > 1) >= len(labels_in_each))


def _divided(owners: Coded, groups: Coded) -> Coded:
    """Start a new sequence at each change of group, with the group in its id."""
    order = np.argsort(owners.codes, kind="stable")
    starts_owner = np.diff(owners.codes[order], prepend=-1) != 0
    changes = (np.diff(groups.codes[order], prepend=-1) != 0) & ~starts_owner
    codes: Array = np.empty(len(order), np.int64)
    if _SHORTEST_TURN * changes.sum() > len(order):
        codes = combined([owners.codes, groups.codes])
    else:
        codes[order] = np.cumsum(starts_owner | changes) - 1

    first_rows = np.unique(codes, return_index=True)[1]
    parts = np.bincount(owners.codes[first_rows])
    ids, turns = [], Counter[str]()
    for owner, group in zip(owners.codes[first_rows], groups.codes[first_rows], strict=True):
        id_ = owners.texts[owner]
        if parts[owner] > 1 or not id_:
            id_ = f"{id_}/{groups.texts[group]}" if id_ else groups.texts[group]
        turns[id_] += 1
        ids.append(id_ if turns[id_] == 1 else f"{id_}/{turns[id_]}")
    return Coded(ids, codes)
