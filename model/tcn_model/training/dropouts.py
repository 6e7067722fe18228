"""Makes the gaps that a device leaves when it loses values, a sensor, or its connection."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from tcn_model.arrays import Steps
from tcn_model.training.examples import Batch, padded

_SCATTERED_SHARE, _OUTAGE_SHARE, _HOLE_SHARE = 0.25, 0.5, 0.25  # of sequences
_MOST_SCATTERED = 0.4  # of a sequence's values
_LONGEST_OUTAGE, _LONGEST_HOLE = 4, 0.4  # in lengths of the sequence


def drop_out(batch: Batch) -> Batch:
    """Loses single values, whole channels for a while, and whole steps for a while."""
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
    """Copies, for what is fitted in one go. With `crop`, gaps come as they do in such crops."""
    copies = []
    for steps in sequences:
        pieces = np.split(steps, range(crop, len(steps), crop)) if crop else [steps]
        altered = drop_out(Batch(*padded(pieces), torch.empty(0))).sequences
        copies.append(altered.flatten(0, 1)[: len(steps)].numpy())
    return copies


def _stretches(lengths: Tensor, time: int, longest: float) -> Tensor:
    """One in each sequence, which may run over either end, as bool [batch, time, 1]."""
    middles, sizes = torch.rand(2, len(lengths), 1) * lengths[:, None]
    return torch.lt((torch.arange(time) + 0.5 - middles).abs(), longest * sizes / 2)[..., None]
