"""Class labels, with one spelling for each class."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from tcn_model.arrays import Array

UNLABELLED = -1
A_QUANTITY = "its target is a number to regress, not a class"

_DECIMAL = re.compile(r"[+-]?\d{1,15}[.,]\d*(e[+-]?\d\d?)?", re.IGNORECASE | re.ASCII)
_WORDS = re.compile(r"([^\W\d_]{3}([\w /-]*\w)?|ok|no|on|up|in|go)\.?", re.IGNORECASE)
_WHOLE = re.compile(r"-?[0-9]{1,15}")
_MOST_NUMBERED_CLASSES = 20
_LONGEST_COUNT = 5  # steps that such a count stays at one value, on average


@dataclass(frozen=True)
class Labels:
    """The class of each sequence; or with `per_step`, of each step of them end to end."""

    names: tuple[str, ...]
    codes: Array  # [rows] into `names`; or where several classes can hold, bool [rows, names]
    per_step: bool = False

    @classmethod
    def of(cls, labels: Iterable[str], per_step: bool = False) -> Labels:
        seen: dict[str, int] = {}
        codes = [seen.setdefault(label, len(seen)) for label in labels]
        return cls(tuple(seen), np.array(codes, np.int32), per_step)

    @classmethod
    def joined(cls, parts: Sequence[Labels]) -> Labels:
        names = tuple(dict.fromkeys(name for part in parts for name in part.names))
        first, ends = parts[0], list(accumulate(len(part.codes) for part in parts))
        shape = (ends[-1], len(names))[: first.codes.ndim]
        codes = np.empty(shape, bool if first.multi_label else np.int32)
        for part, end in zip(parts, ends, strict=True):
            codes[end - len(part.codes) : end] = part.renamed(part.names, names).codes
        return cls(names, codes, first.per_step)

    @property
    def multi_label(self) -> bool:
        return self.codes.ndim == 2

    def is_labelled(self) -> Array:
        return np.ones(len(self.codes), bool) if self.multi_label else self.codes != UNLABELLED

    def labelled(self) -> Labels:
        """Keep only the rows that have a label."""
        is_labelled = self.is_labelled()
        return self if is_labelled.all() else self.select(is_labelled)

    def indicators(self) -> Array:
        """Give which classes hold, as bool [rows, classes]."""
        return self.codes if self.multi_label else self.codes[:, None] == np.arange(len(self.names))

    def holdings(self) -> tuple[Array, Array]:
        """Give the row and the class of every label that holds."""
        if not self.multi_label:
            rows = np.flatnonzero(self.is_labelled())
            return rows, self.codes[rows]
        rows, classes = np.nonzero(self.codes)
        return rows, classes

    def select(self, rows: Array | slice) -> Labels:
        return replace(self, codes=self.codes[rows])

    def counts(self) -> dict[str, int]:
        if self.multi_label:
            counts = self.codes.sum(axis=0)
        else:
            counts = np.bincount(self.labelled().codes, minlength=len(self.names))
        return dict(zip(self.names, counts.tolist(), strict=True))

    def renamed(self, new_names: Sequence[str], order: Sequence[str]) -> Labels:
        """Give each class its new name, and code them by `order`. Any other is unlabelled."""
        code_of = {name: code for code, name in enumerate(order)}
        if self.multi_label:
            holds = np.zeros((len(self.codes), len(order)), bool)
            for name, column in zip(new_names, self.codes.T, strict=True):
                if name in code_of:
                    holds[:, code_of[name]] |= column
            return replace(self, names=tuple(order), codes=holds)
        recode = [*(code_of.get(name, UNLABELLED) for name in new_names), UNLABELLED]
        if recode[:-1] == list(range(len(new_names))) and self.codes.dtype == np.int32:
            return replace(self, names=tuple(order))
        return replace(self, names=tuple(order), codes=np.array(recode, np.int32)[self.codes])

    def merged_into(self, members: Mapping[str, Sequence[str]]) -> Labels:
        """Make each of these classes of its members. Any other label becomes none."""
        if not members:
            return self
        class_of = {_without_case(name): name for name in members}
        class_of |= {_without_case(one): name for name, own in members.items() for one in own}
        new_names = [class_of.get(_without_case(class_name(name)), "") for name in self.names]
        return self.renamed(new_names, in_natural_order(members))

    def spellings(self, known: Sequence[str] = ()) -> list[str]:
        """Respell each name as a model's `known` one, or else as its commonest spelling."""
        counts = self.counts()
        commonest_first = sorted(counts, key=lambda name: (-counts[name], name))
        spelling: dict[str, str] = {}
        for name in [*known, *map(class_name, commonest_first)]:
            spelling.setdefault(_without_case(name), name)
        names = map(class_name, self.names)
        return [name if name in known else spelling[_without_case(name)] for name in names]

    def tidied(self, known: Sequence[str] = ()) -> tuple[Labels, list[str]]:
        """Merge the spellings of each class, and sort them; also say which words were merged."""
        names, merged, counts = map(class_name, self.names), self.spellings(known), self.counts()
        changes = [
            f"{old!r} as {new!r}" for old, new in zip(names, merged, strict=True) if old != new
        ]
        used = {name for name, count in zip(merged, counts.values(), strict=True) if count and name}
        return self.renamed(merged, in_natural_order(used)), changes

    def is_a_quantity(self, starts: Array) -> bool:
        """Whether these are measurements, to be regressed, and not classes.

        Many fractions are. So are many whole numbers that count within the sequences, which begin
        at `starts`: down, or up every few steps.
        """
        fractions = sum(bool(_DECIMAL.fullmatch(name)) for name in self.names)
        if fractions > min(_MOST_NUMBERED_CLASSES, max(2, len(self.codes) // 2)):
            return True
        are_whole = all(_WHOLE.fullmatch(name) for name in self.names)
        if not (are_whole and self.per_step and len(self.names) > _MOST_NUMBERED_CLASSES):
            return False
        values = np.array([*map(int, self.names), np.nan])[self.codes]
        moves = np.sign(np.delete(np.diff(values), starts[1:] - 1))
        moves = moves[np.abs(moves) == 1]
        if len(moves) < _MOST_NUMBERED_CLASSES:
            return False
        is_restless = _LONGEST_COUNT * len(moves) > len(self.codes)
        return bool(moves.mean() < -0.5 or (is_restless and moves.mean() > 0.5))


def class_name(label: str) -> str:
    """Spell a label in one way, so that `1`, `1.0` and ` 1` are one class."""
    label = unicodedata.normalize("NFC", label.strip()).replace("\u2212", "-")
    if _DECIMAL.fullmatch(label) and (number := float(label.replace(",", "."))).is_integer():
        return str(int(number))
    return label


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sort with numbers by value, so that `class2` comes before `class10`."""

    def key(name: str) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]{1,18})", name)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], name

    return sorted(names, key=key)


def _without_case(name: str) -> str:
    """Fold a word's case, but not that of a short code such as `Cm` or `CM`."""
    plain = unicodedata.normalize("NFKC", name)
    return plain.casefold().removesuffix(".") if _WORDS.fullmatch(plain) else name
