"""Decides what each column of a table is for, or stops and names the option that decides.

What the user or a model states comes first, then what names say, and then what the content shows.
"""

from tcn_model.data import names
from tcn_model.data.guide import Guide
from tcn_model.data.tables import by_content, by_name
from tcn_model.data.tables.columns import Columns, listed
from tcn_model.data.tables.headerless import take_ends
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.step_columns import find_step_columns, undecided_shape
from tcn_model.data.tables.table import Table
from tcn_model.errors import DataError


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
    elif table.records is None:
        by_content.settle_id(roles, guide)
    if roles.label is None and table.has_header and _may_have_an_unnamed_label(roles, guide):
        roles.label = by_content.find_label(roles)
    if not roles.channels and roles.tokens is None:
        _take_the_rest(roles, guide)
    if roles.tokens is not None:
        roles.wide = _has_a_text_for_each_row(roles, guide)

    if roles.wide and roles.id_is_group:
        roles.id, roles.id_is_group = [], False
    if not roles.wide and table.records is None:
        by_content.refuse_hidden_sequences(roles, guide)
    if not guide.chosen.channels:
        for column in roles.free():
            roles.set_aside[column.name] = "not a channel" if column.kind == "number" else "text"
    return roles


def _may_have_an_unnamed_label(roles: Roles, guide: Guide) -> bool:
    known = guide.known
    if guide.in_class_folder or guide.next_token:
        return False
    if known.channels or known.tokens or known.label or known.label_columns:
        return False
    return guide.with_labels or len(roles.free_numbers()) > (guide.width or 0)


def _take_the_rest(roles: Roles, guide: Guide) -> None:
    """The columns that are left are the channels; or if none holds numbers, one is the tokens."""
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
    """A name or a text of its own on every row suggests that rows are not steps."""
    if prose := [name for name in varied_texts if roles.columns[name].is_prose]:
        raise DataError(
            f"{roles.columns.table.name}: the sequences could be the text in {prose[0]!r}, or the "
            f"numbers in {listed(roles.channels)}; say which with --tokens or --channels"
        )
    if varied_texts:
        raise undecided_shape(roles)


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
    if roles.id or roles.time or guide.in_class_folder:
        return column.is_prose and bool(roles.id) and not roles.ids_repeat()
    return column.is_varied or column.is_prose
