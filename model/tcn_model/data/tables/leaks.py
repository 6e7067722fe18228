"""Finds numeric columns that are not signals: counters, ids and other labels.

A network would learn from any of these, score well on its own data, and fail in use.
"""

import numpy as np

from tcn_model.arrays import Array, Floats
from tcn_model.data.labels.classes import Labels
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import Column
from tcn_model.data.time.ordering import steady_interval
from tcn_model.data.time.parsing import read_times
from tcn_model.errors import DataError

_FEWEST_ROWS = 12  # fewer can fall into any pattern by chance
_FIRST_LOOK = 2000  # rows, which clear an ordinary signal without a pass over all of it
_MOSTLY, _NEARLY_ALL = 0.75, 0.98


def without_leaks(steps: Floats, bounds: Array, labels: Labels | None, roles: Roles) -> Floats:
    """Drop such channels. `bounds` are the rows at which sequences start, and then the end."""
    reasons = {}
    for index, name in enumerate(roles.channels):
        column = roles.columns[name]
        if reason := _counts(column, roles) or _reason(steps[:, index], bounds, labels):
            reasons[name] = reason
    if 0 < len(reasons) < len(roles.channels):
        steps = np.ascontiguousarray(steps[:, [name not in reasons for name in roles.channels]])
        roles.channels = [name for name in roles.channels if name not in reasons]
        roles.set_aside |= reasons
    _refuse_flags_beside_the_label(steps, roles)
    return steps


def _reason(values: Floats, bounds: Array, labels: Labels | None) -> str | None:
    if np.isnan(values[0]) and np.isnan(values).all():
        return "empty"
    if len(values) < _FEWEST_ROWS:
        return None
    for rows in (_FIRST_LOOK, len(values)):
        starts = bounds[bounds < min(rows, len(values))]
        codes = labels.codes[:rows] if labels else None
        reason = _pattern(values[:rows], starts, codes)
        if reason is None:
            return None
    return reason if np.ptp(values) > 0 else None


def _counts(column: Column, roles: Roles) -> str | None:
    """Say whether a column is a clock or a counter, judged before it is rounded to float32."""
    values = column.numbers
    if len(values) < _FEWEST_ROWS or np.isnan(values).any():
        return None
    sequences = roles.sample_sequences()
    moves = np.concatenate([np.diff(values[rows]) for rows in sequences])
    if len(moves) < 3 or not moves.any():
        return None
    if (values % 1 == 0).all():
        if (moves > 0).all() and np.ptp(values) == len(values) - 1:
            return "row numbers"
        move = np.median(moves)
        wraps = (moves * move < 0).any()
        if (moves == move).mean() > _MOSTLY and (abs(move) == 1 or wraps):  # and it may skip
            return "a counter"
    interval = steady_interval(moves)
    if interval is None or (moves > 0).mean() < _NEARLY_ALL:
        return "a counter" if not roles.time and np.allclose(moves, moves[0], rtol=0.01) else None
    if not roles.time:
        return "a counter"
    # Beside a time, a steady rise may be a signal, unless it is that time in another unit.
    readings = read_times(roles.columns[roles.time[-1]].sample, roles.mark)
    times = next(iter(readings.values()))
    period = steady_interval(np.concatenate([np.diff(times[rows]) for rows in sequences]))
    powers = np.log10(interval / period) / 3 if period else np.nan
    return "another time" if abs(powers - np.rint(powers)) < 0.005 else None


def _pattern(values: Floats, starts: Array, codes: Array | None) -> str | None:
    moves = np.delete(np.diff(values), starts[1:] - 1)
    if not len(moves):
        return None
    whole = (values == np.round(values)).all()
    if whole and not moves.any():
        return "one value for each sequence"
    if codes is not None:
        value_of = np.zeros(codes.max() + 2, np.float32)  # the last is for rows with no label
        value_of[codes] = values
        if (value_of[codes] == values).all():
            return "the label again"
    return None


def _refuse_flags_beside_the_label(steps: Floats, roles: Roles) -> None:
    """Stop at a 0/1 column beside the label at the table's end, which may be another label."""
    position = {column.name: at for at, column in enumerate(roles.columns.all())}
    flags = [
        name
        for index, name in enumerate(roles.channels)
        if np.isin(steps[:_FIRST_LOOK, index], (0, 1)).all()
        and set(np.unique(steps[:, index])) == {0, 1}
    ]
    signals = [position[name] for name in roles.channels if name not in flags]
    if roles.label is None or not signals or len(steps) < _FEWEST_ROWS:
        return
    for name in flags:
        if min(position[name], position[roles.label]) > max(signals):
            raise DataError(
                f"{roles.columns.table.name}: {name!r} holds only 0 and 1 and stands by the label "
                f"{roles.label!r}, so it may be a channel or a label; say which with --channels, "
                f"--ignore or --label; for both as labels, --label "
                f"{','.join([*(roles.flags or [roles.label]), name])}"
            )
