"""Measures what each channel does in training data, for `checks.py` to hold later input to."""

from collections.abc import Sequence

import numpy as np

from tcn_model.arrays import Array, Floats, Indices, Steps
from tcn_model.spec import ChannelRange

_MOST_STRAYS = 3  # distinct values at each end
_STRAY = 10  # a stray lies this many widths beyond the other values
_FEWEST_LEVELS = 20  # with fewer distinct values, as in a switch or a code, none is a stray


def measure_ranges(sequences: Sequence[Steps]) -> tuple[ChannelRange, ...]:
    """The sequences are float32 [time, channels], and each channel has a value somewhere."""
    lengths = np.array([len(steps) for steps in sequences])
    return tuple(
        _measure(np.concatenate([steps[:, channel] for steps in sequences]), lengths)
        for channel in range(sequences[0].shape[1])
    )


def _measure(values: Floats, lengths: Indices) -> ChannelRange:
    levels, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    low, high = _range_without_strays(levels.astype(np.float64))
    recurring = ((levels < low) | (levels > high)) & (counts > 1)

    run_values, runs = _runs(values, lengths)
    rest = run_values[runs.argmax()]
    others = runs[run_values != rest] if len(levels) > 1 else runs
    longest_rest, longest_run = runs.max(), others.max()
    rests = longest_rest > longest_run
    return ChannelRange(
        low=low,
        high=high,
        sentinels=tuple(levels[recurring].tolist()),
        rest=float(rest) if rests else None,
        longest_rest=_if_finite(longest_rest) if rests else None,
        longest_run=_if_finite(longest_run),
    )


def _range_without_strays(levels: Array) -> tuple[float, float]:
    """One glitch of -9999 would otherwise make room for any fault. `levels` are sorted."""
    if len(levels) >= _FEWEST_LEVELS:
        low, high = levels[[_MOST_STRAYS, -1 - _MOST_STRAYS]]
        reach = _STRAY * (high - low)
        levels = levels[(levels >= low - reach) & (levels <= high + reach)]
    return float(levels[0]), float(levels[-1])


def _runs(values: Floats, lengths: Indices) -> tuple[Floats, Array]:
    """Each run's value and length, which is infinite if it fills a sequence of ordinary length."""
    is_first = np.zeros(len(values) + 1, bool)
    is_first[[0, *lengths.cumsum()]] = True
    begins = is_first.copy()
    begins[1:-1] |= values[1:] != values[:-1]
    edges = np.flatnonzero(begins)
    runs = np.diff(edges).astype(np.float64)
    fills = is_first[edges[:-1]] & is_first[edges[1:]] & (runs > np.median(lengths) / 2)
    runs[fills] = np.inf
    run_values = values[edges[:-1]]
    present = ~np.isnan(run_values)
    return run_values[present], runs[present]


def _if_finite(run: float) -> int | None:
    return int(run) if run < np.inf else None
