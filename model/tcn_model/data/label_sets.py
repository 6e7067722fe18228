"""Several labels at once.

While files are read, a set of labels is spelled as one text, and so is ordered, joined and checked
as any single label is. Only at the end does it become a row of indicators.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, compress

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.labels import UNLABELLED, Labels
from tcn_model.errors import DataError

_MARK = "\ufdd0"  # which Unicode reserves for a program's internal use
_USUAL_SEPARATORS = "|;,"
_MOST_INDICATORS = 2**31


def spell_set(members: Iterable[object]) -> str:
    return _MARK + _MARK.join(map(str, members))


def has_sets(labels: Labels) -> bool:
    return any(name.startswith(_MARK) for name in labels.names)


def sets_of_indicators(classes: Sequence[str], holds: Array, per_step: bool) -> Labels:
    """`holds` is bool [rows, classes]. One more set, of them all, keeps those that never hold."""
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
    ) -> "LabelSets":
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
    """What to tell a user whose labels look like combinations of each other."""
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
    """Where each distinct row first comes, and every row's code."""
    packed = np.pad(np.packbits(holds, axis=1), [(0, 0), (0, 1)])  # never of no width
    packed = np.ascontiguousarray(packed)
    keys = packed.view(f"V{packed.shape[1]}").ravel()  # far faster to sort than rows are
    _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
    return first_rows, codes.astype(np.int32)
