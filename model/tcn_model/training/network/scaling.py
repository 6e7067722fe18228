"""Measures each channel in the training data, and brings it to a scale that a network can use."""

from math import ceil

import numpy as np
import torch
from torch import Tensor, nn

from tcn_model.arrays import Array
from tcn_model.data.dataset import Dataset
from tcn_model.errors import DataError
from tcn_model.spec import ChannelStatistics, Clamp, Compression
from tcn_model.streams.ranges import measure_ranges

_LEAST_FLAG_SPREAD = 0.1
_STRETCH = 256  # steps
_WIDE_RANGE = 100
_TAIL, _WILD = 0.005, 5  # a wild value lies this many widths beyond all but the tails
_FEWEST_VALUES = 50
_LITTLE_PROMISE = 0.1
_NO_BOUND = float(np.finfo(np.float32).max)


class Scaling(nn.Module):
    """Standardises each channel, and after them the logarithms of those that span decades.

    A gap becomes its channel's mean, and raises a flag channel of its own.
    """

    mean: Tensor
    spread: Tensor
    compressed: Tensor
    knees: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, statistics: ChannelStatistics, gaps: bool) -> None:
        super().__init__()
        extra = statistics.compressions or ()
        channels = range(len(statistics.mean))
        clamps = {one.channel: one for one in statistics.clamps or ()}
        for name, values in {
            "low": [clamps[at].low if at in clamps else -_NO_BOUND for at in channels],
            "high": [clamps[at].high if at in clamps else _NO_BOUND for at in channels],
            "mean": [*statistics.mean, *(one.mean for one in extra)],
            "spread": [*statistics.spread, *(one.spread for one in extra)],
            "compressed": [one.channel for one in extra],
            "knees": [one.knee for one in extra],
        }.items():
            self.register_buffer(name, torch.tensor(values))
        self.gaps, self._clamps = gaps, bool(clamps)
        # How much each output is likely to say. A flag, or a channel beside its logarithm: little.
        logged = {one.channel for one in extra}
        self.promise = [_LITTLE_PROMISE if at in logged else 1 for at in channels]
        self.promise += [1.0] * len(extra) + [_LITTLE_PROMISE] * (len(channels) * gaps)
        self.width = len(self.promise)

    def forward(self, steps: Tensor) -> Tensor:  # [batch, time, channels]
        missing = steps.isnan() if self.gaps else None
        values = steps if missing is None else self.mean[: steps.shape[2]].where(missing, steps)
        if self._clamps:
            # Not `clamp`: for one channel, the exporter fuses that and loses its bounds.
            values = -(-values.maximum(self.low)).maximum(-self.high)
        if len(self.compressed):
            logs = _compress(values.index_select(2, self.compressed) / self.knees)
            values = torch.cat([values, logs], dim=2)
        scaled = (values - self.mean) / self.spread
        return scaled if missing is None else torch.cat([scaled, missing.to(scaled.dtype)], dim=2)


def _compress(x: Tensor) -> Tensor:
    return (x.relu() + 1).log() - ((-x).relu() + 1).log()


def measure_channels(dataset: Dataset) -> ChannelStatistics:
    means, spreads, clamps, compressions = [], [], [], []
    for index, name in enumerate(dataset.channels):
        values = np.concatenate([steps[:, index] for steps in dataset.sequences], dtype=np.float64)
        values = values[~np.isnan(values)]
        if not len(values):
            raise DataError(f"channel {name!r} has no values, only gaps")
        low, high = _bounds(values)
        if values.min() < low or values.max() > high:
            clamps.append(Clamp(channel=index, low=low, high=high))
            values = values.clip(low, high)
        mean, spread = float(values.mean()), float(np.float32(values.std()))
        if ((values == 0) | (values == 1)).all():  # or a rare flag would be a wild outlier
            spread = max(spread, _LEAST_FLAG_SPREAD)
        elif knee := _choose_knee(values, spread, len(dataset.sequences)):
            logs = _compress(torch.from_numpy(values / knee)).numpy()
            compressions.append(
                Compression(channel=index, knee=knee, mean=logs.mean(), spread=logs.std())
            )
        means.append(mean)
        spreads.append(spread or max(abs(mean), 1.0))  # a constant channel has none to divide by
    return ChannelStatistics(
        mean=tuple(means),
        spread=tuple(spreads),
        ranges=measure_ranges(dataset.sequences),
        clamps=tuple(clamps) or None,
        compressions=tuple(compressions) or None,
    )


def _bounds(values: Array) -> tuple[float, float]:
    """Find the bounds beyond which lie glitches such as -9999, which would flatten the rest."""
    if len(values) >= _FEWEST_VALUES:
        tail = ceil(_TAIL * len(values))
        low, high = np.partition(values, [tail, -1 - tail])[[tail, -1 - tail]].tolist()
        if high > low:
            return low - _WILD * (high - low), high + _WILD * (high - low)
    return -_NO_BOUND, _NO_BOUND


def _choose_knee(values: Array, spread: float, sequences: int) -> float | None:
    """Find the size of the quiet stretches, if beside the loud ones they would look like zero."""
    size = max(1, min(_STRETCH, len(values) // sequences) // 4)
    sizes = np.abs(values[: len(values) // size * size]).reshape(-1, size).mean(axis=1)
    if not sizes.any():
        return None
    quietest, quiet = np.quantile(sizes[sizes > 0], [0.1, 0.3])
    return max(float(quietest), 1e-9 * spread) if spread > _WIDE_RANGE * quiet else None
