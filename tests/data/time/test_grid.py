"""The rule that turns timed readings into steps."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tcn_model.data.time.grid import AFTER_HOLE, HELD, READ, Grid

START = 1.7e9


def gridded(times, readings, period=1.0, intervals=None, **options):
    readings = np.float32(readings).reshape(len(times), -1)
    intervals = np.zeros(readings.shape[1]) if intervals is None else np.array(intervals, float)
    return Grid(period, intervals, **options).take(np.array(times, float), readings, is_last=True)


def unruly(random):
    """Readings that jitter, bunch, stall, repeat and come late, of channels at their own rates."""
    count, channels = random.integers(1, 400), random.integers(1, 4)
    moves = random.choice([0.1, 0.5, 1, 1.02, 3]) * random.uniform(0.7, 1.3, count)
    moves *= random.choice([1, 0, -2, 3, 40], count, p=[0.9, 0.03, 0.02, 0.03, 0.02])
    readings = random.standard_normal((count, channels), np.float32)
    intervals = random.choice([0, 0, 2, 7.0], channels)
    readings[random.random(readings.shape) < np.where(intervals, 0.7, 0.05)] = np.nan
    return START + moves.cumsum(), readings, intervals


@pytest.mark.parametrize("seed", range(4))
def test_the_steps_are_the_same_for_any_chunking(seed):
    random = np.random.default_rng(seed)
    for _ in range(50):
        times, readings, intervals = unruly(random)
        settings = 1, intervals, random.choice([None, 0.5, 3]), random.random() < 0.5
        whole = Grid(*settings).take(times, readings)
        cuts = np.flatnonzero(random.random(len(times)) < random.choice([0.02, 0.3, 1]))
        grid = Grid(*settings)
        chunks = [grid.take(times[a:b], readings[a:b]) for a, b in pairwise([0, *cuts, len(times)])]
        for field in ("steps", "times", "kinds"):
            pieces = [getattr(chunk, field) for chunk in chunks]
            assert_array_equal(np.concatenate(pieces), getattr(whole, field))
        assert sum(chunk.late for chunk in chunks) == whole.late
        assert len(whole.steps) <= Grid(*settings).room_for(times)
        assert (np.diff(whole.times) > 0).all()


def test_sending_readings_again_changes_nothing():
    times, readings, intervals = unruly(np.random.default_rng(5))
    grid = Grid(1, intervals)
    grid.take(times, readings)
    again = grid.take(times, readings)
    assert (len(again.steps), again.late) == (0, len(times))


@pytest.mark.parametrize("drift", [0.99, 1, 1.01])
def test_readings_at_the_rate_are_a_step_each_despite_jitter_and_drift(drift):
    random = np.random.default_rng(0)
    times = START + (np.arange(20_000) * drift + random.uniform(-0.15, 0.15, 20_000)) / 50
    readings = random.standard_normal((20_000, 2), np.float32)
    found = gridded(times, readings, 1 / 50)
    assert_array_equal(found.steps, readings)
    assert_array_equal(found.times, times)


@pytest.mark.parametrize("factor", [2, 3, 10, 48])
def test_faster_readings_are_averaged(factor):
    readings = np.random.default_rng(0).standard_normal(1 + 300 * factor)
    found = gridded(START + np.arange(len(readings)) / factor, readings, usual=1 / factor)
    means = readings[1:].reshape(-1, factor).mean(axis=1)
    assert_allclose(found.steps[:, 0], [readings[0], *means], atol=1e-6)


@pytest.mark.parametrize("rate", [0.3, 0.8, 1.25, 2.5, 44.1 / 8])
def test_any_rate_gives_a_step_for_each_period(rate):
    times = np.arange(0, 5000, 1 / rate)
    assert len(gridded(times, np.ones(len(times))).steps) == pytest.approx(5000, rel=0.01)


def test_three_lost_readings_are_held_and_four_are_a_hole():
    found = gridded([0, 1, 5, 6, 11, 12], [10, 11, 15, 16, 21, 22])
    assert found.steps[:, 0].tolist() == [10, 11, 11, 11, 11, 15, 16, 21, 22]
    assert found.times.tolist() == [0, 1, 2, 3, 4, 5, 6, 11, 12]
    assert found.kinds.tolist() == [READ, READ, HELD, HELD, HELD, READ, READ, AFTER_HOLE, READ]


def test_unless_it_is_strict_a_grid_skips_lost_readings_and_still_holds_slow_ones():
    times = np.flatnonzero(np.random.default_rng(0).random(2000) > 0.05)
    assert_array_equal(gridded(times, times, is_strict=False).steps[:, 0], times)
    halved = gridded(2 * np.arange(1000), np.ones(1000), usual=2, is_strict=False)
    assert len(halved.steps) == pytest.approx(2000, abs=6)


def test_a_slow_channel_is_held_until_it_falls_silent_and_a_blank_in_a_quick_one_is_a_gap():
    quick, slow = np.arange(20.0), np.full(20, np.nan)
    quick[3], slow[[0, 2, 4]] = np.nan, [7, 8, 9]
    steps = gridded(np.arange(20), np.column_stack([quick, slow]), intervals=[0, 2]).steps
    assert_array_equal(steps[:, 0], quick)
    assert_array_equal(steps[:, 1], [7, 7, 8, 8] + [9] * 10 + [np.nan] * 6)
