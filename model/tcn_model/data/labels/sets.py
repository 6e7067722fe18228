"""Reads several labels that hold at once, from cells, from lists and from indicators.

While files are read, a set of labels is spelled as one text, and so is ordered, joined and checked
as any single label is. Only at the end does it become a row of indicators.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, compress, count
from typing import Any

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import UNLABELLED, Labels
from tcn_model.data.names import as_label, key
from tcn_model.errors import DataError

_MARK = "\ufdd0"  # which Unicode reserves for a program's internal use
_USUAL_SEPARATORS = "|;,"
_MOST_INDICATORS = 2**31
Record = dict[str, Any]


def spell_set(members: Iterable[object]) -> str:
    return _MARK + _MARK.join(map(str, members))


def has_sets(labels: Labels) -> bool:
    return any(name.startswith(_MARK) for name in labels.names)


def sets_of_indicators(classes: Sequence[str], holds: Array, per_step: bool) -> Labels:
    """Spell bool [rows, classes] as sets. One more, of them all, keeps those that never hold."""
    first_rows, codes = _distinct_rows(holds)
    sets = [spell_set(compress(classes, row)) for row in holds[first_rows].tolist()]
    return Labels((*sets, spell_set(classes)), codes, per_step)


@dataclass(frozen=True)
class LabelSets:
    sets: Labels  # with one code for each set, however it was ordered and spelled
    classes: Labels  # with a row of indicators for each of those codes
    respelled: list[str]

    @classmethod
    def of(
        cls, labels: Labels, separator: str | None, known: Sequence[str], file: str
    ) -> LabelSets:
        members = [_members(name, separator) for name in labels.names]
        classes, respelled = Labels.of(chain.from_iterable(members)).tidied(known)
        if len(labels.codes) * len(classes.names) > _MOST_INDICATORS:
            raise DataError(
                f"{file}: {len(classes.names):,} classes are too many for {len(labels.codes):,} "
                "rows that can each have several; check --label and --label-separator"
            )
        holds = np.zeros((len(members), len(classes.names)), bool)
        holds[np.repeat(np.arange(len(members)), list(map(len, members))), classes.codes] = True
        first_rows, codes = _distinct_rows(holds)
        holds = holds[first_rows]
        codes[[not name.strip() for name in labels.names]] = UNLABELLED
        names = ("|".join(compress(classes.names, row)) for row in holds.tolist())
        sets = Labels(tuple(names), np.append(codes, np.int32(UNLABELLED)), labels.per_step)
        return cls(sets.select(labels.codes), Labels(classes.names, holds), respelled)

    def as_indicators(self, sets: Labels) -> Labels:
        return Labels(self.classes.names, self.classes.codes[sets.codes], sets.per_step)


def separator_advice(labels: Labels) -> str | None:
    """Word advice for a user whose labels look like combinations of each other."""
    for separator in _USUAL_SEPARATORS:
        if not any(separator in name for name in labels.names):
            continue
        members = {name: set(_members(name, separator)) for name in labels.names}
        uses = Counter(chain.from_iterable(members.values()))
        singles = {part for parts in members.values() if len(parts) == 1 for part in parts}
        for name, parts in members.items():
            if len(parts) > 1 and (parts & singles or all(uses[part] > 1 for part in parts)):
                return (
                    f"{name!r:.60} is read as one class; if it is several labels, say "
                    f"--label-separator '{separator}'"
                )
    return None


def _members(name: str, separator: str | None) -> list[str]:
    name = name.strip()
    if name.startswith(_MARK) or separator is None:
        parts = name.split(_MARK)
    elif name.startswith("[") and name.endswith("]"):  # a list, as pandas writes one
        parts = [part.strip().strip("'\"") for part in name[1:-1].split(separator)]
    else:
        parts = name.split(separator)
    return [part for part in map(str.strip, parts) if part]


def _distinct_rows(holds: Array) -> tuple[Array, Array]:
    """Find where each distinct row first comes, and every row's code."""
    packed = np.pad(np.packbits(holds, axis=1), [(0, 0), (0, 1)])  # never of no width
    packed = np.ascontiguousarray(packed)
    keys = packed.view(f"V{packed.shape[1]}").ravel()  # far faster to sort than rows are
    _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows, codes.astype(np.int32)


def spell_label_lists(records: list[Record], guide: Guide) -> None:
    """Replace each list of labels that hold at once with one text. Lists by step stay."""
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
    """Yield what the number of steps could be, by the record's other lists."""
    is_turned = "channels-time" in (guide.chosen.axes, guide.known.axes)
    for name, value in record.items():
        if name not in labels and isinstance(value, list | dict):
            inner = value.values() if isinstance(value, dict) else [value, *value[:is_turned]]
            yield from (len(one) for one in inner if isinstance(one, list))


def _are_by_step(lists: list[list[Any]], lengths: list[set[int]], guide: Guide) -> bool:
    """Whether lists have a label for each step. Any that miscounts them is refused later."""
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
    """Spell each list as a set. Lists that hold neither indicators nor names stay as they are."""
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
