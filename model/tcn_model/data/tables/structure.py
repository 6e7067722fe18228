"""Finds the time, id and label columns from their content, where names don't settle them."""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data import names
from tcn_model.data.guide import Guide
from tcn_model.data.tables.cells import BadCell, read_floats, shown_mark
from tcn_model.data.tables.columns import Column, listed
from tcn_model.data.tables.loading import Coded, load
from tcn_model.data.tables.roles import Roles
from tcn_model.errors import DataError

_MOST_UNNAMED_CLASSES = 30


def ids_repeat(roles: Roles) -> bool:
    return bool(roles.id) and len(set(_sample_ids(roles))) < roles.columns.rows


def id_numbers_rows(roles: Roles) -> bool:
    table = roles.columns.table
    if not roles.id or table.records is not None or roles.columns.rows == 1 or ids_repeat(roles):
        return False
    [column] = load(table, texts=roles.id).texts.values()
    return len(column.texts) == len(column.codes)


def find_time(roles: Roles) -> list[str]:
    free = [column for column in roles.free() if column.name not in roles.columns.table.constants]
    dates, clocks = ([one for one in free if one.kind == kind] for kind in ("date", "clock"))
    if len(dates) == len(clocks) == 1 and ":" not in dates[0].cells[0]:
        return [dates[0].name, clocks[0].name]
    certain = [*dates, *clocks, *(one for one in free if names.time_rank(one.name) == 2)]
    if certain:
        return [max(certain, key=lambda column: column.distinct).name]
    likely = [one for one in free if names.time_rank(one.name) and _counts_time(one, roles)]
    return [column.name for column in likely[:1]]


def find_id(roles: Roles, guide: Guide) -> list[str]:
    """Times that come again and again mean several sequences. Which column tells them apart?"""
    table = roles.columns.table
    if guide.one_sequence or guide.chosen.shape == "continuous" or not roles.time:
        return _without_id(roles, guide)
    timed = load(table, texts=roles.time).texts
    times = _pairs(*(timed[name].codes for name in roles.time))
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) > 0.75 * len(times):
        return _without_id(roles, guide)

    candidates = [column.name for column in roles.free() if column.is_discrete]
    coded = load(table, texts=candidates).texts if candidates else {}
    found = [
        name
        for name, column in coded.items()
        if len(column.texts) <= min(len(times) / 2, 2 * counts.max())
        and len(np.unique(_pairs(times, column.codes))) == len(times)
    ]
    if len(found) == 1:
        return found
    # A clock that is coarser than the sampling repeats a time only on neighbouring rows.
    if not found and np.count_nonzero(np.diff(times)) < len(distinct):
        return _without_id(roles, guide)
    missing = f"the id column {listed(guide.known.id)} is missing, and " * bool(guide.known.id)
    raise DataError(
        f"{table.name}: {missing}{listed(roles.time)} repeats, so this may be several sequences; "
        "name the column that tells them apart with --id, or say --shape continuous"
    )


def find_label(roles: Roles) -> str | None:
    """A column of few values that holds still while the channels move."""
    table = roles.columns.table
    free = roles.free()
    candidates = [column for column in free if column.is_discrete and _few(column, roles)]
    if not roles.channels and roles.tokens is None and len(free) < 2:
        return None
    if candidates and not roles.wide and (ids_repeat(roles) or table.records is not None):
        coded = load(table, texts=[*roles.id, *(one.name for one in candidates)]).texts
        ids = table.records
        if ids is None:
            ids = _pairs(*(coded[name].codes for name in roles.id))
        steady = [one for one in candidates if _is_one_for_each(coded[one.name], ids)]
        if steady or table.records is not None:
            return _only(steady, table.name)
    is_labelled_text = len(free) == 2 and any(
        one.kind == "text" and not _few(one, roles) for one in free
    )
    if not (roles.wide or is_labelled_text or (roles.tokens and not roles.time)):
        ends = {roles.columns.all()[0], free[-1]}
        candidates = [
            one for one in candidates if _is_steady(one) and (one.kind == "text" or one in ends)
        ]
    return _only(candidates, table.name)


def _only(candidates: list[Column], name: str) -> str | None:
    if len(candidates) > 1:
        choices = listed(column.name for column in candidates)
        raise DataError(f"{name}: the label could be any of {choices}; choose with --label")
    return candidates[0].name if candidates else None


def _few(column: Column, roles: Roles) -> bool:
    return column.distinct <= _MOST_UNNAMED_CLASSES and column.distinct < roles.columns.rows


def _is_steady(column: Column) -> bool:
    changes = sum(before != after for before, after in pairwise(column.cells))
    return changes <= len(column.cells) / 5


def _is_one_for_each(column: Coded, ids: Array) -> bool:
    return len(column.texts) > 1 and len(np.unique(_pairs(ids, column.codes))) == len(
        np.unique(ids)
    )


def _without_id(roles: Roles, guide: Guide) -> list[str]:
    if guide.known.id and not guide.one_sequence:
        roles.warnings.append(
            f"{roles.columns.table.name} has no column {listed(guide.known.id)}, "
            "so all of it is one sequence."
        )
    return []


def _pairs(*codes: Array) -> Array:
    """One code for each combination."""
    combined = codes[0].astype(np.int64)
    for more in codes[1:]:
        combined = np.unique(combined * (int(more.max()) + 1) + more, return_inverse=True)[1]
    return combined


def _sample_ids(roles: Roles) -> list[object]:
    if roles.columns.table.records is not None:
        return list(roles.columns.table.records[: roles.columns.rows])
    return list(zip(*(roles.columns[name].cells for name in roles.id), strict=True))


def _counts_time(column: Column, roles: Roles) -> bool:
    """Whether, in each sequence, it only ever moves one way or takes evenly spaced values."""
    try:
        values = read_floats(column.sample, shown_mark(column.sample))
    except BadCell:
        return False
    grouped = ids_repeat(roles) or roles.columns.table.records is not None
    sequences = defaultdict(list)
    for id_, value in zip(
        _sample_ids(roles) if grouped else [0] * len(values), values, strict=True
    ):
        sequences[id_].append(value)
    if not grouped and np.count_nonzero(np.diff(values) == 1) >= len(values) / 2:
        return True  # it counts up and starts again, with an id that is still to be found

    def counts(times: list[float]) -> bool:
        moves, spacing = np.diff(times), np.diff(np.sort(times))
        even = len(times) > 2 and spacing[0] > 0 and np.allclose(spacing, spacing[0])
        return bool((moves > 0).all() or (moves < 0).all() or even)

    return all(map(counts, sequences.values()))
