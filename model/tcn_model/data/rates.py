"""The rate at which steps were sampled, in steps a second."""

from collections.abc import Sequence

import numpy as np

from tcn_model.arrays import Array

_JITTER = 0.5  # of the usual time between steps
_STEADY_SHARE = 0.75
_AGREEMENT = 0.05
_DIGITS = 4


def steady_rate(moves: Array) -> float | None:
    """From the seconds between steps, if most are evenly spaced. NaN counts for nothing.

    Holes are left out. Repeated times are not, since a coarse clock gives those.
    """
    ticks = moves[moves > 0]
    if not len(ticks):
        return None
    usual = np.median(ticks)
    even = ticks[np.abs(ticks - usual) <= _JITTER * usual]
    if len(even) < _STEADY_SHARE * len(ticks):
        return None
    steps_a_tick = 1 + np.count_nonzero(moves == 0) / len(ticks)
    return _rounded(steps_a_tick / even.mean())


def shared_rate(rates: Sequence[float | None]) -> float | None:
    """That of several files, if those that have one agree."""
    known = [rate for rate in rates if rate]
    if not known or max(known) > (1 + _AGREEMENT) * min(known):
        return None
    return _rounded(float(np.median(known)))


def _rounded(rate: float) -> float | None:
    return float(f"{rate:.{_DIGITS}g}") if 0 < rate < np.inf else None
