"""Decides whether a table is wide, with a column for each step, and finds those columns."""

from collections import defaultdict
from itertools import pairwise

from tcn_model.data import names
from tcn_model.data.guide import Guide
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.structure import ids_repeat
from tcn_model.errors import DataError

_STEP_STEMS = {"", "t", "time", "step", "timestep", "att", "sample", "day", "hour", "week"}
_CHANNEL_STEMS = {"ch", "chan", "channel", "sensor", "s", "axis", "dim", "lead", "emg", "eeg"}
_SURELY_STEPS = 20  # this many numbered columns are steps, unless something says otherwise
_UNNAMED = names.numbered_channels(1)[0]


def find_step_columns(roles: Roles, guide: Guide) -> dict[str, list[str]]:
    """Each channel's columns in order of time; or nothing, if each row is a step."""
    columns, shape = roles.columns, guide.chosen.shape
    if shape in ("long", "continuous") or columns.table.records is not None:
        return {}
    if roles.channels and shape is None:
        return {}
    if columns.table.has_header and any(
        map(columns.find, guide.known.steps[:1] + guide.known.steps[-1:])
    ):
        required = columns.require(guide.known.steps, "a step")
        return _by_stem(required, columns.table.name) or {_UNNAMED: required}

    numbers = roles.channels or [one.name for one in roles.free() if one.kind == "number"]
    if not columns.table.has_header:
        everything = roles.channels or [column.name for column in roles.free()]
        return (
            {_UNNAMED: everything} if shape or _rows_are_sequences(roles, guide, everything) else {}
        )
    if shape is None and not _is_wide(roles, guide, numbers):
        return {}
    if not numbers:
        return {}
    return _by_stem(numbers, columns.table.name) or {_UNNAMED: numbers}


def _numbered(columns: list[str]) -> dict[str, list[tuple[float, str]]]:
    """The longest runs of columns that share a stem, such as x1, x2, ... and y1, y2, ..."""
    runs = defaultdict(list)
    spelling: dict[str, str] = {}
    for name in columns:
        if found := names.stem_and_number(name):
            runs[spelling.setdefault(names.key(found[0]), found[0])].append((found[1], name))
    longest = max(map(len, runs.values()), default=0)
    return {stem: sorted(run) for stem, run in runs.items() if len(run) > max(1, longest / 2)}


def _by_stem(columns: list[str], place: str) -> dict[str, list[str]]:
    runs = _numbered(columns)
    if 2 * sum(map(len, runs.values())) <= len(columns):
        return {}
    every = sorted({number for run in runs.values() for number, _ in run})
    moves = [after - before for before, after in pairwise(every)]
    if moves.count(1) > len(moves) / 2:
        every += [before + 1 for before, move in zip(every, moves, strict=False) if move > 1]
    for stem, run in runs.items():
        for number in sorted(set(every).difference(number for number, _ in run))[:1]:
            raise DataError(f"{place}: the column for step {stem}{number:g} is missing")
    steps = {stem: [name for _, name in run] for stem, run in runs.items()}
    return steps if len(steps) > 1 else {_UNNAMED: next(iter(steps.values()))}


def _is_wide(roles: Roles, guide: Guide, numbers: list[str]) -> bool:
    runs = _numbered(numbers)
    stems = set(map(names.key, runs))
    count = max(map(len, runs.values()), default=0)
    if guide.one_sequence or 2 * sum(map(len, runs.values())) <= len(numbers):
        return False
    repeats = ids_repeat(roles)
    if (repeats and roles.time) or len(numbers) == guide.width or stems <= _CHANNEL_STEMS:
        return False
    if guide.known.shape == "wide" or (
        stems <= _STEP_STEMS - {""} and count > 2 and not roles.time
    ):
        return True
    if roles.time and not (stems <= _STEP_STEMS and count > 2):
        return False
    if not repeats and not roles.time and (count >= _SURELY_STEPS or roles.id or stems == {""}):
        return True
    if repeats and count < _SURELY_STEPS:
        return False
    raise _undecided(roles)


def _rows_are_sequences(roles: Roles, guide: Guide, columns: list[str]) -> bool:
    if guide.one_sequence or roles.id or roles.time or len(columns) == 1:
        return False
    if guide.width is not None:
        return guide.width == 1
    if len(columns) >= _SURELY_STEPS or (roles.columns.table.label_first and roles.label == "1"):
        return True
    raise _undecided(roles)


def _undecided(roles: Roles) -> DataError:
    return DataError(
        f"{roles.columns.table.name}: each row could be a whole sequence, or one step; say which "
        "with --shape wide, or with --shape long or --shape continuous"
    )
