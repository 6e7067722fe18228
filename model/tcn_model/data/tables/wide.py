"""Recognises and reads a table with a row for each sequence, and a column for each step."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tcn_model.data import names
from tcn_model.data.dataset import Dataset
from tcn_model.data.formats.text import split_texts
from tcn_model.data.guide import Guide
from tcn_model.data.tables.loading import Loaded, load
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import Table, listed
from tcn_model.data.tables.tags import rows_as_channels
from tcn_model.data.time.parsing import CLOCK, DATE
from tcn_model.errors import DataError

Runs = dict[str, list[tuple[float, str]]]  # by stem: each column's step and name, in order

_STEP_STEMS = {"t", "time", "step", "timestep", "att", "sample", "day", "hour", "week", "lag"}
_CHANNEL_STEMS = {"ch", "chan", "channel", "sensor", "axis", "dim", "lead", "emg", "eeg"}
_FEWEST_STEPS = 2
_MANY_NUMBERED = 20  # this many numbered columns are steps, unless something says otherwise
_MANY_UNNAMED = 64  # and this many in a table with no header
_UNNAMED = names.numbered_channels(1)[0]


def find_step_columns(roles: Roles, guide: Guide) -> dict[str, list[str]]:
    """Find each channel's columns in order of time; or nothing, if each row is a step."""
    columns, shape = roles.columns, guide.chosen.shape
    if shape in ("long", "continuous") or columns.table.records is not None:
        return {}
    if not columns.table.has_header:
        steps = roles.channels or [column.name for column in roles.free()]
        return {_UNNAMED: steps} if steps and (shape or _is_headerless_wide(roles, guide)) else {}

    numbers = roles.channels or roles.free_numbers()
    runs = _numbered(numbers)
    known = guide.known.steps
    if not roles.channels and any(map(columns.find, known[:1] + known[-1:])):
        required = columns.require(known, "a step")
        return _checked(runs, roles) if _numbered(required) else {_UNNAMED: required}
    if shape == "wide":
        return _checked(runs, roles) or ({_UNNAMED: numbers} if numbers else {})
    if roles.channels and not set(map(names.key, runs)) <= _STEP_STEMS:
        return {}
    return _checked(runs, roles) if runs and _is_wide(roles, guide, runs) else {}


def are_numbered_as_steps(columns: list[str]) -> bool:
    """Whether most of these names have a number, and few stems, none of which says "channel"."""
    stems = set(map(names.key, _numbered(columns)))
    return 0 < _FEWEST_STEPS * len(stems) <= len(columns) and not stems <= _CHANNEL_STEMS


def undecided_shape(file: str) -> DataError:
    return DataError(
        f"{file}: each row could be a whole sequence, or one step; say which "
        "with --shape wide, or with --shape long or --shape continuous"
    )


def _numbered(columns: list[str]) -> Runs:
    """Find the runs of columns that share a stem, as x1 and x2 do, if they are most of them."""
    dated = [name for name in columns if DATE.fullmatch(name) or CLOCK.fullmatch(name)]
    runs: Runs = defaultdict(list)
    if len(dated) > 1:
        runs["time"] = [(float(at), name) for at, name in enumerate(dated)]
    else:
        spelling: dict[str, str] = {}
        for name in columns:
            if found := names.stem_and_number(name):
                runs[spelling.setdefault(names.key(found[0]), found[0])].append((found[1], name))
    longest = max(map(len, runs.values()), default=0)
    runs = {stem: sorted(run) for stem, run in runs.items() if len(run) > max(1, longest / 2)}
    return runs if 2 * sum(map(len, runs.values())) > len(columns) else {}


def _checked(runs: Runs, roles: Roles) -> dict[str, list[str]]:
    """Give the runs as channels, if each has every step once."""
    steps = sorted({step for run in runs.values() for step, _ in run})
    moves = [after - before for before, after in pairwise(steps)]
    if moves.count(1) > len(moves) / 2:
        steps += [before + 1 for before, move in zip(steps, moves, strict=False) if move > 1]
    for stem, run in runs.items():
        missing = set(steps).difference(step for step, _ in run)
        if missing or len(run) > len(steps):
            fault = f"step {stem}{min(missing):g} is missing" if missing else "a step comes twice"
            raise DataError(f"{roles.columns.table.name}: the column for {fault}")
    return {
        stem if len(runs) > 1 else _UNNAMED: [name for _, name in run] for stem, run in runs.items()
    }


def _is_wide(roles: Roles, guide: Guide, runs: Runs) -> bool:
    """Whether numbered columns are steps (t1, t2, ...), and not channels (ch1, ch2, ...)."""
    stems, count = set(map(names.key, runs)), max(map(len, runs.values()))
    named_as_steps = stems <= _STEP_STEMS and count > 2
    are_channels = stems <= _CHANNEL_STEMS or count * len(runs) == guide.width
    are_channels |= len(runs) > 1 and count <= 4 and not roles.id  # as in ax1, ay1, ax2, ay2
    are_channels |= guide.is_recording and not named_as_steps
    if are_channels or (roles.ids_repeat() and roles.time):
        return False
    if guide.known.shape == "wide" or (named_as_steps and not roles.time):
        return True
    if roles.time:  # rows that follow each other in time, unless the columns say the same
        is_plain, wide = not (named_as_steps or stems == {""}), False
    elif roles.ids_repeat() and not roles.tag:  # rows of one sequence, unless the id is a subject's
        is_plain, wide = count < _MANY_NUMBERED, False
    else:
        is_plain, wide = count >= _MANY_NUMBERED or bool(roles.id) or stems == {""}, True
    if not is_plain:
        raise undecided_shape(roles.columns.table.name)
    return wide


def _is_headerless_wide(roles: Roles, guide: Guide) -> bool:
    free = roles.free()
    if roles.id or roles.time or roles.channels or len(free) == 1:
        return False
    if guide.is_recording:
        return roles.columns.rows == 1
    if guide.width is not None:
        return guide.width == 1
    is_archive = roles.columns.table.label_first and roles.label == "1"
    has_a_clock = roles.columns.rows > 12 and any(column.counts_up for column in free[:2])
    if (is_archive or len(free) >= _MANY_UNNAMED) and not has_a_clock:
        return True
    raise undecided_shape(roles.columns.table.name)


def read_wide(table: Table, roles: Roles, guide: Guide) -> Dataset:
    loaded = load(table, roles.channels, roles.text_columns(guide), mark=roles.mark)
    rows = len(loaded.values)
    ids = [loaded.texts[name].merged() for name in roles.id]
    named = zip(*([column.texts[code] for code in column.codes] for column in ids), strict=True)
    dataset = Dataset(
        name=table.name,
        sequences=[],
        ids=list(map("/".join, named)) or [str(row) for row in range(rows)],
        locate=lambda sequence, _: table.locate(sequence),
        labels=roles.labels(loaded, per_step=False, guide=guide),
        why_unlabelled=roles.why_unlabelled,
        reading=roles.reading(guide),
    )
    if roles.group and not guide.has_model:
        groups = roles.groups(loaded, guide)
        dataset = replace(dataset, groups=groups.codes, group_names=tuple(groups.texts))
    if roles.tokens is None:
        dataset = _with_steps(dataset, loaded, roles, guide)
    else:
        dataset = _with_tokens(dataset, loaded, roles, guide)
    if 0 in (lengths := dataset.lengths()):
        raise DataError(f"{table.locate(lengths.index(0))}: the sequence has no values")
    if roles.tag and roles.tokens is None:
        return rows_as_channels(dataset, loaded.texts[roles.tag].merged(str.strip), roles, guide)
    return dataset


def _with_steps(dataset: Dataset, loaded: Loaded, roles: Roles, guide: Guide) -> Dataset:
    table, columns = roles.columns.table, next(iter(roles.steps.values()))
    values = loaded.values.reshape(len(loaded.values), len(roles.steps), -1).swapaxes(1, 2)
    real = np.asarray(~np.isnan(values).all(axis=2))  # [sequences, time]
    lengths = real.any(axis=1) * (len(columns) - real[:, ::-1].argmax(axis=1))
    # Only then is a missing column a mistake, and not just a file of shorter sequences.
    fixed_steps = tuple(roles.channels) if lengths.min() == len(columns) else ()
    channels = f" of {listed(roles.steps)}" * (len(roles.steps) > 1)
    return replace(
        dataset,
        sequences=[steps[:length] for steps, length in zip(values, lengths, strict=True)],
        channels=tuple(roles.steps),
        locate=lambda sequence, step: f"{table.locate(sequence)}, column {columns[step]!r}",
        reading=dataset.reading.model_copy(update={"steps": fixed_steps}),
        notes=roles.notes(
            f"a row for each sequence, steps {columns[0]} to {columns[-1]}{channels}", guide
        ),
    )


def _with_tokens(dataset: Dataset, loaded: Loaded, roles: Roles, guide: Guide) -> Dataset:
    column = loaded.texts[roles.tokens or ""]
    sequences, vocabulary, split = split_texts(column.texts, guide)
    return replace(
        dataset,
        sequences=[sequences[code] for code in column.codes],
        vocabulary=vocabulary,
        reading=dataset.reading.model_copy(update={"split": split}),
        notes=roles.notes(f"a row for each sequence, as the {split} of {roles.tokens}", guide),
    )
