"""Puts a long table's rows in order, and says what is odd about their times."""

from collections.abc import Callable

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.guide import Guide
from tcn_model.data.tables.columns import listed
from tcn_model.data.tables.loading import Loaded
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import Table
from tcn_model.data.tables.times import DAY, time_order
from tcn_model.errors import DataError

_HOLE = 10  # times the usual step


def put_in_order(
    table: Table, roles: Roles, loaded: Loaded, owners: Array, guide: Guide
) -> tuple[Array | None, Array | None]:
    """Each row's time, and the order of rows, which is None if they have it already."""
    if loaded.times is None:
        grouped = (owners[1:] >= owners[:-1]).all()
        return None, None if grouped else np.argsort(owners, kind="stable")
    readings = loaded.times
    if [roles.columns[name].kind for name in roles.time] == ["clock"]:
        readings = dict.fromkeys(readings, _past_midnight(next(iter(readings.values())), owners))
    return time_order(readings, owners, guide.dates, f"{table.name}, column {roles.time[0]!r}")


def _past_midnight(clock: Array, owners: Array) -> Array:
    """Add a day wherever a time of day that otherwise runs one way starts again."""
    order = np.argsort(owners, kind="stable")
    moves = np.diff(clock[order]) * (np.diff(owners[order]) == 0)
    for direction in (1, -1):
        against = direction * moves < 0
        if (np.abs(moves[against]) > DAY / 2).all():
            days = np.empty_like(clock)
            days[order] = direction * np.cumsum([0, *against])
            return np.asarray(clock + DAY * days)
    return clock


def refuse_merged_sequences(
    moves: Array, order: Array, owners: Array, roles: Roles, guide: Guide
) -> None:
    """A coarse clock repeats a time on neighbouring rows. Repeats far apart are other sequences."""
    repeats = np.flatnonzero(moves == 0)
    if len(repeats) <= len(order) / 4:
        return
    turn = np.argsort(np.argsort(owners, kind="stable"))[order]  # in the file, within its sequence
    far_apart = np.count_nonzero(turn[repeats + 1] - turn[repeats] > 1)
    if far_apart > len(order) / 4 and guide.chosen.shape != "continuous":
        lost = [name for name in guide.known.id if name not in roles.id]
        cause = f"the id column {listed(lost)} is missing, and " if lost else ""
        raise DataError(
            f"{roles.columns.table.name}: {cause}{listed(roles.time)} starts again within what "
            "would be one sequence; name the columns that tell sequences apart with --id, or say "
            "--shape continuous"
        )


def time_warnings(moves: Array, locate: Callable[[int], str]) -> list[str]:
    some = moves[:: max(1, len(moves) // 100_003)]
    usual = np.median(some[some > 0]) if (some > 0).any() else np.inf
    findings = [
        (moves == 0, "repeat the time before them, and keep their order in the file"),
        (moves > _HOLE * usual, f"follow a hole of over {_HOLE} usual steps, which is not filled"),
    ]
    return [
        f"{np.count_nonzero(rows):,} of {len(moves) + 1:,} rows {what}; "
        f"the first is at {locate(int(rows.argmax()) + 1)}."
        for rows, what in findings
        if rows.any()
    ]
