"""Teaches a label for each step from labelled sequences, by playing them one after another."""

from itertools import pairwise
from math import ceil

import numpy as np
import torch
from torch import Tensor

from tcn_model.data.dataset import Dataset
from tcn_model.training.examples import Batch

_LONGEST_WHOLE, _LONGEST_PIECE = 2048, 1024  # steps
_SEQUENCES_IN_A_STREAM = 4
_REPEATED_SHARE = 0.8  # of sequences go beside others of their class
_TRIMMED_SHARE, _MOST_TRIMMED = 0.3, 0.25  # of ends, and of a sequence at each
_GLIDING_SHARE, _LONGEST_GLIDE = 0.5, 0.2  # of joins, and of the sequence after each


def in_short_pieces(dataset: Dataset) -> Dataset:
    """Minutes of one activity would give few joins to learn from, and nothing to hold out."""
    spans = []
    for index, length in enumerate(dataset.lengths()):
        count = ceil(length / _LONGEST_PIECE) if length > _LONGEST_WHOLE else 1
        cuts = np.linspace(0, length, count + 1, dtype=int).tolist()
        spans += [(index, start, end) for start, end in pairwise(cuts)]
    return dataset.pieces(spans)


def join(batch: Batch) -> Batch:
    """The sequences end to end, cut anywhere into a few streams, with a target for each step.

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
    """A random order in which a class often follows itself, as it does when an activity lasts."""
    classes = torch.unique(targets, dim=0, return_inverse=True)[1]
    with_class, alone, is_repeated = torch.rand(3, len(targets))
    return torch.where(is_repeated < _REPEATED_SHARE, with_class[classes], alone).argsort()


def _trim(lengths: Tensor) -> Tensor:
    return _now_and_then(_TRIMMED_SHARE, _MOST_TRIMMED * lengths).long()


def _gliding_in(sequences: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """Some sequences set out from the last step of the one before."""
    before = sequences[torch.arange(len(ends)), ends - 1].roll(1, dims=0)[:, None]
    glides = _now_and_then(_GLIDING_SHARE, _LONGEST_GLIDE * (ends - starts))
    steps_in = torch.arange(sequences.shape[1]) - starts[:, None] + 1
    pull = (1 - steps_in / (glides[:, None] + 1)).clamp(0, 1)  # [batch, time]
    return sequences + pull[..., None] * (before - sequences).nan_to_num()  # gaps stay


def _now_and_then(share: float, most: Tensor) -> Tensor:
    """Up to `most` for this share of its entries, and zero for the others."""
    return most * torch.rand(len(most)) * (torch.rand(len(most)) < share)
