"""Sequences with their labels, however they were stored."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tcn_model.arrays import Steps
from tcn_model.errors import DataError
from tcn_model.spec import Description

_DECIMAL = re.compile(r"[+-]?\d{1,15}\.\d*(e[+-]?\d\d?)?", re.IGNORECASE | re.ASCII)


@dataclass(frozen=True)
class Dataset:
    sequences: list[Steps]  # NaN is a gap
    channels: tuple[str, ...]
    ids: list[str]
    places: list[str]  # where each sequence came from, for messages
    labels: list[str] | None = None
    why_unlabelled: str = "it has no labels"

    def require_labels(self) -> list[str]:
        if self.labels is None:
            raise DataError(f"{self.places[0]}: expected labelled data, but {self.why_unlabelled}")
        return self.labels

    def class_counts(self) -> dict[str, int]:
        counts = Counter(self.labels or ())
        return {name: counts[name] for name in in_natural_order(counts)}

    def gap_count(self) -> int:
        return sum(int(np.isnan(steps).sum()) for steps in self.sequences)

    def require_fit(self, model: Description) -> None:
        """Refuse data that the model can't take, before any of it is run."""
        expected = len(model.channels or ())
        if len(self.channels) != expected:
            raise DataError(
                f"{self.places[0]}: the model takes {expected} channels, "
                f"and this has {len(self.channels)}"
            )
        if model.gaps:
            return
        for place, steps in zip(self.places, self.sequences, strict=True):
            for step, channel in np.argwhere(np.isnan(steps))[:1]:
                raise DataError(
                    f"{place}: step {step + 1} of channel {self.channels[channel]!r} is a gap, "
                    "and the model was trained without gaps"
                )


def numbered_channels(count: int) -> tuple[str, ...]:
    return tuple(f"channel_{index}" for index in range(count))


def class_name(label: str) -> str:
    """One spelling for a label: `1`, `1.0` and ` 1` are one class."""
    label = label.strip()
    if _DECIMAL.fullmatch(label) and float(label).is_integer():
        return str(int(float(label)))
    return label


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sorted with numbers by value, so that `class2` comes before `class10`."""

    def key(name: str) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]{1,18})", name)
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], name

    return sorted(names, key=key)
