"""Warns of input unlike any that the model was trained on.

All that the checks remember of a stream is its *watch*: bytes, empty at first, that hold a float64
for each of the rows below and each channel. A sequence is checked as a new stream's first chunk.
"""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tcn_model.arrays import LARGEST_VALUE, Array, Floats, Steps
from tcn_model.spec import ChannelRange, Description

Cause = Literal["out_of_range", "stuck", "sample_rate"]

RANGE_MARGIN = 1.0  # in widths of the training range, on each side of it
RUN_FACTOR, RUN_MARGIN = 2, 4  # a run may be this many times the longest, and this many steps more
RATE_TOLERANCE = 0.02
MOST_CHANNELS = 8  # named for one cause in one answer
MOST_WARNINGS = 10_000  # past this many in a batch, each answer names fewer channels

# The newest value and its run; then, for the latest step of each cause, how many steps have
# followed it and what it held. A watch with nothing to report ends after the first two rows.
_LAST, _RUN, _FAR_AGE, _STUCK_AGE, _FAR_VALUE, _STUCK_VALUE, _STUCK_RUN = range(7)
_AGES = slice(_FAR_AGE, _STUCK_AGE + 1)
_BLANK = [math.nan, 0, math.inf, math.inf, 0, 0, 0]
_TILE_VALUES = 2**15
_FEW_CHANNELS = 128  # up to here, Python takes a lone step quicker than NumPy does


@dataclass(frozen=True)
class InputWarning:
    cause: Cause
    channel: str | None
    detail: str


class Checks:
    """Holds no state of its own, so any thread may use it."""

    def __init__(self, description: Description) -> None:
        statistics = description.statistics
        self._sample_rate = description.sample_rate
        self._channels = description.channels or ()
        self._ranges = (statistics and statistics.ranges) or ()
        self._limits = list(map(_limits, self._ranges, statistics.spread if statistics else ()))
        width = len(self._ranges)
        self._blank = np.repeat(_BLANK, width).tobytes()
        self._quiet = struct.Struct(f"{2 * width}d")
        self.most_bytes = len(self._blank)
        if not width:
            return
        low, high, self._rest, self._most_rest, self._most_run = np.array(self._limits).T.copy()
        self._least_most_run = float(self._most_run.min())
        # Written out for a whole tile, since NumPy is slow to broadcast along a short axis.
        self._tile_steps = max(1, _TILE_VALUES // width)
        rows = np.array([low, high, self._most_run], np.float32)
        self._low, self._high, self._tiled_most_run = np.tile(rows, self._tile_steps)
        self._sentinels = np.full((max(len(one.sentinels) for one in self._ranges), width), np.nan)
        for channel, one in enumerate(self._ranges):
            self._sentinels[: len(one.sentinels), channel] = one.sentinels

    def of_sequences(
        self, sequences: Sequence[Steps], sample_rate: float | None = None
    ) -> list[list[InputWarning]]:
        """Each sequence's warnings."""
        if not self._ranges or (len(sequences) == 1 and self._is_plain(sequences[0])):
            return [self.of_sample_rate(sample_rate) for _ in sequences]
        found = [self.of_sample_rate(sample_rate) for _ in sequences]
        most = max(1, min(MOST_CHANNELS, MOST_WARNINGS // len(sequences)))
        for members, steps in self._tiles(sequences):
            if not self._is_plain(steps):
                state = self._follow([b""] * len(members), steps)
                for at in np.flatnonzero(np.isfinite(state[:, _AGES]).any(axis=(1, 2))).tolist():
                    found[members[at]] += self._word(state[at], steps.shape[1], most)
        return found

    def of_sample_rate(self, declared: float | None) -> list[InputWarning]:
        trained = self._sample_rate
        if not declared or not trained or math.isclose(declared, trained, rel_tol=RATE_TOLERANCE):
            return []
        detail = (
            f"the sample rate is {declared:.4g} steps a second, and was {trained:.4g} in training"
        )
        return [InputWarning("sample_rate", None, detail)]

    def advance(
        self, watches: Sequence[bytes], chunks: Sequence[Steps], spans: Sequence[int]
    ) -> list[bytes]:
        """Each stream's watch after its chunk. It reports on that many of the latest steps."""
        if len(chunks) == 1 and (watch := self._advance_quietly(watches[0], chunks[0])):
            return [watch]
        advanced = list(watches)
        for members, steps in self._tiles(chunks) if self._ranges else ():
            state = self._follow([watches[at] for at in members], steps)
            ages = state[:, _AGES]
            recent = ages < np.array([spans[at] for at in members])[:, None, None]
            sizes = [self._quiet.size] * len(members)
            if np.count_nonzero(recent):
                ages[~recent] = np.inf
                sizes = np.where(recent.any(axis=(1, 2)), self.most_bytes, sizes).tolist()
            content = state.tobytes()
            starts = range(0, len(content), self.most_bytes)
            for at, start, size in zip(members, starts, sizes, strict=True):
                advanced[at] = content[start : start + size]
        return advanced

    def warnings(
        self, watch: bytes, offset: int, sample_rate: float | None = None
    ) -> list[InputWarning]:
        """Those of a stream that stands at `offset`."""
        found = self.of_sample_rate(sample_rate) if sample_rate else []
        if len(watch) > self._quiet.size:
            found += self._word(np.frombuffer(watch).reshape(len(_BLANK), -1), offset)
        return found

    def _tiles(self, chunks: Sequence[Steps]) -> Iterator[tuple[list[int], Floats]]:
        """Chunks of one length: their indices, and their steps as [chunks, time, channels]."""
        by_length = defaultdict(list)
        for index, length in enumerate(map(len, chunks)):
            by_length[length].append(index)
        by_length.pop(0, None)
        for length, indices in by_length.items():
            count = max(1, self._tile_steps // length)
            for start in range(0, len(indices), count):
                members = indices[start : start + count]
                own = [chunks[at] for at in members]
                steps = np.concatenate(own) if len(own) > 1 else own[0]
                yield members, steps.reshape(len(own), length, -1)

    def _follow(self, watches: list[bytes], steps: Floats) -> Array:
        """The watches after `steps`, in full: [chunks, rows, channels]."""
        content = bytearray().join([watch + self._blank[len(watch) :] for watch in watches])
        state = np.frombuffer(content).reshape(len(watches), len(_BLANK), -1)
        for start in range(0, steps.shape[1], self._tile_steps):
            piece = steps[:, start : start + self._tile_steps]
            state[:, _AGES] += piece.shape[1]
            self._note_far_values(state, piece)
            self._note_runs(state, piece)
        return state

    def _note_far_values(self, state: Array, steps: Floats) -> None:
        far = self._outside(steps.ravel()).reshape(steps.shape)
        if np.count_nonzero(far):
            for sentinels in self._sentinels:
                far &= steps != sentinels
            _note_latest(state, far, _FAR_AGE, {_FAR_VALUE: steps})

    def _note_runs(self, state: Array, steps: Floats) -> None:
        repeats = np.empty(steps.shape, bool)  # a gap repeats nothing, so it ends a run
        np.equal(steps[:, 0], state[:, _LAST], out=repeats[:, 0])
        np.equal(steps[:, 1:], steps[:, :-1], out=repeats[:, 1:])
        state[:, _LAST] = steps[:, -1]
        if not np.count_nonzero(repeats):
            state[:, _RUN] = 1
            return
        time = np.arange(steps.shape[1], dtype=np.float64)[:, None]
        began = np.where(repeats, -state[:, None, _RUN], time)
        runs = time + 1 - (np.maximum.accumulate(began, axis=1) if len(time) > 1 else began)
        state[:, _RUN] = runs[:, -1]
        stuck = runs > self._most_run
        if np.count_nonzero(stuck):
            stuck &= (steps != self._rest) | (runs > self._most_rest)
            _note_latest(state, stuck, _STUCK_AGE, {_STUCK_VALUE: steps, _STUCK_RUN: runs})

    def _outside(self, values: Floats) -> Array:
        """`values` is at most a tile of steps, flattened."""
        outside: Array = (values < self._low[: len(values)]) | (values > self._high[: len(values)])
        return outside

    def _repeats_in_range(self, steps: Floats) -> Array | None:
        """Whether each value repeats the one a step before, flattened; if all are in range."""
        values, width = steps.ravel(), len(self._ranges)
        if len(values) > len(self._low) or np.count_nonzero(self._outside(values)):
            return None
        repeats: Array = values[width:] == values[:-width]
        return repeats

    def _is_plain(self, steps: Floats) -> bool:
        """A shortcut: whether all is in range, with no run that could be too long."""
        if (flags := self._repeats_in_range(steps)) is None:
            return False
        if np.count_nonzero(flags) < self._least_most_run:
            return True
        flags &= self._tiled_most_run[: len(flags)] < steps.shape[-2]
        span = 1  # each flag stands for this many repeats on end
        while np.count_nonzero(flags):
            if 2 * span > self._least_most_run:
                return False
            shift = span * len(self._ranges)
            flags, span = flags[shift:] & flags[:-shift], 2 * span
        return True

    def _advance_quietly(self, watch: bytes, steps: Steps) -> bytes | None:
        """A shortcut for a lone chunk: its watch, if there is plainly nothing to report."""
        width = len(self._ranges)
        if len(watch) != self._quiet.size or not 0 < width <= _FEW_CHANNELS or not len(steps):
            return None
        values, before = steps[0].tolist(), self._quiet.unpack(watch)
        runs = [1.0] * width
        for at, (low, high, rest, most_rest, most_run) in enumerate(self._limits):
            value = values[at]
            if value < low or value > high:
                return None
            if value == before[at]:
                runs[at] += before[width + at]
                if runs[at] > (most_rest if value == rest else most_run):
                    return None
        if len(steps) > 1:
            if (repeats := self._repeats_in_range(steps)) is None or np.count_nonzero(repeats):
                return None
            values, runs = steps[-1].tolist(), [1.0] * width
        return self._quiet.pack(*values, *runs)

    def _word(self, state: Array, offset: int, most: int = MOST_CHANNELS) -> list[InputWarning]:
        found = []
        causes: dict[Cause, int] = {"out_of_range": _FAR_AGE, "stuck": _STUCK_AGE}
        for cause, row in causes.items():
            channels = np.isfinite(state[row]).nonzero()[0].tolist()
            for count, channel in enumerate(channels[:most], 1):
                name, notes = self._channels[channel], state[:, channel].tolist()
                describe = _describe_stuck if cause == "stuck" else _describe_far
                step = offset - 1 - int(notes[row])
                detail = f"channel {name!r} {describe(self._ranges[channel], notes, step)}"
                if count == most < len(channels):
                    detail += f"; likewise {len(channels) - most} more of the channels"
                found.append(InputWarning(cause, name, detail))
        return found


def _limits(seen: ChannelRange, spread: float) -> tuple[float, ...]:
    """The lowest and highest value; the resting value; the longest run there, and elsewhere."""
    margin = RANGE_MARGIN * (seen.high - seen.low or abs(spread) / 10)
    bounds = np.clip([seen.low - margin, seen.high + margin], -LARGEST_VALUE, LARGEST_VALUE)
    most_rest, most_run = (
        RUN_FACTOR * float(longest or math.inf) + RUN_MARGIN
        for longest in (seen.longest_rest, seen.longest_run)
    )
    rest = math.nan if seen.rest is None else seen.rest
    return *bounds.astype(np.float32).tolist(), rest, max(most_rest, most_run), most_run


def _note_latest(state: Array, flags: Array, age_row: int, sources: dict[int, Array]) -> None:
    """Where a channel has a flag, note the latest one's age, and what each source held then."""
    chunks, channels = np.nonzero(flags.any(axis=1))
    ages = flags[chunks, ::-1, channels].argmax(axis=1)
    state[chunks, age_row, channels] = ages
    for row, source in sources.items():
        state[chunks, row, channels] = source[chunks, -1 - ages, channels]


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
