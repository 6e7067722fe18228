"""Gives columns the roles that are stated for them, or that their names or places suggest."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from tcn_model.data import names
from tcn_model.data.guide import Guide, split_names
from tcn_model.data.labels.classes import class_name
from tcn_model.data.names import Fit
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import REPEAT, Column, Columns, the_only
from tcn_model.data.time.parsing import epoch_unit, read_times
from tcn_model.data.values import BadCell, shown_mark
from tcn_model.errors import DataError
from tcn_model.spec import Reading

ANOTHER_LABEL, ANOTHER_ID = "another label", "another id"
_OFTEN_MEASURED = {"T", "position", "Position"}
_MOST_COLUMNS_BESIDE_TEXT = 3
_MOST_CLASSES_OF_ONE = 60  # past this many rows, a column that never repeats is no label


def take_stated(roles: Roles, guide: Guide) -> None:
    """Take the stated columns. All that the user chose must be there, and a model's channels."""
    columns, chosen, known = roles.columns, guide.chosen, guide.known
    can_match = columns.table.has_header or known.shape != "wide" or _is_laid_out_as(columns, known)

    def present(remembered: Iterable[str | None]) -> list[str]:
        """Find all of these columns, or none."""
        found = [columns.find(name) for name in remembered if name and can_match]
        return [name for name in found if name] if all(found) else []

    def one(option: str, required: str | None, remembered: str | None) -> str | None:
        found = columns.require([required], option) if required else present([remembered])
        return found[0] if found else None

    def to_ignore(reading: Reading) -> list[str]:
        left = [name for name in reading.ignore if name not in columns.table.dropped]
        return [found for name in left for found in present([name])]

    roles.id = columns.require(chosen.id, "--id") or present(known.id)
    roles.time = columns.require(chosen.time, "--time") or present(known.time)
    roles.tokens = one("--tokens", chosen.tokens, known.tokens)
    roles.tag = one("--tag", chosen.tag, known.tag)
    required_group = None if guide.has_model else chosen.group
    roles.group = one("--group", required_group, chosen.group or known.group)

    wanted = _chosen_labels(columns, guide) or known.label_columns or [known.label or ""]
    labels = [found for name in wanted for found in present([name])]
    if guide.with_labels and (guide.chosen_labels or labels):
        labels = columns.require(wanted, "--label")
    roles.label, roles.flags = next(iter(labels), None), labels if len(wanted) > 1 else []
    if roles.tag:  # the channels are its values, and not columns
        pass
    elif chosen.channels:
        roles.channels = columns.require(_expanded(chosen.channels, roles), "--channels")
    elif can_match and (named := _channels_by_name(columns, guide)):
        roles.channels = columns.require(named, "a channel")
    elif not columns.table.has_header:
        roles.channels = present(guide.picked)

    if guide.is_first and columns.table.has_every_column and not (roles.tag or guide.label_files):
        columns.require(chosen.ignore, "--ignore")
    ignored = to_ignore(chosen)
    # The label and the group may be part of the id: one subject can do each activity once.
    stated = [*labels, roles.group, *roles.time, roles.tokens, roles.tag, *roles.channels, *ignored]
    stated += {*roles.id} - {roles.label, roles.group}
    if twice := [name for name, count in Counter(stated).items() if name and count > 1]:
        raise DataError(f"{columns.table.name}: the column {twice[0]!r} is given two roles")
    ignored += [name for name in to_ignore(known) if name not in stated]
    roles.set_aside = dict.fromkeys(ignored, "")
    _set_repeats_aside(roles)


def _expanded(channels: Iterable[str], roles: Roles) -> list[str]:
    """Put in place of each pattern the free columns of numbers that it fits, but no role's."""
    free = [name for name in roles.free_numbers() if names.may_be_a_channel(name)]
    found = [names.matching(free, name) if "*" in name else [] for name in channels]
    return [one for name, own in zip(channels, found, strict=True) for one in own or [name]]


def _set_repeats_aside(roles: Roles) -> None:
    """Leave out columns that share a name, and refuse them if they might be needed."""
    sharing = defaultdict(list)
    for column in roles.columns.all():
        sharing[column.name.partition(REPEAT)[0]].append(column)
    free = {column.name for column in roles.free()}
    for name, own in sharing.items():
        if len(own) == 1:
            continue
        is_idle = name in free and (roles.channels or all(one.distinct == 1 for one in own))
        if not (is_idle or name in roles.set_aside):
            raise DataError(
                f"{roles.columns.table.name}: two columns are named {name!r:.60}; rename one, or "
                f"leave them out with --ignore"
            )
        roles.set_aside |= dict.fromkeys((one.name for one in own[1:]), "")
        roles.set_aside.setdefault(name, "a name that repeats")


def take_named(roles: Roles, guide: Guide) -> None:
    """Take the columns whose names suggest a label, an id, a time or row numbers."""
    for column in roles.free():
        if names.is_row_number(column.name) and _could_number_rows(column):
            roles.set_aside[column.name] = "row numbers" if any(column.cells) else ""

    labels = _fitting(roles, names.as_label)
    if not labels:  # where each class is one recording, its column is the id too
        labels = {name: fit for name in roles.id if (fit := names.as_label(name))}
    if roles.label is None and not guide.next_token and (guide.with_labels or not roles.channels):
        roles.label = _the_best(labels, Fit.LIKELY, "--label", roles)
    roles.set_aside |= {
        name: ANOTHER_LABEL for name in labels if name not in (roles.label, *roles.id)
    }

    if not roles.id:
        ids = _fitting(roles, names.as_id)
        repeating = {name: fit for name, fit in ids.items() if not roles.columns[name].is_unique}
        best = _the_best(repeating, Fit.POSSIBLE, "--id", roles)
        roles.id = [best] if best else list(ids)[:1]
    roles.set_aside |= dict.fromkeys(_fitting(roles, names.as_id), ANOTHER_ID)
    take_group_as_id(roles, guide)
    _take_time(roles)


def take_group_as_id(roles: Roles, guide: Guide) -> None:
    """Let a change of group tell sequences apart, where nothing else does."""
    has_ids = roles.id or guide.is_recording or roles.columns.table.records is not None
    if roles.group and not has_ids:
        roles.id, roles.id_is_group = [roles.group], True


def _channels_by_name(columns: Columns, guide: Guide) -> tuple[str, ...]:
    """Give the expected channels, if the header uses their names.

    A record's nested lists, and a wide table's steps, may only look like numbered channels.
    """
    is_wide = "wide" in (guide.chosen.shape, guide.known.shape)
    if not guide.known.channels and (is_wide or columns.table.records is not None):
        return ()
    return guide.channels_named_in(columns.find)


def _chosen_labels(columns: Columns, guide: Guide) -> list[str]:
    """List the columns of --label. Commas divide it, unless a column has that very name."""
    options = guide.chosen_labels
    return [
        name for one in options for name in ([one] if columns.find(one) else split_names([one]))
    ]


def _is_laid_out_as(columns: Columns, known: Reading) -> bool:
    """Whether a wide table with no header has the flags or the group that a model's had."""
    extra = [*known.label_columns, *filter(None, [known.group])]
    every = {*extra, *known.steps, *known.id, *known.ignore, *filter(None, [known.label])}
    return bool(extra) and every == {column.name for column in columns.all()}


def _could_number_rows(column: Column) -> bool:
    """Whether a column holds row numbers, as its name suggests: `NO` may be a gas."""
    if not any(column.cells) or column.kind == "text":
        return not any(column.cells) or column.is_unique
    return column.kind == "number" and column.is_discrete and (column.is_unique or column.counts_up)


def _fitting(roles: Roles, fit_of: Callable[[str], Fit]) -> dict[str, Fit]:
    """Find the free columns that are named for a role, and hold what it needs."""
    fits = {column: fit_of(column.name) for column in roles.free()}
    return {
        column.name: fit
        for column, fit in fits.items()
        if fit
        and not _is_the_sequence_itself(column)
        and _could_hold(column, fit, fit_of is names.as_label)
    }


def _could_hold(column: Column, fit: Fit, is_label: bool) -> bool:
    """Whether a column's values suit a role. Fractions do only as a target, or as ids like 1.2."""
    if column.is_discrete or is_label:
        return column.is_discrete or fit != Fit.LIKELY
    return fit == Fit.CERTAIN and column.comes_in_runs and not column.is_varied


def _is_the_sequence_itself(column: Column) -> bool:
    is_named_so = names.key(column.name) in ("sequence", "seq", "series")
    return is_named_so and column.kind == "text" and column.is_varied


def _the_best(fits: dict[str, Fit], least: Fit, option: str, roles: Roles) -> str | None:
    best = [name for name, fit in fits.items() if fit == max(least, *fits.values())]
    return the_only(best, option, roles.columns.table.name)


def _take_time(roles: Roles) -> None:
    """Take the finest time to order rows by, and keep the others from becoming channels."""
    free = [column for column in roles.free() if column.name not in roles.columns.table.constants]
    dates, clocks = ([one for one in free if one.kind == kind] for kind in ("date", "clock"))
    certain = [*dates, *clocks, *(one for one in free if names.as_time(one.name) == Fit.CERTAIN)]
    certain += [one for one in free if one not in certain and _is_unix_time(one, roles)]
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


def _is_unix_time(column: Column, roles: Roles) -> bool:
    """Whether every value could be a moment of this century, and each sequence's only move on."""
    first = column.sample[0].as_py() if column.kind == "number" else None
    if not (isinstance(first, int | float) or (first and ("e" in first.lower() or len(first) > 9))):
        return False
    values = column.numbers
    if (
        len(values) < 3
        or not epoch_unit(values[0])
        or epoch_unit(values[0]) != epoch_unit(values[-1])
    ):
        return False
    moves = np.concatenate([np.diff(values[rows]) for rows in roles.sample_sequences()])
    is_named_so = bool(names.as_time(column.name))
    return bool(len(moves) and (moves >= 0).mean() > 0.9 and (moves.any() or is_named_so))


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


def take_ends(roles: Roles, guide: Guide) -> None:
    """Find the label of a table with no header: first, as in the UCR archive, or last."""
    free = roles.free()
    texts = [column for column in free if column.kind == "text" and column.is_varied]
    is_text = 0 < len(texts) <= len(free) <= _MOST_COLUMNS_BESIDE_TEXT
    if is_text and roles.tokens is None and all(column.is_discrete for column in free):
        roles.tokens = max(texts, key=lambda column: sum(map(len, column.cells))).name
    if roles.label is not None or guide.is_recording or guide.chosen.channels or guide.label_files:
        return
    if roles.tokens is None:
        roles.label = _find_label_end(roles, guide)
    elif others := roles.free():
        roles.label = min(others, key=lambda column: column.distinct).name


def _find_label_end(roles: Roles, guide: Guide) -> str | None:
    free, rows = roles.free(), roles.columns.rows
    if len(free) <= 1 or len(free) == guide.width:
        return None
    first, last = free[0], free[-1]
    ends = [column for column in (first, last) if column.is_discrete]
    ends = [one for one in ends if not (one.is_unique and rows > _MOST_CLASSES_OF_ONE)]
    if guide.classes:
        known = [one for one in ends if one.kind == "text" or _holds_only(one, guide.classes)]
        has_one_more = len(free) == (len(guide.known.steps) or guide.width or 0) + 1
        is_needed = guide.with_labels and len(free) != len(guide.known.steps)
        ends = known or (ends if has_one_more or is_needed else [])
    if (
        first in ends
        and first.name == "1"
        and (roles.columns.table.label_first or guide.known.label == "1")
    ):
        return first.name

    ends = [column for column in ends if column.kind == "text"] or ends
    ends = [column for column in ends if not column.is_varied] or ends
    if len(ends) > 1 and not guide.known.label:
        raise DataError(
            f"{roles.columns.table.name}: it has no header, and the label could be at either end; "
            f"choose with --label {first.name} or --label {last.name}, or name the --channels"
        )
    return ends[-1].name if ends else None


def _holds_only(column: Column, classes: tuple[str, ...]) -> bool:
    return {class_name(cell) for cell in column.cells} <= set(classes)
