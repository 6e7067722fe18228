"""When each step of a sequence was taken."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tcn_model.arrays import Array, Indices

Scale = Literal[
    "unix",  # seconds since 1970
    "unsure",  # the same, of dates that may have the day or the month first
    "day",  # seconds since midnight
    "seconds",  # since any moment
    "assumed",  # the same, by a model's rate alone
    "unknown",  # a unit that the file doesn't tell
]

_ROUNDING = 0.05  # of a step, by which a time that was written down may miss it


@dataclass(frozen=True, slots=True)
class Clock:
    """Holds each step's time; or where they are evenly spaced, only the first."""

    scale: Scale
    period: float | None  # the usual time between steps, if they have one
    start: float = 0
    times: Array | None = None
    holes: tuple[int, ...] = ()  # the steps that come after one
    zone: float = 0  # seconds by which the file's own dates are ahead of UTC

    def at(self, steps: Indices) -> Array:
        """Give the times of these steps. That of the one after the last is when it was due."""
        if self.times is None:
            return self.start + steps * (self.period or 0)
        last = len(self.times) - 1
        return np.asarray(self.times[steps.clip(max=last)] + (steps > last) * (self.period or 0))

    def span(self, length: int) -> tuple[float, float]:
        """Give the times of the first and the last of a sequence's steps."""
        first, last = self.at(np.array([0, length - 1])).tolist()
        return first, last

    def first_from(self, times: Array) -> Indices:
        """Find the first step at or after each time, which may lie outside the sequence."""
        period = self.period or 0
        times = times - _ROUNDING * period
        if self.times is None:
            return np.ceil((times - self.start) / period).clip(-1, 2**62).astype(np.int64)
        before, after = times <= self.times[0] - period, times > self.times[-1] + period
        before &= times < self.times[0]
        return np.asarray(np.searchsorted(self.times, times) - before + after)

    def nearest(self, times: Array, length: int) -> Indices:
        """Find the step that is nearest to each time, or -1 where none is near."""
        later = self.first_from(times).clip(0, length - 1)
        earlier = (later - 1).clip(0)
        steps = np.where(times - self.at(earlier) < self.at(later) - times, earlier, later)
        first, last = self.span(length)
        if self.period:
            return np.where(np.abs(self.at(steps) - times) <= self.period, steps, -1)
        return np.where((first <= times) & (times <= last), steps, -1)

    def part(self, start: int, end: int) -> Clock:
        holes = tuple(hole - start for hole in self.holes if start < hole < end)
        if self.times is None:
            return replace(self, start=self.start + start * (self.period or 0), holes=holes)
        return replace(self, times=self.times[start:end], holes=holes)

    def distinct_times(self, length: int) -> Array:
        """Give every step's time, with those that share a tick spread out after it."""
        times = self.at(np.arange(length))
        firsts = np.flatnonzero(np.diff(times, prepend=-np.inf))
        if len(firsts) == length or not self.period:
            return times
        counts = np.diff(firsts, append=length)
        apart = np.minimum(np.diff(times[firsts], append=np.inf) / counts, 2 * self.period)
        apart[-1] = self.period
        return np.asarray(
            times + (np.arange(length) - firsts.repeat(counts)) * apart.repeat(counts)
        )
