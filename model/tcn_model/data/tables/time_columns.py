"""Finds the columns that hold time."""

import numpy as np

from tcn_model.data import names
from tcn_model.data.names import Fit
from tcn_model.data.tables.cells import BadCell, shown_mark
from tcn_model.data.tables.columns import Column
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.times import read_times

_OFTEN_MEASURED = {"T", "position", "Position"}


def take_time(roles: Roles) -> None:
    """Order rows by the finest one, and keep the others from becoming channels."""
    free = [column for column in roles.free() if column.name not in roles.columns.table.constants]
    dates, clocks = ([one for one in free if one.kind == kind] for kind in ("date", "clock"))
    certain = [*dates, *clocks, *(one for one in free if names.as_time(one.name) == Fit.CERTAIN)]
    counters = [one for one in free if names.as_time(one.name) and _counts_time(one, roles)]
    by_key = {names.key(one.name): one for one in free if one.is_discrete and one.kind == "number"}
    calendar = [by_key[part] for part in names.CALENDAR if part in by_key]

    if roles.time:
        chosen = []
    elif len(dates) == len(clocks) == 1 and ":" not in dates[0].cells[0]:
        chosen = dates + clocks
    elif certain:
        chosen = [max(certain, key=lambda column: column.distinct)]
    else:
        chosen = calendar if len(calendar) > 1 else counters[:1]
    roles.time += [column.name for column in chosen]
    others = certain + counters + (calendar if len(calendar) > 1 else [])
    roles.set_aside |= {one.name: "another time" for one in others if one not in chosen}


def _counts_time(column: Column, roles: Roles) -> bool:
    """Whether every sequence has evenly spaced values, or all of them move the same way."""
    try:
        values = next(iter(read_times(column.sample, shown_mark(column.sample)).values()))
    except BadCell:
        return False
    if column.counts_up:  # though it may start again, where an id is still to be found
        return True
    sequences = [values[rows] for rows in roles.sample_sequences() if len(rows) > 1]
    if not sequences:
        return False
    spacing = np.concatenate([np.diff(np.sort(times)) for times in sequences])
    if len(spacing) > 1 and spacing[0] > 0 and np.allclose(spacing, spacing[0]):
        return True
    moves = np.concatenate([np.diff(times) for times in sequences])
    one_way = (moves >= 0).all() or (moves <= 0).all()
    return bool(one_way and moves.astype(bool).mean() > 0.5) and column.name not in _OFTEN_MEASURED
