"""Finds numeric columns that are not signals: counters, ids and other labels.

A network would learn from any of these, score well on its own data, and fail in use.
"""

import numpy as np

from tcn_model.arrays import Array, Floats
from tcn_model.data.labels.classes import Labels
from tcn_model.data.tables.roles import Roles
from tcn_model.errors import DataError

_FEWEST_ROWS = 12  # fewer can fall into any pattern by chance
_FIRST_LOOK = 2000  # rows, which clear an ordinary signal without a pass over all of it
_EPOCH_SECONDS = 1e9


def without_leaks(steps: Floats, bounds: Array, labels: Labels | None, roles: Roles) -> Floats:
    """Drop such channels. `bounds` are the rows at which sequences start, and then the end."""
    reasons = {}
    for index, name in enumerate(roles.channels):
        if reason := _reason(steps[:, index], bounds, labels, roles):
            reasons[name] = reason
    if 0 < len(reasons) < len(roles.channels):
        steps = np.ascontiguousarray(steps[:, [name not in reasons for name in roles.channels]])
        roles.channels = [name for name in roles.channels if name not in reasons]
        roles.set_aside |= reasons
    _refuse_flags_beside_the_label(steps, roles)
    return steps


def _reason(values: Floats, bounds: Array, labels: Labels | None, roles: Roles) -> str | None:
    if np.isnan(values[0]) and np.isnan(values).all():
        return "empty"
    if len(values) < _FEWEST_ROWS:
        return None
    for rows in (_FIRST_LOOK, len(values)):
        starts = bounds[bounds < min(rows, len(values))]
        codes = labels.codes[:rows] if labels else None
        reason = _pattern(values[:rows], starts, codes, has_time=bool(roles.time))
        if reason is None:
            return None
    return reason if np.ptp(values) > 0 else None


def _pattern(values: Floats, starts: Array, codes: Array | None, has_time: bool) -> str | None:
    moves = np.delete(np.diff(values), starts[1:] - 1)
    if not len(moves):
        return None
    whole = (values == np.round(values)).all()
    if values.min() >= _EPOCH_SECONDS and (moves >= 0).all():
        return "a timestamp"
    if whole and (moves > 0).all() and np.ptp(values) == len(values) - 1:
        return "row numbers"
    even = moves[0] != 0 and np.allclose(moves, moves[0], rtol=0.01)
    numbers_steps = whole and abs(moves[0]) == 1 and np.ptp(values[starts]) == 0
    if even and (numbers_steps or not has_time):
        return "a counter"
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
