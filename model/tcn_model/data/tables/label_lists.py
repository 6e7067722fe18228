"""Tells a record's list of several labels from its list of one label for each step."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, compress, count
from typing import Any

from tcn_model.data.guide import Guide
from tcn_model.data.label_sets import spell_set
from tcn_model.data.names import as_label, key

Record = dict[str, Any]


def spell_label_lists(records: list[Record], guide: Guide) -> None:
    """Replace each list of labels that hold at once with one text."""
    holders = _holders_of_lists(records)
    labels = _label_names(holders, guide)
    lengths = {
        id(record): set(_lengths(record, labels, guide)) for record in (records if labels else ())
    }
    for name, holding in holders.items():
        lists = [record[name] for record in holding]
        if name not in labels:
            steps = (step for one in lists if one and isinstance(one[0], dict) for step in one)
            inner = _holders_of_lists(step for step in steps if isinstance(step, dict))
            for label in _label_names(inner, guide):
                _replace(inner[label], label, guide)
        elif any(lists) and all(isinstance(item, list) for one in lists for item in one):
            texts = iter(_spelled(list(chain.from_iterable(lists)), guide))
            for record in holding:
                record[name] = [next(texts) for _ in record[name]]
        elif not _are_by_step(lists, [lengths[id(record)] for record in holding], guide):
            _replace(holding, name, guide)


def _holders_of_lists(records: Iterable[Record]) -> dict[str, list[Record]]:
    holders = defaultdict(list)
    for record in records:
        for name, value in record.items():
            if isinstance(value, list):
                holders[name].append(record)
    return holders


def _label_names(fields: dict[str, list[Record]], guide: Guide) -> set[str]:
    if not fields:
        return set()
    stated = {key(one.label) for one in (guide.chosen, guide.known) if one.label}
    taken = set(map(key, guide.stated_names()))
    if len(fields) == 1:
        taken.add("target")  # GluonTS's name for the series itself
    return {
        one for one in fields if key(one) in stated or (as_label(one) and key(one) not in taken)
    }


def _lengths(record: Record, labels: set[str], guide: Guide) -> Iterator[int]:
    """What the number of steps could be, by the record's other lists."""
    is_turned = "channels-time" in (guide.chosen.axes, guide.known.axes)
    for name, value in record.items():
        if name not in labels and isinstance(value, list | dict):
            inner = value.values() if isinstance(value, dict) else [value, *value[:is_turned]]
            yield from (len(one) for one in inner if isinstance(one, list))


def _are_by_step(lists: list[list[Any]], lengths: list[set[int]], guide: Guide) -> bool:
    """Lists that miscount the steps are among these, and are refused later."""
    if guide.multi_label and guide.known.shape in ("long", "wide"):
        return False
    if all(len(one) in steps for one, steps in zip(lists, lengths, strict=True)):
        return True
    if _are_indicators(lists):
        longest = max(chain.from_iterable(lengths), default=0)
        return 0 < longest < 2 * len(lists[0])
    return any(len(set(map(repr, one))) < len(one) for one in lists)


def _replace(records: list[Record], name: str, guide: Guide) -> None:
    for record, text in zip(records, _spelled([one[name] for one in records], guide), strict=True):
        record[name] = text


def _spelled(lists: list[list[Any]], guide: Guide) -> list[Any]:
    """Lists that hold neither indicators nor names stay as they are."""
    if _are_indicators(lists):
        if not guide.multi_label and all(sum(one) == 1 for one in lists):
            return [str(one.index(1)) for one in lists]
        return [spell_set(compress(count(), one)) for one in lists]
    are_names = all(isinstance(item, str | int) for one in lists for item in one)
    return list(map(spell_set, lists)) if are_names else lists


def _are_indicators(lists: list[list[Any]]) -> bool:
    """Whether each has a 0 or a 1 for every class."""
    are_even = len(lists[0]) > 1 and all(len(one) == len(lists[0]) for one in lists)
    return are_even and all(item in (0, 1) for one in lists for item in one)
