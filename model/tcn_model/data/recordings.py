"""Puts recordings together from their files, and cuts them at holes and into windows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Array, Floats
from tcn_model.data.dataset import Dataset, Span
from tcn_model.data.time.clock import Clock
from tcn_model.data.time.grid import LONGEST_HOLD
from tcn_model.data.time.ordering import unsure_of_dates, usual_interval
from tcn_model.data.values import require_dense
from tcn_model.errors import DataError


class Origin(NamedTuple):
    """Where a sequence is from."""

    file: str
    id: str | None  # from a column or the file's name, and not made up
    is_named: bool = False  # by the file's name, as the user asked


class Track(NamedTuple):
    """Channels that are read together."""

    channels: Sequence[str]
    readings: Floats
    clock: Clock | None


def side_by_side(tracks: Sequence[Track], place: str) -> tuple[Track, dict[str, float]]:
    """Merge tracks into one, with NaN where a channel was not read.

    If their times differ, it also gives the usual time between each channel's readings.
    """
    channels = [name for track in tracks for name in track.channels]
    first, clocks = tracks[0], [track.clock for track in tracks if track.clock]
    if len(tracks) == 1:
        return first, {}
    if all(_are_in_step(first, track) for track in tracks[1:]):
        return Track(channels, np.hstack([track.readings for track in tracks]), first.clock), {}
    if len(clocks) < len(tracks) or len({clock.scale for clock in clocks}) > 1:
        lengths = ", ".join(f"{len(one.readings):,} of {one.channels[0]}" for one in tracks)
        raise DataError(
            f"{place}: expected as many readings of each channel, or times on one clock to line "
            f"them up by, got {lengths:.200}"
        )
    each = [one.distinct_times(len(own.readings)) for one, own in zip(clocks, tracks, strict=True)]
    each = [own.round(9) for own in each]  # or the same moment at two rates could be two
    times = np.unique(np.concatenate(each))
    require_dense(len(times) * len(channels), sum(one.readings.size for one in tracks), place)
    readings, column = np.full((len(times), len(channels)), np.nan, np.float32), 0
    intervals: dict[str, float] = {}
    for track, clock, own in zip(tracks, clocks, each, strict=True):
        rows = np.searchsorted(times, own)
        readings[rows, column : (column := column + len(track.channels))] = track.readings
        intervals |= dict.fromkeys(
            track.channels, usual_interval(np.diff(own)) or clock.period or 0
        )
    period = min((clock.period for clock in clocks if clock.period), default=None)
    return Track(channels, readings, replace(clocks[0], period=period, times=times)), intervals


def _are_in_step(track: Track, other: Track) -> bool:
    steps = np.arange(len(track.readings))
    if len(other.readings) != len(steps) or not (track.clock and other.clock):
        return len(other.readings) == len(steps)
    return np.array_equal(track.clock.at(steps), other.clock.at(steps))


def following_on(
    dataset: Dataset, origins: list[Origin], keys: Sequence[object]
) -> tuple[Dataset, list[Origin]]:
    """Join sequences that have one id and one key, where one goes on from another in time.

    A key of None joins nothing. Sequences whose times start again are different recordings with
    one number, and stay apart.
    """
    by_id = defaultdict(list)
    for index, (origin, key) in enumerate(zip(origins, keys, strict=True)):
        by_id[index if origin.id is None or key is None else (origin.id, key)].append(index)
    ids, runs = list(dataset.ids), []
    for own in by_id.values():
        origin = origins[own[0]]
        in_order = None if None in (origin.id, keys[own[0]]) else _in_order_of_time(dataset, own)
        for index in in_order or ():
            ids[index] = origin.id or ""
        runs += [in_order or own] if in_order or origin.is_named else [[index] for index in own]
    dataset = replace(dataset, ids=ids)
    if len(runs) == len(origins):
        return dataset, origins
    runs.sort(key=min)
    note = f"Joined {len(origins):,} parts that follow on, into {len(runs):,} by their ids."
    joined = replace(_end_to_end(dataset, runs), notes=(*dataset.notes, note))
    return joined, [origins[run[0]] for run in runs]


def _in_order_of_time(dataset: Dataset, indices: list[int]) -> list[int] | None:
    """Order sequences by time, unless they overlap by more than a few readings at their ends."""
    if (clocks := dataset.clocks) is None:
        return None
    scales = {clocks[at].scale for at in indices}
    if "unsure" in scales and len(indices) > 1:
        raise unsure_of_dates(dataset.locate(indices[0], 0))
    if len(scales) > 1:
        return None
    if len(indices) == 1:
        return indices if clocks[indices[0]].scale == "unix" else None
    spans = sorted((*clocks[at].span(len(dataset.sequences[at])), at) for at in indices)
    for (start, end, at), (next_start, next_end, _) in pairwise(spans):
        overlap = LONGEST_HOLD * (clocks[at].period or 0)
        if not (start < next_start >= end - overlap and end < next_end):
            return None
    return [index for _, _, index in spans]


def _end_to_end(dataset: Dataset, runs: list[list[int]]) -> Dataset:
    lengths, spans = dataset.lengths(), []
    for run in runs:
        spans.append((run[0], 0, lengths[run[0]]))
        spans += [
            (index, _repeated(dataset, last, index), lengths[index])
            for last, index in pairwise(run)
        ]
    parts = dataset.pieces(spans)
    firsts = np.cumsum([0, *map(len, runs)])
    own, starts = [slice(*bounds) for bounds in pairwise(firsts)], parts.bounds()[firsts]
    labels, clocks = parts.labels, parts.clocks
    return replace(
        parts,
        sequences=[np.concatenate(parts.sequences[one]) for one in own],
        ids=[dataset.ids[run[0]] for run in runs],
        locate=lambda sequence, step: parts.locate_end_to_end(starts[sequence] + step),
        labels=labels if labels is None or labels.per_step else labels.select(firsts[:-1]),
        groups=None if parts.groups is None else parts.groups[firsts[:-1]],
        clocks=clocks and [_one_clock(clocks[one], parts.lengths()[one]) for one in own],
    )


def _repeated(dataset: Dataset, last: int, index: int) -> int:
    """Count a sequence's first readings that the one before it has too, as at midnight."""
    if not dataset.clocks or _in_order_of_time(dataset, [last, index]) != [last, index]:
        return 0
    _, end = dataset.clocks[last].span(len(dataset.sequences[last]))
    times = dataset.clocks[index].at(np.arange(len(dataset.sequences[index])))
    return int(np.searchsorted(times, end, "right"))


def _one_clock(clocks: list[Clock], lengths: list[int]) -> Clock:
    if len(clocks) == 1:
        return clocks[0]
    each: list[Array] = []
    for clock, length in zip(clocks, lengths, strict=True):
        times = clock.at(np.arange(length))
        if each and times[0] <= each[-1][0]:  # each file counts from its own start
            times = times - times[0] + each[-1][-1] + (clock.period or 0)
        each.append(times)
    period = next((clock.period for clock in clocks if clock.period), None)
    return replace(clocks[0], period=period, times=np.maximum.accumulate(np.concatenate(each)))


def unbroken(dataset: Dataset) -> list[Span]:
    """List the stretches between holes."""
    holes = [clock.holes for clock in dataset.clocks or ()] or [()] * len(dataset.sequences)
    return [
        (index, start, end)
        for index, (length, own) in enumerate(zip(dataset.lengths(), holes, strict=True))
        for start, end in pairwise([0, *own, length])
    ]


def cut_at_holes(dataset: Dataset) -> Dataset:
    """Start afresh after each hole, as a stream does."""
    spans = unbroken(dataset)
    return dataset if len(spans) == len(dataset.sequences) else _as_parts(dataset, spans)


def in_windows(dataset: Dataset, window: int) -> Dataset:
    """Cut recordings into whole windows. One that has no room for any gives what it has."""
    spans = [
        (index, first, first + window)
        for index, start, end in unbroken(dataset)
        for first in range(start, end - window + 1, window)
    ]
    has_one = {index for index, _, _ in spans}
    spans += [span for span in unbroken(dataset) if span[0] not in has_one]
    return _as_parts(dataset, sorted(spans))


def _as_parts(dataset: Dataset, spans: list[Span]) -> Dataset:
    """Make pieces that keep their recordings' ids, and know where in them they start."""
    owners, starts, _ = np.array(spans).T
    earlier = 0 if dataset.first_steps is None else dataset.first_steps[owners]
    ids = [dataset.ids[index] for index in owners]
    return replace(dataset.pieces(spans), ids=ids, first_steps=starts + earlier)
