"""Warns of input unlike any that the model was trained on.

All that the checks remember of a stream is its *watch*: a float64 for each of the rows below and
each channel. A sequence is checked as a new stream's first chunk.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tcn_model.arrays import LARGEST_VALUE, Array, Floats, Steps, as_floats
from tcn_model.compiled import compiled_with
from tcn_model.spec import ChannelRange, Description

Cause = Literal["out_of_range", "stuck", "sample_rate"]

RANGE_MARGIN = 1.0  # in widths of the training range, on each side of it
RUN_FACTOR, RUN_MARGIN = 2, 4  # a run may be this many times the longest, and this many steps more
RATE_TOLERANCE = 0.02
MOST_CHANNELS = 8  # named for one cause in one answer
MOST_WARNINGS = 10_000  # past this many in a batch, each answer names fewer channels

# The newest value and its run; then, for the latest step of each cause, how many steps have
# followed it and what it held.
_LAST, _RUN, _FAR_AGE, _STUCK_AGE, _FAR_VALUE, _STUCK_VALUE, _STUCK_RUN = range(7)
_BLANK = math.nan, 0.0, math.inf, math.inf, 0.0, 0.0, 0.0
_AGES: dict[Cause, int] = {"out_of_range": _FAR_AGE, "stuck": _STUCK_AGE}
_LOW, _HIGH, _REST, _MOST_REST, _MOST_RUN, _SENTINELS = range(6)  # a channel's limits


@dataclass(frozen=True)
class InputWarning:
    cause: Cause
    channel: str | None
    detail: str


@compiled_with(releases_gil=True)
def follow(watch: Array, limits: Array, gaps: float, steps: Floats, span: float) -> bool:
    """Take gaps and then steps into a watch. Say if its last `span` steps call for a warning.

    Infinitely many gaps leave nothing of what came before.
    """
    warns, count = False, len(steps)
    for channel in range(len(limits)):
        limit = limits[channel]
        last, run = math.nan if gaps else watch[_LAST, channel], watch[_RUN, channel]
        watch[_FAR_AGE, channel] += gaps + count
        watch[_STUCK_AGE, channel] += gaps + count
        for at in range(count):
            value = steps[at, channel]
            run = run + 1 if value == last else 1.0  # a gap repeats nothing, so it ends a run
            last = value
            if (value < limit[_LOW] or value > limit[_HIGH]) and value not in limit[_SENTINELS:]:
                watch[_FAR_AGE, channel], watch[_FAR_VALUE, channel] = count - 1 - at, value
            if run > limit[_MOST_RUN] and (value != limit[_REST] or run > limit[_MOST_REST]):
                watch[_STUCK_AGE, channel], watch[_STUCK_VALUE, channel] = count - 1 - at, value
                watch[_STUCK_RUN, channel] = run
        watch[_LAST, channel], watch[_RUN, channel] = last, run
        for age in range(_FAR_AGE, _STUCK_AGE + 1):
            if watch[age, channel] < span:
                warns = True
            else:
                watch[age, channel] = math.inf
    return warns


class Checks:
    """Holds a model's limits and no state, so any thread may use it."""

    def __init__(self, description: Description) -> None:
        statistics = description.statistics
        self._sample_rate = description.sample_rate
        self._channels = description.channels or ()
        self._ranges = (statistics and statistics.ranges) or ()
        limits = list(
            map(_limits, self._ranges, statistics.spread if statistics else (), strict=False)
        )
        self.limits = np.full((len(limits), max(map(len, limits), default=0)), math.nan)
        for row, own in zip(self.limits, limits, strict=True):
            row[: len(own)] = own
        self.blank = np.array(_BLANK)[:, None].repeat(len(limits), axis=1)

    def of_sequences(
        self, sequences: Sequence[Steps], sample_rate: float | None = None
    ) -> list[list[InputWarning]]:
        """Each sequence's warnings."""
        found = [self.of_sample_rate(sample_rate) for _ in sequences]
        most = max(1, min(MOST_CHANNELS, MOST_WARNINGS // len(sequences)))
        for warnings, steps in zip(found, sequences if self._ranges else (), strict=False):
            watch = self.blank.copy()
            if follow(watch, self.limits, 0.0, as_floats(steps), math.inf):
                warnings += self._word(watch, len(steps), most)
        return found

    def of_sample_rate(self, declared: float | None) -> list[InputWarning]:
        trained = self._sample_rate
        if not declared or not trained or math.isclose(declared, trained, rel_tol=RATE_TOLERANCE):
            return []
        detail = (
            f"the sample rate is {declared:.4g} steps a second, and was {trained:.4g} in training"
        )
        return [InputWarning("sample_rate", None, detail)]

    def warnings(
        self, watch: Array, offset: int, sample_rate: float | None = None
    ) -> list[InputWarning]:
        """The warnings of a stream that stands at `offset`."""
        return self.of_sample_rate(sample_rate) + self._word(watch, offset, MOST_CHANNELS)

    def causes(self, watches: Array, sample_rates: Array) -> dict[Cause, int]:
        """How many of these streams have a warning of each cause, without wording any."""
        counts = {
            cause: int(np.isfinite(watches[:, age]).any(1).sum()) for cause, age in _AGES.items()
        }
        counts["sample_rate"] = sum(len(self.of_sample_rate(one)) for one in sample_rates.tolist())
        return {cause: count for cause, count in counts.items() if count}

    def pack(self, watch: Array) -> bytes:
        """A watch as bytes. One with nothing to report ends after its first two rows."""
        is_quiet = watch[_FAR_AGE:_FAR_VALUE].tobytes() == self.blank[_FAR_AGE:_FAR_VALUE].tobytes()
        return (watch[:_FAR_AGE] if is_quiet else watch).tobytes()

    def unpack(self, packed: bytes) -> Array:
        content = bytearray(packed + self.blank.tobytes()[len(packed) :])
        return np.frombuffer(content).reshape(self.blank.shape)

    def _word(self, watch: Array, offset: int, most: int) -> list[InputWarning]:
        found = []
        for cause, row in _AGES.items():
            channels = np.isfinite(watch[row]).nonzero()[0].tolist()
            for count, channel in enumerate(channels[:most], 1):
                name, notes = self._channels[channel], watch[:, channel].tolist()
                describe = _describe_stuck if cause == "stuck" else _describe_far
                step = offset - 1 - int(notes[row])
                detail = f"channel {name!r} {describe(self._ranges[channel], notes, step)}"
                if count == most < len(channels):
                    detail += f"; likewise {len(channels) - most} more of the channels"
                found.append(InputWarning(cause, name, detail))
        return found


def _limits(seen: ChannelRange, spread: float) -> tuple[float, ...]:
    """The lowest and highest value, the resting one, the longest runs, and the sentinels."""
    margin = RANGE_MARGIN * (seen.high - seen.low or abs(spread) / 10)
    bounds = np.clip([seen.low - margin, seen.high + margin], -LARGEST_VALUE, LARGEST_VALUE)
    most_rest, most_run = (
        RUN_FACTOR * float(longest or math.inf) + RUN_MARGIN
        for longest in (seen.longest_rest, seen.longest_run)
    )
    rest = math.nan if seen.rest is None else seen.rest
    low, high = bounds.astype(np.float32).tolist()
    return low, high, rest, max(most_rest, most_run), most_run, *seen.sentinels


def _describe_far(seen: ChannelRange, notes: list[float], step: int) -> str:
    return (
        f"was {notes[_FAR_VALUE]:g} at step {step}, "
        f"far outside its training range of {seen.low:g} to {seen.high:g}"
    )


def _describe_stuck(seen: ChannelRange, notes: list[float], step: int) -> str:
    value = notes[_STUCK_VALUE]
    longest = seen.longest_rest if value == seen.rest else seen.longest_run
    return (
        f"stayed at {value:g} for {notes[_STUCK_RUN]:.0f} steps, up to step {step}; "
        f"in training it held that value for at most {longest}"
    )
