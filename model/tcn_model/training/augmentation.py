"""Random changes to a batch that should leave its labels alone."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tcn_model.spec import ChannelStatistics, Description
from tcn_model.training.examples import Batch, Examples

Augmentation = Callable[[Batch], Batch]

_WARP_SEGMENTS = 4
_WARP_SPREAD = 0.2
_GAIN_SPREAD = 0.1
_DRIFT_STEPS = 256
_DRIFT_MARGIN = 1.5  # the future drifts further than the training data did


def choose_augmentation(examples: Examples, description: Description) -> Augmentation:
    if description.statistics is None:
        return ForgetTokens(examples, description)
    if examples.labels.per_step:
        return Drift(examples)
    return WarpAndGain(description.statistics, share=0.5)


class WarpAndGain:
    """Plays a share of the sequences faster here and slower there, and louder or softer."""

    def __init__(self, statistics: ChannelStatistics, share: float) -> None:
        self._mean = torch.tensor(statistics.mean)
        self._share = share

    def __call__(self, batch: Batch) -> Batch:
        steps = self._warped(batch.sequences, batch.lengths)
        gain = _GAIN_SPREAD * self._draws(len(steps), steps.shape[2])[:, None]
        return batch._replace(sequences=steps + (steps - self._mean) * gain)

    def _warped(self, steps: Tensor, lengths: Tensor) -> Tensor:
        last = (lengths - 1)[:, None]
        paces = (_WARP_SPREAD * self._draws(len(steps), _WARP_SEGMENTS)).exp()
        knots = functional.pad(paces.cumsum(dim=1) / paces.sum(dim=1, keepdim=True), (1, 0))
        along = torch.arange(steps.shape[1]).minimum(last) / last.clamp(min=1)  # 0 to 1
        times = _interpolate(knots[..., None], along * _WARP_SEGMENTS)[..., 0] * last
        return _interpolate(steps, times.minimum(last))

    def _draws(self, rows: int, columns: int) -> Tensor:
        return torch.randn(rows, columns) * (torch.rand(rows, 1) < self._share)


def _interpolate(steps: Tensor, times: Tensor) -> Tensor:
    """[batch, time, channels] at the fractional [batch, times]."""
    rows = torch.arange(len(steps))[:, None]
    before, after = steps[rows, times.long()], steps[rows, times.ceil().long()]
    blended = before.lerp(after, times.frac()[..., None])
    return torch.where(blended.isnan(), steps[rows, times.round().long()], blended)  # gaps stay


class Drift:
    """Moves each channel's level by about as much as it wanders while the label stays the same.

    A steady channel keeps its level, and with it all that the level says about the label.
    """

    def __init__(self, examples: Examples) -> None:
        codes = examples.labels.codes
        if examples.labels.multi_label:
            codes = np.unique(np.packbits(codes, axis=1), axis=0, return_inverse=True)[1]
        steps = torch.from_numpy(np.concatenate(examples.sequences)).double()
        kinds = torch.from_numpy(codes.astype(np.int64))
        unexplained = steps - _group_means(steps, kinds)[kinds]
        slow = _group_means(unexplained, torch.arange(len(steps)) // _DRIFT_STEPS)
        self._spread = _DRIFT_MARGIN * slow.square().nanmean(dim=0).sqrt().nan_to_num().float()

    def __call__(self, batch: Batch) -> Batch:
        offsets = self._spread * torch.randn(len(batch.sequences), 1, len(self._spread))
        return batch._replace(sequences=batch.sequences + offsets)


def _group_means(values: Tensor, groups: Tensor) -> Tensor:
    empty = values.new_zeros(int(groups.max()) + 1, values.shape[1])
    counts = empty.index_add(0, groups, values.isfinite().to(values.dtype))
    return empty.index_add(0, groups, values.nan_to_num()) / counts


class ForgetTokens:
    """Takes a rare token for an unknown one now and then, which is how that gets its meaning."""

    def __init__(self, examples: Examples, description: Description) -> None:
        tokens = np.concatenate(examples.sequences)
        counts = np.bincount(tokens, minlength=len(description.vocabulary or ()))
        self._chance = 0.25 / (0.25 + torch.from_numpy(counts))
        self._targets_too = description.predicts_next_token

    def __call__(self, batch: Batch) -> Batch:
        targets = self._forget(batch.targets) if self._targets_too else batch.targets
        return Batch(self._forget(batch.sequences), batch.lengths, targets)

    def _forget(self, tokens: Tensor) -> Tensor:
        return tokens.masked_fill(torch.rand(tokens.shape) < self._chance[tokens], 0)
