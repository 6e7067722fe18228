"""Decides what each column of a table is for, or stops and names the option that decides."""

from collections.abc import Callable

from tcn_model.data import names
from tcn_model.data.guide import Guide
from tcn_model.data.tables import structure
from tcn_model.data.tables.columns import Column, Columns, listed
from tcn_model.data.tables.headerless import find_label_end
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.step_columns import find_step_columns
from tcn_model.data.tables.table import Table
from tcn_model.errors import DataError


def find_roles(table: Table, guide: Guide) -> Roles:
    roles = Roles(Columns(table))
    _take_stated(roles, guide)
    if table.has_header:
        _take_named(roles, guide)
    elif roles.label is None and not (guide.one_sequence or guide.chosen.channels):
        roles.label = find_label_end(roles.columns, guide)

    numbers = [column.name for column in roles.free() if column.kind == "number"]
    roles.mark = roles.columns.decimal_mark([*roles.channels, *numbers]) or guide.decimal
    if roles.tokens is None:
        roles.steps = find_step_columns(roles, guide)
        roles.wide = bool(roles.steps)
    if roles.wide:
        roles.time, roles.channels = [], [name for one in roles.steps.values() for name in one]
    elif not roles.id and table.records is None:
        roles.id = structure.find_id(roles, guide)
    if roles.label is None and table.has_header and _may_have_an_unnamed_label(roles, guide):
        roles.label = structure.find_label(roles)
    if not roles.channels and roles.tokens is None:
        _take_the_rest(roles, guide)
    if roles.tokens is not None:
        roles.wide = _has_a_text_for_each_row(roles, guide)
    if not (roles.wide or guide.chosen.id or guide.known.id) and structure.id_numbers_rows(roles):
        roles.set_aside[roles.id.pop()] = "row numbers"
        roles.id = structure.find_id(roles, guide)
    if guide.width is None and not guide.chosen.channels:
        for column in roles.free():
            roles.set_aside[column.name] = "not a step" if column.kind == "number" else column.kind
    return roles


def _take_stated(roles: Roles, guide: Guide) -> None:
    """What the user chose must be there. Of what a model knows, only its channels must be."""
    columns, chosen, known = roles.columns, guide.chosen, guide.known
    named = columns.table.has_header or all(name.isdigit() for name in known.channels)

    def present(remembered: tuple[str | None, ...]) -> list[str]:
        found = [columns.find(name) for name in remembered if name and named]
        return [name for name in found if name] if all(found) else []

    wanted = {*chosen.id, *chosen.time, *chosen.channels, chosen.label, chosen.tokens}
    remembered = [name for name in known.ignore if name not in wanted]
    ignored = chosen.ignore if guide.width is None else ()
    roles.set_aside = dict.fromkeys(columns.require(ignored, "--ignore"), "")
    roles.set_aside |= {
        name: "" for one in (*chosen.ignore, *remembered) for name in present((one,))
    }
    roles.id = columns.require(chosen.id, "--id") or present(known.id)
    roles.time = columns.require(chosen.time, "--time") or present(known.time)
    if chosen.label and guide.with_labels:
        [roles.label] = columns.require([chosen.label], "--label")
    elif columns.table.has_header or known.shape != "wide":
        roles.label = next(iter(present((chosen.label or known.label,))), None)
    if chosen.tokens:
        [roles.tokens] = columns.require([chosen.tokens], "--tokens")
    else:
        roles.tokens = next(iter(present((known.tokens,))), None)

    if chosen.channels:
        roles.channels = columns.require(chosen.channels, "--channels")
    elif any(present((name,)) for name in known.channels):
        roles.channels = columns.require(known.channels, "a channel")
    stated = [*roles.id, *roles.time, roles.label, roles.tokens, *roles.channels, *roles.set_aside]
    for name in filter(None, stated[:100]):
        if stated.count(name) > 1:
            raise DataError(f"{columns.table.name}: the column {name!r} is given two roles")


def _take_named(roles: Roles, guide: Guide) -> None:
    table = roles.columns.table
    for column in roles.free():
        if names.is_row_number(column.name) and column.kind not in ("date", "clock"):
            roles.set_aside[column.name] = "row numbers" if any(column.cells) else ""

    labels = _ranked(roles, names.label_rank)
    if (
        roles.label is None
        and not guide.one_sequence
        and not (guide.known.label and roles.channels)
    ):
        roles.label = next(iter(_the_best(labels, 2, "--label", table)), None)
    roles.set_aside |= {name: "another label" for name in labels if name != roles.label}

    if not roles.id and not guide.one_sequence:
        ids = _ranked(roles, names.id_rank)
        rows = roles.columns.rows
        repeating = {
            name: rank for name, rank in ids.items() if roles.columns[name].distinct < rows
        }
        roles.id = _the_best(repeating, 1, "--id", table) or list(ids)[:1]
    if not roles.time:
        roles.time = structure.find_time(roles)
    for column in roles.free():
        if names.time_rank(column.name) == 2:
            roles.set_aside[column.name] = "another time"
    roles.set_aside |= dict.fromkeys(_ranked(roles, names.id_rank), "another id")


def _ranked(roles: Roles, rank_of: Callable[[str], int]) -> dict[str, int]:
    """The free columns that are named for a role, and hold what it needs."""
    ranks = {column: rank_of(column.name) for column in roles.free()}
    return {
        column.name: rank
        for column, rank in ranks.items()
        if rank and (column.is_discrete or rank == 3) and not _is_prose(column)
    }


def _is_prose(column: Column) -> bool:
    """A column named `sequence` may hold the sequence itself."""
    is_named_so = names.key(column.name) in ("sequence", "seq", "series")
    return is_named_so and column.kind == "text" and column.distinct > len(column.cells) / 2


def _the_best(ranks: dict[str, int], least: int, option: str, table: Table) -> list[str]:
    best = [name for name, rank in ranks.items() if rank == max(least, *ranks.values())]
    if len(best) > 1:
        raise DataError(
            f"{table.name}: {option} could be any of {listed(best)}; choose with {option}"
        )
    return best


def _may_have_an_unnamed_label(roles: Roles, guide: Guide) -> bool:
    if guide.one_sequence or guide.known.channels or guide.known.tokens or guide.known.label:
        return False
    numbers = sum(column.kind == "number" for column in roles.free())
    return guide.with_labels or (guide.width is not None and numbers > guide.width)


def _take_the_rest(roles: Roles, guide: Guide) -> None:
    table = roles.columns.table
    rest = [column for column in roles.free() if column.name not in table.constants]
    numbers = [column.name for column in rest if column.kind == "number"]
    texts = [column.name for column in rest if column.kind == "text"]
    if guide.width == 0 or guide.chosen.split or not numbers:
        if len(texts) != 1:
            raise DataError(
                f"{table.name}: expected columns of numbers, or one of tokens, which --tokens "
                f"names; it has {listed(column.name for column in roles.columns.all())}"
            )
        [roles.tokens] = texts
    elif guide.known.channels and table.has_header and not names.are_unnamed(tuple(numbers)):
        roles.columns.require(guide.known.channels, "a channel")
    else:
        roles.channels = numbers
        roles.guessed_channels = len(numbers) != guide.width


def _has_a_text_for_each_row(roles: Roles, guide: Guide) -> bool:
    """Whether each row's text is a whole sequence, and not one token."""
    if shape := guide.chosen.shape:
        return shape == "wide"
    if roles.columns.table.records is not None or guide.one_sequence:
        return False
    if guide.chosen.split or guide.known.tokens:
        return bool(guide.chosen.split or guide.known.split)
    if roles.id:
        return not structure.ids_repeat(roles)
    assert roles.tokens is not None
    return not roles.time and roles.columns[roles.tokens].distinct > roles.columns.rows / 2
