"""Fixed random filters, which say for how much of a sequence a shape is present.

The idea is ROCKET's and MiniRocket's (Dempster et al. 2020, 2021). These filters are causal, and
each threshold is a steep ramp: at a hard one, rounding would flip answers on a flat signal.
"""

from collections import Counter
from collections.abc import Iterator
from math import ceil, log2
from typing import Literal

import torch
from torch import Tensor, nn

from tcn_model.training.network.frames import Averages
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import as_planes, as_rows, convolve_causally, real_steps

View = Literal["signal", "change", "average"]

_VIEWS: tuple[View, ...] = ("change", "average", "signal")
_TAPS = (17, 9, 5)
_SLOTS = 18  # equal shares of the filters
_SPAN = 1.5  # the longest filter, in typical sequences
_LONGEST_SPAN = 4096  # steps
_MOST_CHANNELS = 9  # that one filter mixes
_BALANCED_SHARE = 0.8  # of filters ignore the level, as their taps add up to zero
_RAMP = 0.2  # its width, in typical distances from the threshold
_NARROWEST_RAMP = 5e-3  # in spreads of the signal; it bounds the gain on rounding errors
_SAMPLED_STEPS = 256
_BRIDGES = (1, 2, 4, 8, 16)  # steps


class Bridging(nn.Module):
    """Scales, and holds each channel's last value through a short gap.

    A network learns to look past a gap. A fixed filter can't, and would take it for a spike.
    """

    flags: Tensor

    def __init__(self, scaling: Scaling) -> None:
        super().__init__()
        self.scaling, channels = scaling, len(scaling.low)
        self.promise = scaling.promise[:-channels]
        # For each value, which of the scaled channels is the flag of its gaps.
        owners = torch.cat([torch.arange(channels), scaling.compressed.long()])
        self.register_buffer("flags", len(owners) + owners)
        self._delays = [_two_taps(len(owners), 1, 0, steps) for steps in _BRIDGES]
        self.layers = nn.ModuleList(self._delays)

    def forward(self, steps: Tensor) -> Tensor:  # [batch, time, channels]
        scaled = self.scaling(steps)
        missing = as_planes(scaled.index_select(2, self.flags))
        values = as_planes(scaled[..., : len(self.flags)]) * (1 - missing)
        for delay in self._delays:  # each doubles the gap that is bridged
            values = values + missing * convolve_causally(delay, values)
            missing = missing * convolve_causally(delay, missing)
        return as_rows(values)


class FilterBank(nn.Module):
    """Filters the signal, its change at each step, and its moving averages, as a trunk."""

    def __init__(
        self, scaling: Scaling | Bridging, count: int, typical_length: int, stride: int = 1
    ) -> None:
        super().__init__()
        self.scaling, channels = scaling, len(scaling.promise)
        self.frames = Averages(channels, stride)
        groups = Counter(_group(slot, ceil(typical_length / stride)) for slot in range(_SLOTS))
        self._views = [view for view, _, _ in groups]
        self._filters = [
            _random_filters(scaling.promise, slots * ceil(count / _SLOTS), taps, dilation)
            for (_, taps, dilation), slots in groups.items()
        ]
        self._change = _two_taps(channels, -1, 1, dilation=1)
        widest = max(dilation for view, _, dilation in groups if view == "average")
        self._averages = [_two_taps(channels, 0.5, 0.5, 2**at) for at in range(int(log2(widest)))]
        self.layers = nn.ModuleList([*self._filters, self._change, *self._averages])
        self.widths = [filters.out_channels for filters in self._filters]
        self.requires_grad_(False)

    def forward(self, sequences: Tensor, real: Tensor | None) -> list[Tensor]:
        return [as_rows(response.clamp_(0, 1)) for response in self._responses(sequences)]

    def place_thresholds(self, sequences: Tensor, lengths: Tensor) -> None:
        """Put each filter's ramp at a value that the filter takes somewhere in these sequences."""
        is_real = real_steps(lengths, sequences.shape[1])[:, :: self.frames.stride]
        real = is_real.flatten().nonzero()[:, 0]
        for filters, response in zip(self._filters, self._responses(sequences), strict=True):
            sampled = real[torch.randint(len(real), [_SAMPLED_STEPS])]
            values = as_rows(response).flatten(0, 1)[sampled]  # [steps, filters]
            columns = torch.arange(filters.out_channels)
            thresholds = values[torch.randint(_SAMPLED_STEPS, columns.shape), columns]
            ramps = _RAMP * (values - thresholds).abs().median(dim=0).values
            ramps = ramps.clamp(min=_NARROWEST_RAMP)
            filters.weight.div_(ramps[:, None, None])
            filters.bias = nn.Parameter(0.5 - thresholds / ramps, requires_grad=False)

    def _responses(self, sequences: Tensor) -> Iterator[Tensor]:
        averages = [as_planes(self.frames(self.scaling(sequences)))]  # over 1, 2, 4... frames
        for pairs in self._averages:
            averages.append(convolve_causally(pairs, averages[-1]))
        change = convolve_causally(self._change, averages[0])
        for view, filters in zip(self._views, self._filters, strict=True):
            # An average fills the space between two taps.
            level = int(log2(filters.dilation[0])) if view == "average" else 0
            yield convolve_causally(filters, change if view == "change" else averages[level])


def _group(slot: int, typical_length: int) -> tuple[View, int, int]:
    """Choose a slot's view, taps and dilation. Views and taps take turns as the dilation grows."""
    turn, view = divmod(slot, len(_VIEWS))
    taps = _TAPS[(turn + view) % len(_TAPS)]
    widest = min(_SPAN * typical_length, _LONGEST_SPAN) / (taps - 1)
    return _VIEWS[view], taps, max(1, int(widest ** (slot / (_SLOTS - 1))))


def _random_filters(promise: list[float], count: int, taps: int, dilation: int) -> nn.Conv1d:
    """Draw filters that each read a few channels, in proportion to those channels' promise."""
    channels = len(promise)
    weight = torch.randn(count, channels, taps)
    weight -= weight.mean(dim=2, keepdim=True) * (torch.rand(count, 1, 1) < _BALANCED_SHARE)
    mixed = (min(channels, _MOST_CHANNELS) + 1) ** torch.rand(count, 1)  # mostly few
    order = torch.tensor(promise).float().expand(count, -1).multinomial(channels)
    wanted = mixed.floor().clamp(max=round(sum(promise)))
    weight *= (order.argsort(dim=1) < wanted)[..., None]
    return _fixed(weight, dilation)


def _two_taps(channels: int, older: float, newer: float, dilation: int) -> nn.Conv1d:
    return _fixed(torch.eye(channels)[..., None] * torch.tensor([older, newer]), dilation)


def _fixed(weight: Tensor, dilation: int) -> nn.Conv1d:
    count, channels, taps = weight.shape
    convolution = nn.Conv1d(channels, count, taps, dilation=dilation, bias=False)
    convolution.weight = nn.Parameter(weight)
    return convolution
