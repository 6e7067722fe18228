"""Finds the id and the label from a table's content, where names don't settle them."""

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.guide import Guide
from tcn_model.data.tables.columns import listed, the_only
from tcn_model.data.tables.loading import combined, load
from tcn_model.data.tables.roles import Roles
from tcn_model.errors import DataError

_MOST_UNNAMED_CLASSES = 30
_MOSTLY = 0.75


def settle_id(roles: Roles, guide: Guide) -> None:
    """For a table with a row for each step."""
    table = roles.columns.table
    if roles.id and not (guide.chosen.id or guide.known.id or roles.id_is_group):
        _question_named_id(roles)
    if not roles.id and roles.time:
        roles.id = _id_that_parts_repeated_times(roles)
    if not roles.id and (guide.known.id or guide.known.group):
        missing = listed(guide.known.id or [guide.known.group or ""])
        roles.warnings.append(f"{table.name} has no column {missing}, so it is one sequence.")


def find_label(roles: Roles) -> str | None:
    """The one column of few values that holds still while the channels move."""
    table, free = roles.columns.table, roles.free()
    few = [one for one in free if one.is_discrete and one.distinct <= _MOST_UNNAMED_CLASSES]
    text = max(
        (one for one in free if one.is_prose), key=lambda one: len(one.cells[0]), default=None
    )
    few = [one for one in few if one is not text and (text or not one.is_unique)]
    if not few or (len(free) < 2 and not roles.channels and roles.tokens is None):
        return None
    codes = _codes(roles, [*roles.id, *(column.name for column in few)])
    few = [column for column in few if codes[column.name].any()]  # it has more than one value

    if table.records is not None or (not roles.wide and roles.ids_repeat()):
        ids = table.records
        ids = combined([codes[name] for name in roles.id]) if ids is None else ids
        constant = [column for column in few if _is_fixed_by(ids, codes[column.name])]
        if constant or table.records is not None:
            return the_only([one.name for one in constant], "--label", table.name)
    rows_are_texts = not roles.time and (roles.tokens or text)
    if not (roles.wide or rows_are_texts):
        ends = {roles.columns.all()[0], free[-1]}
        few = [one for one in few if one.is_steady and (one.kind == "text" or one in ends)]
    return the_only([one.name for one in few], "--label", table.name)


def refuse_hidden_sequences(roles: Roles, guide: Guide) -> None:
    """Stop where a column with no role may divide what would be read as one sequence."""
    name = roles.columns.table.name
    if guide.chosen.shape == "continuous":
        return
    if roles.time and (parting := _columns_that_part_repeated_times(roles)):
        raise DataError(
            f"{name}: the same {listed([*roles.id, *roles.time])} comes once for each "
            f"{parting[0]}; if that tells sequences apart, say --id "
            f"{','.join([*roles.id, parting[0]])}, and if it names channels, give each a column"
        )
    is_open = guide.is_first and not (roles.id or guide.chosen.channels)
    if is_open and roles.label and (fixing := _columns_that_fix_the_label(roles, roles.label)):
        raise DataError(
            f"{name}: each {fixing[0]!r} has one label, so it may tell sequences apart; say so "
            "with --id, or leave it out with --ignore"
        )


def _question_named_id(roles: Roles) -> None:
    column = roles.columns[roles.id[0]]
    if column.is_unique and roles.columns.rows > 1:
        [codes] = _codes(roles, roles.id).values()
        has_texts = any(one.is_prose for one in roles.free())
        if codes[-1] == len(codes) - 1 and not has_texts:
            roles.set_aside[roles.id.pop()] = "row numbers"
    elif roles.time and column.kind == "number" and not column.is_steady:
        rows_a_value = roles.columns.rows / column.distinct
        times_are_unique = all(roles.columns[name].is_unique for name in roles.time)
        if times_are_unique and column.distinct > 16 and (rows_a_value < 4 or column.counts_up):
            raise DataError(
                f"{roles.columns.table.name}: {column.name!r} changes on nearly every row, so it "
                "may not be an id; give it a role with --id, --channels or --ignore"
            )


def _id_that_parts_repeated_times(roles: Roles) -> list[str]:
    """Times that come again and again mean several sequences. Which column tells them apart?"""
    times = combined(list(_codes(roles, roles.time).values()))
    if times.max() + 1 > _MOSTLY * len(times):
        return []
    codes = _codes(roles, [column.name for column in roles.free() if column.is_discrete])
    found = [name for name, column in codes.items() if _parts(times, column)]
    return found if len(found) == 1 else []


def _columns_that_part_repeated_times(roles: Roles) -> list[str]:
    keys = combined([roles.columns[name].codes for name in [*roles.id, *roles.time]])
    if keys.max() + 1 > _MOSTLY * len(keys):
        return []
    # A count of samples within a coarse clock's tick parts them too, but is no id.
    others = [one for one in roles.columns.all() if one.is_discrete and one.name != roles.tokens]
    others = [one for one in others if roles.set_aside.get(one.name) not in ("", "another time")]
    return [column.name for column in others if _parts(keys, column.codes)]


def _columns_that_fix_the_label(roles: Roles, label: str) -> list[str]:
    candidates = [
        column.name
        for column in [*roles.free(), *(roles.columns[name] for name in roles.channels)]
        if column.is_discrete
        and not column.is_varied
        and (column.kind == "text" or column.comes_in_runs)
    ]
    codes = _codes(roles, [label, *candidates]) if candidates else {}
    return [
        name
        for name in candidates
        if codes[name].max() > codes[label].max() > 0 and _is_fixed_by(codes[name], codes[label])
    ]


def _parts(keys: Array, column: Array) -> bool:
    """Whether `column` makes repeated keys unique, with few more values than that takes."""
    most_values = min(len(keys) / 2, 2 * np.bincount(keys).max())
    return bool(column.max() < most_values and combined([keys, column]).max() + 1 == len(keys))


def _is_fixed_by(keys: Array, column: Array) -> bool:
    return bool(combined([keys, column]).max() == combined([keys]).max())


def _codes(roles: Roles, columns: list[str]) -> dict[str, Array]:
    """Whole columns, since the first rows alone may mislead."""
    loaded = load(roles.columns.table, texts=columns).texts if columns else {}
    return {name: column.codes for name, column in loaded.items()}
