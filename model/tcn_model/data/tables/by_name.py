"""Gives columns the roles that are stated for them, or that their names suggest."""

from collections import Counter
from collections.abc import Callable, Iterable

from tcn_model.data import names
from tcn_model.data.guide import Guide, split_names
from tcn_model.data.names import Fit
from tcn_model.data.tables.columns import Column, Columns, the_only
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.time_columns import take_time
from tcn_model.errors import DataError
from tcn_model.spec import Reading

ANOTHER_LABEL, ANOTHER_ID = "another label", "another id"


def take_stated(roles: Roles, guide: Guide) -> None:
    """What the user chose must be there. Of what a model knows, only its channels must be."""
    columns, chosen, known = roles.columns, guide.chosen, guide.known
    can_match = columns.table.has_header or known.shape != "wide" or _is_laid_out_as(columns, known)

    def present(remembered: Iterable[str | None]) -> list[str]:
        """All of them, or none."""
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
    required_group = None if guide.has_model else chosen.group
    roles.group = one("--group", required_group, chosen.group or known.group)

    wanted = _chosen_labels(columns, guide) or known.label_columns or [known.label or ""]
    labels = [found for name in wanted for found in present([name])]
    if guide.with_labels and (guide.chosen_labels or labels):
        labels = columns.require(wanted, "--label")
    roles.label, roles.flags = next(iter(labels), None), labels if len(wanted) > 1 else []
    if chosen.channels:
        roles.channels = columns.require(chosen.channels, "--channels")
    elif can_match and (named := _channels_by_name(columns, guide)):
        roles.channels = columns.require(named, "a channel")
    elif not columns.table.has_header:
        roles.channels = present(guide.picked)

    if guide.is_first and columns.table.has_every_column:
        columns.require(chosen.ignore, "--ignore")
    ignored = to_ignore(chosen)
    # The label and the group may be part of the id: one subject can do each activity once.
    stated = [*labels, roles.group, *roles.time, roles.tokens, *roles.channels, *ignored]
    stated += {*roles.id} - {roles.label, roles.group}
    if twice := [name for name, count in Counter(stated).items() if name and count > 1]:
        raise DataError(f"{columns.table.name}: the column {twice[0]!r} is given two roles")
    ignored += [name for name in to_ignore(known) if name not in stated]
    roles.set_aside = dict.fromkeys(ignored, "")


def take_named(roles: Roles, guide: Guide) -> None:
    for column in roles.free():
        if names.is_row_number(column.name) and _could_number_rows(column):
            roles.set_aside[column.name] = "row numbers" if any(column.cells) else ""

    labels = _fitting(roles, names.as_label)
    if roles.label is None and not guide.next_token and (guide.with_labels or not roles.channels):
        roles.label = _the_best(labels, Fit.LIKELY, "--label", roles)
    roles.set_aside |= {name: ANOTHER_LABEL for name in labels if name != roles.label}

    if not roles.id:
        ids = _fitting(roles, names.as_id)
        repeating = {name: fit for name, fit in ids.items() if not roles.columns[name].is_unique}
        best = _the_best(repeating, Fit.POSSIBLE, "--id", roles)
        roles.id = [best] if best else list(ids)[:1]
    roles.set_aside |= dict.fromkeys(_fitting(roles, names.as_id), ANOTHER_ID)
    take_group_as_id(roles, guide)
    take_time(roles)


def take_group_as_id(roles: Roles, guide: Guide) -> None:
    """Where nothing else tells sequences apart, a change of group does."""
    has_ids = roles.id or guide.in_class_folder or roles.columns.table.records is not None
    if roles.group and not has_ids:
        roles.id, roles.id_is_group = [roles.group], True


def _channels_by_name(columns: Columns, guide: Guide) -> tuple[str, ...]:
    """A record's nested lists, and a wide table's steps, may only look like numbered channels."""
    is_wide = "wide" in (guide.chosen.shape, guide.known.shape)
    if not guide.known.channels and (is_wide or columns.table.records is not None):
        return ()
    return guide.channels_named_in(columns.find)


def _chosen_labels(columns: Columns, guide: Guide) -> list[str]:
    """Commas divide an option into names, unless a column has that very name."""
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
    """`NO` may be a gas and `index` a finger; and pandas leaves a real id unnamed too."""
    if not any(column.cells) or column.kind == "text":
        return not any(column.cells) or column.is_unique
    return column.kind == "number" and column.is_discrete and (column.is_unique or column.counts_up)


def _fitting(roles: Roles, fit_of: Callable[[str], Fit]) -> dict[str, Fit]:
    """The free columns that are named for a role, and hold what it needs."""
    fits = {column: fit_of(column.name) for column in roles.free()}
    return {
        column.name: fit
        for column, fit in fits.items()
        if fit
        and not _is_the_sequence_itself(column)
        and _could_hold(column, fit, fit_of is names.as_label)
    }


def _could_hold(column: Column, fit: Fit, is_label: bool) -> bool:
    """Fractions are measurements, unless they are a target or a score, or ids such as 1.2."""
    if column.is_discrete or is_label:
        return column.is_discrete or fit != Fit.LIKELY
    return fit == Fit.CERTAIN and column.comes_in_runs and not column.is_varied


def _is_the_sequence_itself(column: Column) -> bool:
    is_named_so = names.key(column.name) in ("sequence", "seq", "series")
    return is_named_so and column.kind == "text" and column.is_varied


def _the_best(fits: dict[str, Fit], least: Fit, option: str, roles: Roles) -> str | None:
    best = [name for name, fit in fits.items() if fit == max(least, *fits.values())]
    return the_only(best, option, roles.columns.table.name)
