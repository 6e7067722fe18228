"""Shares out a score among the cells of a grid, [stretches, channels], in few measurements.

A walk starts with every cell hidden and shows them one by one. A cell earns what the score gains as
it appears, so the shares add up to the whole gain, as Shapley values do. Each walk has a twin that
goes the other way: where either of two cells would do, each then earns half. Hiding one cell at a
time would give nothing to both.

Only some points of a walk are measured: first evenly spaced ones, then those that halve the legs
on which the score moved most. The cells of one leg share its gain equally.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from tcn_model.arrays import Array, Indices

Score = Callable[[Array], Array]  # bool [measurements, stretches, channels] to [measurements]

_MOST_GROUPS = 16  # of channels; a walk goes along all of time for one group, then for the next
_ROUNDS = 12  # of halving
_CURIOSITY = 0.25  # a long leg may hide gains and losses that cancel, so its length counts too


def share_out(
    score: Score, shape: tuple[int, int], ends: tuple[float, float], walks: int, points: int
) -> Array:
    """Give each cell its share, by measuring `points` on each walk.

    `ends` is the score with no cell shown and with all.
    """
    team = [_Walk(turns, ends) for turns in _orders(shape, walks)]
    cells = shape[0] * shape[1]
    points = min(points, cells - 1)
    first = points if points == cells - 1 else points // 2
    # As many legs for each group, so that none of them straddles two.
    groups = min(shape[1], _MOST_GROUPS)
    legs = (first + 1) // groups * groups or first + 1
    _measure(score, team, [np.arange(1, legs) * cells // legs] * walks)
    for before, after in pairwise(np.linspace(legs - 1, points, _ROUNDS + 1, dtype=int)):
        _measure(score, team, [walk.midpoints(after - before) for walk in team])
    shares: Array = np.mean([walk.shares() for walk in team], axis=0)
    return shares


class _Walk:
    def __init__(self, turns: Indices, ends: tuple[float, float]) -> None:
        self.turns = turns  # [stretches, channels]: how many cells appear before each
        self._points = np.array([0, turns.size])  # how many were shown at each measurement
        self._scores = np.array(ends)

    def record(self, points: Indices, scores: Array) -> None:
        places = np.searchsorted(self._points, np.sort(points))
        self._points = np.insert(self._points, places, np.sort(points))
        self._scores = np.insert(self._scores, places, scores[np.argsort(points)])

    def midpoints(self, count: int) -> Indices:
        lengths, moves = np.diff(self._points), np.abs(np.diff(self._scores))
        interest = moves + _CURIOSITY * moves.sum() * lengths / self.turns.size
        legs = np.argsort(-interest, kind="stable")
        legs = legs[lengths[legs] > 1][:count]
        midpoints: Indices = self._points[legs] + lengths[legs] // 2
        return midpoints

    def shares(self) -> Array:
        lengths = np.diff(self._points)
        shares: Array = np.repeat(np.diff(self._scores) / lengths, lengths)[self.turns]
        return shares


def _measure(score: Score, team: list[_Walk], points: list[Indices]) -> None:
    """Measure all the walks' points in one call, which makes for larger batches."""
    if not any(map(len, points)):
        return
    shown = [walk.turns < own[:, None, None] for walk, own in zip(team, points, strict=True)]
    scores = np.split(score(np.concatenate(shown)), np.cumsum(list(map(len, points)))[:-1])
    for walk, own, measured in zip(team, points, scores, strict=True):
        walk.record(own, measured)


def _orders(shape: tuple[int, int], walks: int) -> Iterator[Indices]:
    """Yield the order in which each walk shows the cells, and then its twin's.

    A walk starts at some stretch, runs on in time and wraps round, because scattered cells would
    make edges that no signal has.
    """
    stretches, channels = shape
    random = np.random.default_rng(0)
    time, channel = np.indices(shape)
    for pair in range(walks // 2):
        place = random.permutation(channels)[channel]
        group = place * min(channels, _MOST_GROUPS) // channels
        moment = (time - 2 * pair * stretches // walks) % stretches
        order = np.lexsort((place.ravel(), moment.ravel(), group.ravel()))
        turns = np.argsort(order).reshape(shape)
        yield turns
        yield turns.size - 1 - turns
