"""Changes to a sequence that should leave its class alone."""

import numpy as np

from tcn_model.arrays import Floats
from tcn_model.spec import ChannelStatistics

_SHARE_CHANGED = 0.5
_WARP_SEGMENTS = 4
_WARP_SPREAD = 0.2
_GAIN_SPREAD = 0.1


def augment(steps: Floats, statistics: ChannelStatistics, random: np.random.Generator) -> Floats:
    if random.random() < _SHARE_CHANGED:
        steps = _warp_time(steps, random)
    if random.random() < _SHARE_CHANGED:
        gain = random.normal(1, _GAIN_SPREAD, steps.shape[1])
        steps = ((steps - statistics.mean) * gain + statistics.mean).astype(np.float32)
    return steps


def _warp_time(steps: Floats, random: np.random.Generator) -> Floats:
    """Play some stretches faster and others slower, with both ends kept in place."""
    last = len(steps) - 1
    knots = np.cumsum([0, *random.lognormal(0, _WARP_SPREAD, _WARP_SEGMENTS)])
    times = np.interp(np.linspace(0, 1, last + 1), np.linspace(0, 1, len(knots)), knots)
    times *= last / knots[-1]
    before = times.astype(np.int64)
    after = np.minimum(before + 1, last)
    blended: Floats = steps[before] + (steps[after] - steps[before]) * (times - before)[:, None]
    # Blending would widen every gap.
    return np.where(np.isnan(blended), steps[before], blended).astype(np.float32)
