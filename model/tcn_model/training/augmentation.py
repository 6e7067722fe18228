"""Random changes to a batch that should leave its labels alone."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tcn_model.spec import ChannelStatistics, Description
from tcn_model.training.dropouts import drop_out
from tcn_model.training.examples import Batch, Examples
from tcn_model.training.recipes import Recipe
from tcn_model.training.streaming import join

Augmentation = Callable[[Batch], Batch]

_WARP_SEGMENTS = 4
_WARP_SPREAD = 0.2
_GAIN_SPREAD = 0.1
_DRIFT_STEPS = 128
_MEDIAN_TO_SPREAD = 1.48  # for a normal distribution
_DRIFT_MARGIN = 2.5  # the future drifts further than the training data did
_SCATTER_SHARE = 0.75  # of that which the data shows


def choose_augmentations(
    examples: Examples, description: Description, recipe: Recipe
) -> list[Augmentation]:
    """In the order in which they apply."""
    chosen = [_for_the_kind_of_data(examples, description)] if recipe.augment else []
    if recipe.augment and recipe.streaming and description.statistics:
        chosen.append(Shift(_scatter_within_classes(examples), description.statistics))
    return chosen + [drop_out] * recipe.allow_gaps + [join] * recipe.streaming


def _for_the_kind_of_data(examples: Examples, description: Description) -> Augmentation:
    if description.statistics is None:
        return ForgetTokens(examples, description)
    if examples.labels.per_step:
        return Shift(_drift(examples, description.statistics), description.statistics)
    return WarpAndGain(description.statistics, share=0.5)


class WarpAndGain:
    """Plays a share of the sequences faster here and slower there, and louder or softer."""

    def __init__(self, statistics: ChannelStatistics, share: float) -> None:
        self._centre = torch.tensor(statistics.mean) * _has_level(statistics)
        self._share = share

    def __call__(self, batch: Batch) -> Batch:
        steps = self._warped(batch.sequences, batch.lengths)
        gain = _GAIN_SPREAD * self._draws(len(steps), steps.shape[2])[:, None]
        return batch._replace(sequences=steps + (steps - self._centre) * gain)

    def _warped(self, steps: Tensor, lengths: Tensor) -> Tensor:
        last = (lengths - 1)[:, None]
        paces = (_WARP_SPREAD * self._draws(len(steps), _WARP_SEGMENTS)).exp()
        knots = functional.pad(paces.cumsum(dim=1) / paces.sum(dim=1, keepdim=True), (1, 0))
        along = torch.arange(steps.shape[1]).minimum(last) / last.clamp(min=1)  # 0 to 1
        times = _interpolate(knots[..., None], along * _WARP_SEGMENTS)[..., 0] * last
        return _interpolate(steps, times.minimum(last))

    def _draws(self, rows: int, columns: int) -> Tensor:
        return torch.randn(rows, columns) * (torch.rand(rows, 1) < self._share)


def _has_level(statistics: ChannelStatistics) -> Tensor:
    """A channel that spans decades is sized from zero: an offset would swamp its quiet parts."""
    compressed = {one.channel for one in statistics.compressions or ()}
    return torch.tensor([channel not in compressed for channel in range(len(statistics.mean))])


def _interpolate(steps: Tensor, times: Tensor) -> Tensor:
    """[batch, time, channels] at the fractional [batch, times]."""
    rows = torch.arange(len(steps))[:, None]
    before, after = steps[rows, times.long()], steps[rows, times.ceil().long()]
    blended = before.lerp(after, times.frac()[..., None])
    return torch.where(blended.isnan(), steps[rows, times.round().long()], blended)  # gaps stay


class Shift:
    """Moves each channel's level, by a normal draw for each sequence."""

    def __init__(self, spread: Tensor, statistics: ChannelStatistics) -> None:
        self._spread = spread * _has_level(statistics)

    def __call__(self, batch: Batch) -> Batch:
        offsets = self._spread * torch.randn(len(batch.sequences), 1, len(self._spread))
        return batch._replace(sequences=batch.sequences + offsets)


def _drift(examples: Examples, statistics: ChannelStatistics) -> Tensor:
    """The more a channel wanders while nothing is happening, the further it is moved.

    A steady channel keeps its level, and with it all that the level says about the label.
    """
    kinds = _kinds(examples)
    usual = torch.from_numpy(np.concatenate(examples.sequences))[kinds == kinds.bincount().argmax()]
    levels = torch.stack([_median(part) for part in torch.split(usual, _DRIFT_STEPS)])
    spread = torch.tensor(statistics.spread)
    wander = _robust_spread(levels - _median(levels)) / spread
    return _DRIFT_MARGIN * wander.clamp(max=1).square() * spread


def _scatter_within_classes(examples: Examples) -> Tensor:
    """How far the levels of one class's sequences lie apart.

    Left as they are, those levels would name each sequence within a step or two, and the network
    would never learn to gather evidence over the rest.
    """
    levels = torch.stack([torch.tensor(steps).nanmean(dim=0) for steps in examples.sequences])
    kinds = _kinds(examples)
    centres = [levels[kinds == kind].nanmean(dim=0) for kind in range(int(kinds.max()) + 1)]
    return _SCATTER_SHARE * _robust_spread(levels - torch.stack(centres)[kinds])


def _kinds(examples: Examples) -> Tensor:
    """A number for each row's label, or set of labels."""
    codes = examples.labels.codes
    if examples.labels.multi_label:
        codes = np.unique(np.packbits(codes, axis=1), axis=0, return_inverse=True)[1]
    return torch.tensor(codes).long()


def _robust_spread(deviations: Tensor) -> Tensor:
    return _MEDIAN_TO_SPREAD * _median(deviations.abs()).nan_to_num()


def _median(rows: Tensor) -> Tensor:
    return rows.nanmedian(dim=0).values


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
