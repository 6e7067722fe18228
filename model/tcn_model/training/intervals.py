"""Says how far an accuracy, or a gain, may be from what new data would give."""

from math import sqrt

import numpy as np
from scipy import stats

from tcn_model.arrays import Array

FEWEST_GROUPS = 3
_COVERED = 0.975  # on each side, for 95%


def accuracy_interval(right: Array, groups: Array | None = None) -> tuple[float, float] | None:
    """Give Wilson's 95% interval for the share of rows that are right, unless groups are too few.

    One person's or one recording's rows err together. So with `groups`, the rows count only as many
    as the scatter between groups bears out (Korn and Graubard 1998).
    """
    count, accuracy, reach = float(len(right)), float(right.mean()), stats.norm.ppf(_COVERED)
    if groups is not None:
        units = np.unique(groups, return_inverse=True)[1]
        surplus = np.bincount(units, right - accuracy)
        if len(surplus) < FEWEST_GROUPS:
            return None
        variance = np.square(surplus).sum() / count**2 * len(surplus) / (len(surplus) - 1)
        is_flat = accuracy in (0, 1)  # then nothing tells how alike a group's rows are
        count = len(surplus) if is_flat else accuracy * (1 - accuracy) / max(variance, 1e-30)
        count = min(count, len(right))
        reach = reach if is_flat else stats.t.ppf(_COVERED, len(surplus) - 1)
    pull = reach**2 / count
    centre = (accuracy + pull / 2) / (1 + pull)
    half = reach * sqrt(accuracy * (1 - accuracy) / count + pull / count / 4) / (1 + pull)
    return max(0, centre - half), min(1, centre + half)


def holds_across_groups(gains: Array, groups: Array) -> bool:
    """Tell whether rows' gains are clearly positive, where each group counts as one sample."""
    units = np.unique(groups, return_inverse=True)[1]
    means = np.bincount(units, gains) / np.bincount(units)
    reach = stats.t.ppf(_COVERED, len(means) - 1) * means.std(ddof=1) / sqrt(len(means))
    return bool(means.mean() > reach)
