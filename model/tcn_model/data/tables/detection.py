"""Decides what each column of a table is for, or stops and names the option that decides.

What the user or a model states comes first, then what names say, and then what the content shows.
"""

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data import names
from tcn_model.data.guide import Guide
from tcn_model.data.tables import by_name, tags
from tcn_model.data.tables.by_name import take_ends
from tcn_model.data.tables.loading import combined, is_fixed_by, load
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import Columns, Table, listed, the_only
from tcn_model.data.tables.wide import find_step_columns, undecided_shape
from tcn_model.errors import DataError

_MOST_UNNAMED_CLASSES = 30
_MOSTLY = 0.75


def find_roles(table: Table, guide: Guide) -> Roles:
    roles = Roles(Columns(table))
    by_name.take_stated(roles, guide)
    if table.has_header:
        by_name.take_named(roles, guide)
    else:
        take_ends(roles, guide)
        by_name.take_group_as_id(roles, guide)
    roles.mark = roles.columns.decimal_mark([*roles.channels, *roles.free_numbers()])
    roles.mark = roles.mark or guide.decimal

    if roles.tokens is None and (steps := find_step_columns(roles, guide)):
        roles.take_steps(steps)
        tags.refuse_hidden_channels(roles, guide)
    elif table.records is None:
        if roles.tokens is None:
            tags.take_tag(roles, guide)
        _settle_id(roles, guide)
    if roles.label is None and table.has_header and _may_have_an_unnamed_label(roles, guide):
        roles.label = _find_label(roles)
    if not roles.channels and roles.tokens is None:
        _take_the_rest(roles, guide)
    if roles.tokens is not None:
        roles.wide = _has_a_text_for_each_row(roles, guide)

    if roles.wide and roles.id_is_group:
        roles.id, roles.id_is_group = [], False
    if not roles.wide and table.records is None:
        _refuse_hidden_sequences(roles, guide)
    if not guide.chosen.channels or roles.tag:
        for column in roles.free():
            roles.set_aside[column.name] = "not a channel" if column.kind == "number" else "text"
    return roles


def _may_have_an_unnamed_label(roles: Roles, guide: Guide) -> bool:
    known = guide.known
    if guide.is_recording or guide.next_token or guide.label_files or roles.tag:
        return False
    if known.channels or known.tokens or known.label or known.label_columns:
        return False
    return guide.with_labels or len(roles.free_numbers()) > (guide.width or 0)


def _take_the_rest(roles: Roles, guide: Guide) -> None:
    """Take the columns that are left as channels; or if none holds numbers, one as the tokens."""
    table = roles.columns.table
    rest = [column for column in roles.free() if column.name not in table.constants]
    numbers = [column.name for column in rest if column.kind == "number"]
    texts = [column for column in rest if column.kind == "text"]
    if table.tokens in [column.name for column in (rest if guide.next_token else texts)]:
        roles.tokens = table.tokens
    elif guide.expects_tokens or not numbers:
        roles.tokens = _find_tokens(roles, [column.name for column in texts])
    elif guide.known.channels and table.has_header and not names.are_unnamed(tuple(numbers)):
        roles.columns.require(guide.known.channels, "a channel")
    else:
        roles.channels = numbers
        roles.guessed_channels = len(numbers) != guide.width
        rows_are_unconnected = not (roles.ids_repeat() or roles.time or table.records is not None)
        if guide.is_first and rows_are_unconnected and not (guide.chosen.shape or guide.chosen.id):
            _refuse_rows_that_stand_alone(roles, [one.name for one in texts if one.is_varied])


def _find_tokens(roles: Roles, texts: list[str]) -> str:
    columns = roles.columns
    # In a log of events, `activity` or `event_id` is the event itself.
    others = by_name.ANOTHER_LABEL, by_name.ANOTHER_ID
    texts = texts or [name for name, why in roles.set_aside.items() if why in others]
    if len(texts) > 1:
        texts = [name for name in texts if columns[name].is_prose] or texts
    if len(texts) != 1:
        raise DataError(
            f"{columns.table.name}: expected columns of numbers, or one of tokens, which --tokens "
            f"names; it has {listed(column.name for column in columns.all())}"
        )
    if all(cell.startswith("[") and cell.endswith("]") for cell in columns[texts[0]].cells):
        raise DataError(
            f"{columns.table.name}: the cells of {texts[0]!r} are lists written as text; save the "
            "table as JSON Lines or Parquet, which keep lists"
        )
    roles.set_aside.pop(texts[0], None)
    return texts[0]


def _refuse_rows_that_stand_alone(roles: Roles, varied_texts: list[str]) -> None:
    """Stop where each row has a name or a text of its own, which suggests that it is no step."""
    if prose := [name for name in varied_texts if roles.columns[name].is_prose]:
        raise DataError(
            f"{roles.columns.table.name}: the sequences could be the text in {prose[0]!r}, or the "
            f"numbers in {listed(roles.channels)}; say which with --tokens or --channels"
        )
    if varied_texts:
        raise undecided_shape(roles.columns.table.name)


def _has_a_text_for_each_row(roles: Roles, guide: Guide) -> bool:
    """Whether each row's text is a whole sequence, and not one token."""
    if shape := guide.chosen.shape:
        return shape == "wide"
    if roles.columns.table.records is not None:
        return False
    if guide.chosen.split or guide.known.split or guide.known.tokens:
        return bool(guide.chosen.split or guide.known.split)
    assert roles.tokens is not None
    column = roles.columns[roles.tokens]
    if roles.id_is_group and column.is_prose:
        return True
    if roles.id or roles.time or guide.is_recording:
        return column.is_prose and bool(roles.id) and not roles.ids_repeat()
    return column.is_varied or column.is_prose


def _settle_id(roles: Roles, guide: Guide) -> None:
    """Confirm or find the id of a table with a row for each step."""
    table = roles.columns.table
    if roles.id and not (guide.chosen.id or guide.known.id or roles.id_is_group):
        _question_named_id(roles)
    if not roles.id and roles.time and not roles.tag:
        roles.id = _id_that_parts_repeated_times(roles)
    if not roles.id and (guide.known.id or guide.known.group):
        missing = listed(guide.known.id or [guide.known.group or ""])
        roles.warnings.append(f"{table.name} has no column {missing}, so it is one sequence.")


def _find_label(roles: Roles) -> str | None:
    """Find the one column of few values that holds still while the channels move."""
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
        constant = [column for column in few if is_fixed_by(ids, codes[column.name])]
        if constant or table.records is not None:
            return the_only([one.name for one in constant], "--label", table.name)
    rows_are_texts = not roles.time and (roles.tokens or text)
    if not (roles.wide or rows_are_texts):
        ends = {roles.columns.all()[0], free[-1]}
        few = [one for one in few if one.is_steady and (one.kind == "text" or one in ends)]
    return the_only([one.name for one in few], "--label", table.name)


def _refuse_hidden_sequences(roles: Roles, guide: Guide) -> None:
    """Stop where a column with no role may divide what would be read as one sequence."""
    name = roles.columns.table.name
    if guide.chosen.shape == "continuous":
        return
    if roles.tag:
        return
    if roles.time and (parting := _columns_that_part_repeated_times(roles)):
        raise tags.unsure_of_series(roles, parting[0])
    is_open = guide.is_first and roles.time and roles.tokens is None
    if is_open and (series := tags.find_parallel_series(roles, guide)):
        raise tags.unsure_of_series(roles, series)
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
    """Find the column that tells sequences apart, where the same times come again and again."""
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
        if codes[name].max() > codes[label].max() > 0 and is_fixed_by(codes[name], codes[label])
    ]


def _parts(keys: Array, column: Array) -> bool:
    """Whether `column` makes repeated keys unique, with few more values than that takes."""
    most_values = min(len(keys) / 2, 2 * np.bincount(keys).max())
    return bool(column.max() < most_values and combined([keys, column]).max() + 1 == len(keys))


def _codes(roles: Roles, columns: list[str]) -> dict[str, Array]:
    """Load whole columns as codes, since their first rows alone may mislead."""
    loaded = load(roles.columns.table, texts=columns).texts if columns else {}
    return {name: column.codes for name, column in loaded.items()}
