"""Measures each channel in the training data, and brings it to a scale that a network can use."""

import numpy as np
import torch
from torch import Tensor, nn

from tcn_model.arrays import Array
from tcn_model.data.dataset import Dataset
from tcn_model.errors import DataError
from tcn_model.spec import ChannelStatistics, Compression

_LEAST_FLAG_SPREAD = 0.1
_STRETCH = 256  # steps
_WIDE_RANGE = 100


class Scaling(nn.Module):
    """Standardises each channel, and after them the logarithms of those that span decades.

    A gap becomes its channel's mean, and raises a flag channel of its own.
    """

    mean: Tensor
    spread: Tensor
    compressed: Tensor
    knees: Tensor

    def __init__(self, statistics: ChannelStatistics, gaps: bool) -> None:
        super().__init__()
        extra = statistics.compressions or ()
        for name, values in {
            "mean": [*statistics.mean, *(one.mean for one in extra)],
            "spread": [*statistics.spread, *(one.spread for one in extra)],
            "compressed": [one.channel for one in extra],
            "knees": [one.knee for one in extra],
        }.items():
            self.register_buffer(name, torch.tensor(values))
        self.gaps = gaps
        self.width = len(statistics.mean) * (2 if gaps else 1) + len(extra)

    def forward(self, steps: Tensor) -> Tensor:  # [batch, time, channels]
        missing = steps.isnan() if self.gaps else None
        values = steps if missing is None else self.mean[: steps.shape[2]].where(missing, steps)
        if len(self.compressed):
            logs = _compress(values.index_select(2, self.compressed) / self.knees)
            values = torch.cat([values, logs], dim=2)
        scaled = (values - self.mean) / self.spread
        return scaled if missing is None else torch.cat([scaled, missing.to(scaled.dtype)], dim=2)


def _compress(x: Tensor) -> Tensor:
    return (x.relu() + 1).log() - ((-x).relu() + 1).log()


def measure_channels(dataset: Dataset) -> ChannelStatistics:
    means, spreads, compressions = [], [], []
    for index, name in enumerate(dataset.channels):
        values = np.concatenate([steps[:, index] for steps in dataset.sequences], dtype=np.float64)
        values = values[~np.isnan(values)]
        if not len(values):
            raise DataError(f"channel {name!r} has no values, only gaps")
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
        mean=tuple(means), spread=tuple(spreads), compressions=tuple(compressions) or None
    )


def _choose_knee(values: Array, spread: float, sequences: int) -> float | None:
    """The size of the quiet stretches, if beside the loud ones they would all look like zero."""
    size = max(1, min(_STRETCH, len(values) // sequences) // 4)
    sizes = np.abs(values[: len(values) // size * size]).reshape(-1, size).mean(axis=1)
    if not sizes.any():
        return None
    quietest, quiet = np.quantile(sizes[sizes > 0], [0.1, 0.3])
    return max(float(quietest), 1e-9 * spread) if spread > _WIDE_RANGE * quiet else None
