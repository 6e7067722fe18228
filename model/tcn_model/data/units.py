"""Brings channels to the units in which a model, or an earlier file, has them."""

import unicodedata
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from tcn_model.data.dataset import Dataset
from tcn_model.errors import DataError

_PREFIXES = {"": 1, "M": 1e6, "k": 1e3, "h": 1e2, "m": 1e-3, "u": 1e-6, "\u03bc": 1e-6, "n": 1e-9}


def in_units(dataset: Dataset, wanted: Mapping[str, str]) -> Dataset:
    """Convert between units that differ by a prefix, as mV and uV do, and refuse any others."""
    if (own := dataset.reading.units or {}) in ({}, wanted):
        return dataset
    factors = np.ones(len(dataset.channels), np.float32)
    for at, name in enumerate(dataset.channels):
        if name in own and name in wanted and own[name] != wanted[name]:
            if (factor := _factor(own[name], wanted[name])) is None:
                raise DataError(
                    f"{dataset.name}: expected {name!r:.60} in {wanted[name]:.20}, as in the "
                    f"training data, got {own[name]:.20}"
                )
            factors[at] = factor
    if (factors == 1).all():
        return dataset
    return replace(dataset, sequences=[steps * factors for steps in dataset.sequences])


def _factor(unit: str, wanted: str) -> float | None:
    unit, wanted = (unicodedata.normalize("NFKC", one) for one in (unit, wanted))
    for prefix, size in _PREFIXES.items():
        for other, other_size in _PREFIXES.items():
            base = unit.removeprefix(prefix).casefold()
            fits = unit.startswith(prefix) and wanted.startswith(other)
            if fits and base and base == wanted.removeprefix(other).casefold():
                return size / other_size
    return None
