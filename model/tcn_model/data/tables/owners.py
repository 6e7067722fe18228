"""Finds which sequence each row of a long table belongs to, and each sequence's group."""

from collections import Counter

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.guide import Guide
from tcn_model.data.labels import UNLABELLED, Labels
from tcn_model.data.tables.loading import Coded, Loaded, combined
from tcn_model.data.tables.roles import Roles
from tcn_model.errors import DataError

_SHORTEST_TURN = 3  # rows on average; groups that change more often are logging at the same time


def find_owners(
    roles: Roles, loaded: Loaded, labels: Labels | None, guide: Guide
) -> tuple[Coded, Coded | None]:
    """Each row's sequence, with the sequences' ids; and each sequence's group."""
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
    """A change of group starts a new sequence, which has the group in its id."""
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
