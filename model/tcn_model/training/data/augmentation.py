"""Changes each batch at random: by warps, shifts and gaps, and by joining it into streams."""

from collections.abc import Callable, Sequence
from math import ceil

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from tcn_model.arrays import Steps
from tcn_model.data.labels.classes import UNLABELLED
from tcn_model.spec import ChannelStatistics, Description
from tcn_model.training.data.examples import Batch, Examples, padded
from tcn_model.training.network.tcn import real_steps
from tcn_model.training.recipes import Recipe

Augmentation = Callable[[Batch], Batch]

_WARP_SEGMENTS = 4
_WARP_SPREAD = 0.2
_GAIN_SPREAD = 0.1
_LOUDNESS_SPREAD = 0.2
_PITCH_SPREAD, _PACE_SPREAD = 0.03, 0.1
_ECHOES, _ECHO_SPREAD, _FLIPPED_SHARE = 3, 0.7, 0.35
_DRIFT_STEPS = 128
_MEDIAN_TO_SPREAD = 1.48  # for a normal distribution
_DRIFT_MARGIN = 2.5  # the future drifts further than the training data did
_SCATTER_SHARE = 0.75  # of that which the data shows

_SCATTERED_SHARE, _OUTAGE_SHARE, _HOLE_SHARE = 0.25, 0.5, 0.25  # of sequences
_MOST_SCATTERED = 0.4  # of a sequence's values
_LONGEST_OUTAGE, _LONGEST_HOLE = 4, 0.4  # in lengths of the sequence

_SEQUENCES_IN_A_STREAM = 4
_REPEATED_SHARE = 0.8  # of sequences go beside others of their class
_TRIMMED_SHARE, _MOST_TRIMMED = 0.3, 0.25  # of ends, and of a sequence at each
_GLIDING_SHARE, _LONGEST_GLIDE = 0.5, 0.2  # of joins, and of the sequence after each


def choose_augmentations(
    examples: Examples, description: Description, recipe: Recipe
) -> list[Augmentation]:
    """Choose the changes that suit the data, in the order in which they apply."""
    chosen = _for_the_kind_of_data(examples, description, recipe) if recipe.augment else []
    if recipe.augment and recipe.streaming and description.statistics:
        chosen.append(Shift(_scatter_within_classes(examples), description.statistics))
    if recipe.augment and recipe.distort and description.statistics:
        chosen.append(Distort(description.statistics, recipe.stride))
    return chosen + [drop_out] * recipe.allow_gaps + [join] * recipe.streaming


def _for_the_kind_of_data(
    examples: Examples, description: Description, recipe: Recipe
) -> list[Augmentation]:
    statistics, per_step = description.statistics, examples.labels.per_step
    if statistics is None:
        return [ForgetTokens(examples, description)]
    if recipe.bands:
        return [vary_pitch(statistics, per_step)]
    if not per_step:
        return [WarpAndGain(statistics, share=0.5)]
    shift = Shift(_drift(examples, statistics), statistics)
    return (
        [TempoAndGain(statistics, _PACE_SPREAD, per_step), shift] if recipe.stride > 1 else [shift]
    )


def vary_pitch(statistics: ChannelStatistics, per_step: bool) -> Augmentation:
    return TempoAndGain(statistics, _PITCH_SPREAD, per_step)


def altered(steps: Steps, alter: Augmentation) -> Steps:
    """Make an altered copy of one sequence."""
    copy: Steps = alter(Batch(*padded([steps]), torch.empty(0))).sequences[0].numpy()
    return copy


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


class TempoAndGain:
    """Plays each sequence at another pace and loudness, as another machine or person would give it.

    Unlike a warp, one pace throughout keeps a rhythm's shape, and a spectrum's.
    """

    def __init__(self, statistics: ChannelStatistics, tempo: float, per_step: bool) -> None:
        self._centre = torch.tensor(statistics.mean) * _has_level(statistics)
        self._tempo, self._per_step = tempo, per_step

    def __call__(self, batch: Batch) -> Batch:
        steps, lengths, targets = batch
        last, paces = (lengths - 1)[:, None], (self._tempo * torch.randn(len(steps), 1)).exp()
        played = lengths.minimum((last / paces)[:, 0].long() + 1)
        if (lengths == lengths[0]).all():  # and so they stay, since padding is slow to mask
            played = played.min().expand(len(played))
        times = (torch.arange(int(played.max())) * paces).minimum(last)
        if self._per_step:
            rows = (lengths.cumsum(0) - lengths)[:, None] + times.round().long()
            targets = targets[rows[real_steps(played, times.shape[1])]]
        gain = (_LOUDNESS_SPREAD * torch.randn(len(steps), 1, 1)).exp()
        steps = (_interpolate(steps, times) - self._centre) * gain + self._centre
        return Batch(steps, played, targets)


class Distort:
    """Gives each sequence another waveform, by faint echoes and a change of sign.

    That is what another body or another place for the sensor does. No one shape then names a class,
    so the network learns how a beat differs from those around it.
    """

    def __init__(self, statistics: ChannelStatistics, reach: int) -> None:
        self._centre, self._reach = torch.tensor(statistics.mean), reach

    def __call__(self, batch: Batch) -> Batch:
        signal = batch.sequences - self._centre
        count, time, _ = signal.shape
        known, changed = signal.nan_to_num(), signal
        for _ in range(_ECHOES):
            lags = torch.randint(-self._reach, self._reach + 1, (count, 1))
            places = (torch.arange(time) - lags).clamp(min=0).minimum(batch.lengths[:, None] - 1)
            changed = changed + _ECHO_SPREAD * torch.randn(count, 1, 1) * _read(known, places)
        sizes = [
            one.nan_to_num().std(dim=1, keepdim=True, correction=0) for one in (known, changed)
        ]
        signs = 1 - 2 * (torch.rand(count, 1, 1) < _FLIPPED_SHARE)
        gain = signs * sizes[0] / sizes[1].clamp(min=1e-30)
        return batch._replace(sequences=changed * gain + self._centre)


def _has_level(statistics: ChannelStatistics) -> Tensor:
    """Tell which channels may be shifted. In one that spans decades, that swamps quiet parts."""
    compressed = {one.channel for one in statistics.compressions or ()}
    return torch.tensor([channel not in compressed for channel in range(len(statistics.mean))])


def _interpolate(steps: Tensor, times: Tensor) -> Tensor:
    """Read [batch, time, channels] at the fractional [batch, times]."""
    blended = _read(steps, times).lerp(_read(steps, times.ceil()), times.frac()[..., None])
    if blended.sum().isnan():  # gaps stay, and don't spread
        return torch.where(blended.isnan(), _read(steps, times.round()), blended)
    return blended


def _read(steps: Tensor, places: Tensor) -> Tensor:
    return steps.gather(1, places.long()[..., None].expand(-1, -1, steps.shape[2]))


class Shift:
    """Moves each channel's level, by a normal draw for each sequence."""

    def __init__(self, spread: Tensor, statistics: ChannelStatistics) -> None:
        self._spread = spread * _has_level(statistics)

    def __call__(self, batch: Batch) -> Batch:
        offsets = self._spread * torch.randn(len(batch.sequences), 1, len(self._spread))
        return batch._replace(sequences=batch.sequences + offsets)


def _drift(examples: Examples, statistics: ChannelStatistics) -> Tensor:
    """Choose each channel's shift, from how far it wanders while nothing is happening.

    A steady channel keeps its level, and with it all that the level says about the label.
    """
    kinds = _kinds(examples) - UNLABELLED  # most steps may have no label, and be at rest
    usual = torch.from_numpy(np.concatenate(examples.sequences))[kinds == kinds.bincount().argmax()]
    levels = torch.stack([_median(part) for part in torch.split(usual, _DRIFT_STEPS)])
    spread = torch.tensor(statistics.spread)
    wander = _robust_spread(levels - _median(levels)) / spread
    return _DRIFT_MARGIN * wander.clamp(max=1).square() * spread


def _scatter_within_classes(examples: Examples) -> Tensor:
    """Measure how far the levels of one class's sequences lie apart.

    Left as they are, those levels would name each sequence within a step or two, and the network
    would never learn to gather evidence over the rest.
    """
    levels = torch.stack([torch.tensor(steps).nanmean(dim=0) for steps in examples.sequences])
    kinds = _kinds(examples)
    centres = [levels[kinds == kind].nanmean(dim=0) for kind in range(int(kinds.max()) + 1)]
    return _SCATTER_SHARE * _robust_spread(levels - torch.stack(centres)[kinds])


def _kinds(examples: Examples) -> Tensor:
    """Number each row's label, or set of labels."""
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


def drop_out(batch: Batch) -> Batch:
    """Make a device's gaps: single values, whole channels for a while, and whole steps."""
    sequences, lengths = batch.sequences, batch.lengths
    count, time, channels = sequences.shape
    has_scattered, has_outage, has_hole = (
        torch.rand(count, 1, 1) < share for share in (_SCATTERED_SHARE, _OUTAGE_SHARE, _HOLE_SHARE)
    )
    scattered = torch.rand(sequences.shape) < _MOST_SCATTERED * torch.rand(count, 1, 1)
    # One channel at least, and others with it now and then; but never all, which is a hole.
    ranks = torch.rand(count, 1, channels).argsort(dim=2)
    failed = (ranks < channels / 2 * torch.rand(count, 1, 1).square()) & (channels > 1)
    lost = (
        (has_scattered & scattered)
        | (has_outage & failed & _stretches(lengths, time, _LONGEST_OUTAGE))
        | (has_hole & _stretches(lengths, time, _LONGEST_HOLE))
    )
    return batch._replace(sequences=sequences.masked_fill(lost, torch.nan))


def with_dropouts(sequences: Sequence[Steps], crop: int = 0) -> list[Steps]:
    """Copy the sequences with gaps. With `crop`, gaps come as they do in crops of that size."""
    copies = []
    for steps in sequences:
        pieces = np.split(steps, range(crop, len(steps), crop)) if crop else [steps]
        altered = drop_out(Batch(*padded(pieces), torch.empty(0))).sequences
        copies.append(altered.flatten(0, 1)[: len(steps)].numpy())
    return copies


def _stretches(lengths: Tensor, time: int, longest: float) -> Tensor:
    """Draw a stretch of each sequence, which may run over an end, as bool [batch, time, 1]."""
    middles, sizes = torch.rand(2, len(lengths), 1) * lengths[:, None]
    return torch.lt((torch.arange(time) + 0.5 - middles).abs(), longest * sizes / 2)[..., None]


def join(batch: Batch) -> Batch:
    """Lay the sequences end to end, and cut them into a few streams with a target for each step.

    Ends are trimmed and joins smoothed at random. Otherwise the network would learn to count
    steps and to wait for a jump, and a real stream offers neither.
    """
    order = _with_repeats(batch.targets)
    sequences, lengths, targets = (tensor[order] for tensor in batch)
    starts, ends = _trim(lengths), lengths - _trim(lengths)
    if sequences.is_floating_point():
        sequences = _gliding_in(sequences, starts, ends)
    time = torch.arange(sequences.shape[1])
    steps = sequences[(time >= starts[:, None]) & (time < ends[:, None])]
    targets = targets.repeat_interleave(ends - starts, dim=0)

    streams = ceil(len(lengths) / _SEQUENCES_IN_A_STREAM)
    length = len(steps) // streams
    kept = streams * length
    cut = steps[:kept].view(streams, length, *steps.shape[1:])
    return Batch(cut, torch.full([streams], length), targets[:kept])


def _with_repeats(targets: Tensor) -> Tensor:
    """Draw an order in which a class often follows itself, as it does when an activity lasts."""
    classes = torch.unique(targets, dim=0, return_inverse=True)[1]
    with_class, alone, is_repeated = torch.rand(3, len(targets))
    return torch.where(is_repeated < _REPEATED_SHARE, with_class[classes], alone).argsort()


def _trim(lengths: Tensor) -> Tensor:
    return _now_and_then(_TRIMMED_SHARE, _MOST_TRIMMED * lengths).long()


def _gliding_in(sequences: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """Make some sequences set out from the last step of the one before."""
    before = sequences[torch.arange(len(ends)), ends - 1].roll(1, dims=0)[:, None]
    glides = _now_and_then(_GLIDING_SHARE, _LONGEST_GLIDE * (ends - starts))
    steps_in = torch.arange(sequences.shape[1]) - starts[:, None] + 1
    pull = (1 - steps_in / (glides[:, None] + 1)).clamp(0, 1)  # [batch, time]
    return sequences + pull[..., None] * (before - sequences).nan_to_num()  # gaps stay


def _now_and_then(share: float, most: Tensor) -> Tensor:
    """Draw up to `most` for this share of its entries, and zero for the others."""
    return most * torch.rand(len(most)) * (torch.rand(len(most)) < share)
