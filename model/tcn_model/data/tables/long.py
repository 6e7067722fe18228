"""Tables with a row for each step: many sequences told apart by an id, or one recording."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Array, Steps
from tcn_model.data import names
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.rates import steady_rate
from tcn_model.data.tables.columns import listed
from tcn_model.data.tables.leaks import without_leaks
from tcn_model.data.tables.loading import Loaded, combined, load
from tcn_model.data.tables.ordering import put_in_order, refuse_merged_sequences, time_warnings
from tcn_model.data.tables.owners import find_owners
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import Table
from tcn_model.data.tables.times import DATE_ORDERS


def read_long(table: Table, roles: Roles, guide: Guide) -> Dataset:
    loaded = _load(table, roles, guide)
    labels = roles.labels(loaded, per_step=True, guide=guide)
    owners, groups = find_owners(roles, loaded, labels, guide)
    times, order = put_in_order(table, roles, loaded, owners.codes, guide)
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
        labels = labels and labels.select(order)
    if roles.guessed_channels:
        steps = without_leaks(steps, bounds, labels, roles)
    rate = None
    if times is not None:
        moves = np.diff(times if order is None else times[order])
        moves[bounds[1:-1] - 1] = np.nan  # from one sequence to the next
        if order is not None:
            refuse_merged_sequences(moves, order, owners.codes, roles, guide)
        roles.warnings += time_warnings(moves, locate)
        if unit := _seconds_in_unit(roles):
            rate = steady_rate(moves * unit)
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
        labels = labels and labels.select(real)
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
        groups=groups.codes if groups else None,
        group_names=tuple(groups.texts) if groups else (),
        sample_rate=rate,
        reading=roles.reading(guide),
        notes=roles.notes(f"a row for each step, {found}", guide),
        warnings=tuple(roles.warnings),
    )


def _load(table: Table, roles: Roles, guide: Guide) -> Loaded:
    texts = roles.text_columns(guide)
    if _times_add_up(roles):
        return load(table, roles.channels, texts, roles.time, roles.mark)
    # Parts such as day and hour don't add up. They sort in turn.
    parts = [load(table, times=[name], mark=roles.mark).times or {} for name in roles.time]
    orders = [order for order in DATE_ORDERS if all(order in part for part in parts)]
    ranks = {order: combined([part[order] for part in parts]).astype(float) for order in orders}
    return replace(load(table, roles.channels, texts, mark=roles.mark), times=ranks)


def _times_add_up(roles: Roles) -> bool:
    kinds = {roles.columns[name].kind for name in roles.time}
    return len(roles.time) < 2 or kinds == {"date", "clock"}


def _seconds_in_unit(roles: Roles) -> float | None:
    """Dates, clocks and durations are read as seconds. A number needs a name that tells."""
    if not _times_add_up(roles):
        return None
    column = roles.columns[roles.time[0]]
    if column.kind == "clock" and len(roles.time) == 1 and column.cells[0].count(":") == 1:
        return None  # 12:30 may be hours and minutes, or minutes and seconds
    if column.kind in ("date", "clock") or pa.types.is_duration(column.sample.type):
        return 1
    return names.seconds_in_unit(column.name)


def _ends_before_padding(steps: Steps, bounds: Array) -> Array:
    ends: Array = bounds[1:].copy()
    for index in np.flatnonzero(np.isnan(steps[ends - 1]).all(axis=1)):
        real = np.flatnonzero(~np.isnan(steps[bounds[index] : ends[index]]).all(axis=1))
        if len(real):
            ends[index] = bounds[index] + real[-1] + 1
    return ends
