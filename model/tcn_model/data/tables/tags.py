"""Reads tables with a row for each tag and reading, as plant historians and InfluxDB write them."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from tcn_model.arrays import Array, Floats
from tcn_model.data import names
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import Labels
from tcn_model.data.tables.loading import Coded, Loaded, combined, is_fixed_by, load
from tcn_model.data.tables.roles import Roles
from tcn_model.data.tables.table import listed, the_only
from tcn_model.data.time.ordering import steady_interval, usual_interval
from tcn_model.data.values import require_dense, stacked
from tcn_model.errors import DataError

_FEWEST_READINGS, _MOST_JUDGED = 4, 8  # of a tag, and of the tags
_APART = 10  # the ratio of sizes that no two devices of one kind have
_MOSTLY = 0.75


def take_tag(roles: Roles, guide: Guide) -> None:
    """Find the column that names each row's channel, and the one that holds its value."""
    if roles.tag is None and guide.is_first and roles.time and not roles.channels:
        roles.tag = _find_tag(roles, guide)
    if roles.tag is None:
        return
    if not roles.time:
        raise DataError(f"{roles.columns.table.name}: --tag needs a time column; see --time")
    stated = guide.chosen.value or (
        roles.columns.find(guide.known.value or "") and guide.known.value
    )
    found = roles.columns.require([stated], "--value") if stated else _values(roles)
    value = the_only(found, "--value", roles.columns.table.name)
    if value is None:
        raise DataError(f"{roles.columns.table.name}: no column holds the values; see --value")
    roles.channels = [value]
    if roles.id and not (guide.chosen.id or guide.known.id or roles.id_is_group):
        codes = load(roles.columns.table, texts=[roles.tag, *roles.id]).texts
        ids = combined([codes[name].codes for name in roles.id])
        if ids.any() and is_fixed_by(codes[roles.tag].codes, ids):  # as a unit is
            roles.set_aside[roles.id.pop()] = "one value for each tag"


def _values(roles: Roles) -> list[str]:
    """List the numbers that could be the readings, and not their quality or their series."""
    numbers = [one for one in roles.free() if one.kind == "number" and one.distinct > 1]
    return [one.name for one in [one for one in numbers if not one.is_discrete] or numbers]


def _find_tag(roles: Roles, guide: Guide) -> str | None:
    """Find the column of tags. Only values on scales of their own are surely not devices."""
    texts = _free_texts(roles, guide)
    if not texts or len(values := _values(roles)) != 1:
        return None
    table, others = roles.columns.table, filter(None, [roles.label])
    try:
        loaded = load(table, values, [*texts, *others], roles.time, roles.mark)
    except DataError:  # some tags may hold text, which the user can leave out
        loaded = Loaded(np.zeros((0, 1), np.float32), {}, None)
    if loaded.times:
        in_time = np.argsort(next(iter(loaded.times.values())), kind="stable")
        for name in texts:
            tags = loaded.texts[name].codes
            turns = np.count_nonzero(np.diff(tags[in_time]))
            is_mixed = turns > max(_FEWEST_READINGS * tags.max(), len(tags) / 10)
            if is_mixed and _have_own_scales(loaded.values[:, 0], tags):
                return name
    if not (found := find_parallel_series(roles, guide)):
        return None
    if loaded.texts and _have_own_scales(loaded.values[:, 0], loaded.texts[found].codes):
        return found
    if loaded.texts and roles.label and not roles.id:
        tags, labels = loaded.texts[found].codes, loaded.texts[roles.label].codes
        if labels.any() and is_fixed_by(tags, labels):
            return None  # each has a label of its own, so they are sequences
    raise unsure_of_series(roles, found)


def _free_texts(roles: Roles, guide: Guide) -> list[str]:
    if len(roles.time) > 1 or guide.chosen.shape == "continuous":
        return []
    return [one.name for one in roles.free() if one.kind == "text" and not one.is_varied]


def _have_own_scales(values: Floats, tags: Array) -> bool:
    by_tag = np.split(values[np.argsort(tags)], np.cumsum(np.bincount(tags))[:-1])
    each = [own[~np.isnan(own)] for own in by_tag if not np.isnan(own).all()] or [values[:1]]
    sizes, spreads = [np.median(np.abs(own)) for own in each], [own.std() for own in each]
    return bool(max(sizes) > _APART * max(min(sizes), *spreads) > 0)


def find_parallel_series(roles: Roles, guide: Guide) -> str | None:
    """Find a column of text whose values each have a steady clock, and run at the same time."""
    if not (texts := _free_texts(roles, guide)):
        return None
    loaded = load(roles.columns.table, (), [*texts, *roles.id], roles.time, roles.mark)
    if not loaded.times:
        return None
    times = next(iter(loaded.times.values()))
    ids = combined([np.zeros(len(times)), *(loaded.texts[name].codes for name in roles.id)])
    rows = np.flatnonzero(ids == np.bincount(ids).argmax())
    for name in texts:
        codes = loaded.texts[name].codes[rows]
        commonest = np.argsort(-np.bincount(codes))[:_MOST_JUDGED]
        each = [np.sort(times[rows[codes == code]]) for code in commonest]
        if _run_side_by_side([own for own in each if len(own) >= _FEWEST_READINGS]):
            return name
    return None


def _run_side_by_side(each: list[Array]) -> bool:
    """Whether two or more are read steadily all along, as states that take turns are not."""
    steady = [
        times
        for times in each
        if len(times) * (steady_interval(np.diff(times)) or 0) > _MOSTLY * np.ptp(times)
    ]
    return any(
        min(one[-1], other[-1]) - max(one[0], other[0]) > min(np.ptp(one), np.ptp(other)) / 2
        for one, other in combinations(steady, 2)
    )


def unsure_of_series(roles: Roles, name: str) -> DataError:
    could_be_tags = len(roles.channels or _values(roles)) == 1 and name != roles.label
    as_tag = f"; if it names channels, say --tag {name}" * could_be_tags
    return DataError(
        f"{roles.columns.table.name}: each {name!r} has readings of its own, over the same time; "
        f"if it tells sequences apart, say --id {','.join([*roles.id, name])}{as_tag}"
    )


def chosen_tags(tags: Coded, roles: Roles, guide: Guide) -> list[str]:
    table = roles.columns.table
    assert roles.tag is not None
    tags.require_filled(table, roles.tag, "tag")
    if guide.chosen.channels and guide.is_first:
        return list(names.choose_channels(tags.texts, guide.chosen.channels, table.name).values())
    if known := guide.known.channels:  # one that is seldom read may be missing from a day's file
        found = list(map(names.finder(tags.texts), known))
        if not any(found):
            names.choose_channels(tags.texts, known, table.name)
        return [own or name for own, name in zip(found, known, strict=True)]
    ignored = guide.ignored_among(tags.texts)
    return [name for name in tags.texts if name not in ignored]


def rows_to_read(roles: Roles, guide: Guide) -> tuple[str, list[str]]:
    """Name the column of tags, and the cells of those that are wanted. Others may hold text."""
    assert roles.tag is not None
    tags = load(roles.columns.table, texts=[roles.tag]).texts[roles.tag]
    spelling = _spellings(tags)
    wanted = set(chosen_tags(tags.merged(spelling.__getitem__), roles, guide))
    return roles.tag, [cell for cell in tags.texts if spelling[cell] in wanted]


def _spellings(tags: Coded) -> dict[str, str]:
    """Map each cell to the commonest spelling of its tag, by the rule that classes go by."""
    cells = Labels(tuple(tags.texts), tags.codes)
    return dict(zip(tags.texts, cells.spellings(), strict=True))


def by_time(
    loaded: Loaded, times: Array, owners: Array, order: Array | None, roles: Roles, guide: Guide
) -> tuple[Floats, Array, dict[str, float]]:
    """Make a row for each sequence and time, with NaN where a tag was not read.

    It also gives the table's last row in each, and the usual time between each tag's readings.
    """
    assert roles.tag is not None
    table, cells = roles.columns.table, loaded.texts[roles.tag]
    tags = cells.merged(_spellings(cells).__getitem__)
    channels = chosen_tags(tags, roles, guide)
    place_of = {name: at for at, name in enumerate(channels)}
    columns = np.array([place_of.get(name, -1) for name in tags.texts])[tags.codes]
    rows = np.arange(len(times)) if order is None else order
    rows = rows[columns[rows] >= 0]
    times, owners, columns = times[rows], owners[rows], columns[rows]
    is_last = np.append((np.diff(times) != 0) | (np.diff(owners) != 0), True)
    merged = np.cumsum(is_last) - is_last
    require_dense(int(is_last.sum()) * len(channels), len(rows), f"{table.name} (see --channels)")
    steps = np.full((is_last.sum(), len(channels)), np.nan, np.float32)
    steps[merged, columns] = values = loaded.values[rows, 0]

    is_replaced = (steps[merged, columns] != values) & ~np.isnan(values)
    if np.count_nonzero(is_replaced) > len(rows) / 20:
        raise DataError(
            f"{table.locate(rows[is_replaced.argmax()])}: this tag has another value at the same "
            "time; name the columns that tell sequences apart with --id"
        )
    if is_replaced.any():
        roles.warnings.append(
            f"{is_replaced.sum():,} readings are replaced by a later row of the same tag and time; "
            f"the first is at {table.locate(rows[is_replaced.argmax()])}."
        )
    by_tag = np.argsort(columns, kind="stable")
    moves = np.where(np.diff(owners[by_tag]), np.nan, np.diff(times[by_tag]))
    each = np.split(
        np.append(moves, np.nan), np.cumsum(np.bincount(columns, minlength=len(channels)))[:-1]
    )
    roles.period = min(filter(None, (steady_interval(own[:-1]) for own in each)), default=None)
    whole = float(np.ptp(times)) or 1
    intervals = {
        name: usual_interval(own[:-1]) or whole for name, own in zip(channels, each, strict=True)
    }
    return steps, rows[is_last], intervals


def refuse_hidden_channels(roles: Roles, guide: Guide) -> None:
    """Stop at a wide table in which each id has one label, and a row for each of a few names."""
    if (
        not (guide.is_first and roles.label and roles.ids_repeat())
        or roles.id_is_group
        or roles.tag
    ):
        return
    ids = combined([roles.columns[name].codes for name in roles.id])
    if combined([ids, roles.columns[roles.label].codes]).max() > ids.max():
        return
    for column in roles.free():
        parts_them = combined([ids, column.codes]).max() + 1 == len(ids)
        if column.kind == "text" and parts_them and column.distinct == np.bincount(ids).max():
            raise DataError(
                f"{roles.columns.table.name}: each {listed(roles.id)} has a row for each "
                f"{column.name!r}; if that names channels, say --tag {column.name}, and if each "
                f"row is a sequence, say --ignore {column.name}"
            )


def rows_as_channels(dataset: Dataset, tags: Coded, roles: Roles, guide: Guide) -> Dataset:
    """Make one sequence of a wide table's rows for each id, which are its channels."""
    if not roles.id or len(dataset.channels) > 1:
        raise DataError(f"{dataset.name}: --tag needs --id, and one run of columns for the steps")
    channels = chosen_tags(tags, roles, guide)
    rows: dict[str, dict[str, int]] = {}
    for row, (id_, code) in enumerate(zip(dataset.ids, tags.codes, strict=True)):
        if rows.setdefault(id_, {}).setdefault(tags.texts[code], row) != row:
            raise DataError(f"{dataset.locate(row, 0)}: {id_!r:.40} has this channel twice")
    sequences = []
    for id_, own in rows.items():
        if missing := [name for name in channels if name not in own]:
            raise DataError(f"{dataset.name}: {id_!r:.40} has no row for {missing[0]!r:.40}")
        found = [dataset.sequences[own[name]][:, 0] for name in channels]
        sequences.append(stacked(found, dataset.name))
    firsts = dataset.whole([min(own.values()) for own in rows.values()])
    return replace(firsts, sequences=sequences, channels=tuple(channels))
