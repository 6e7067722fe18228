"""Which streams get a cache when there are too few for all."""

import numpy as np

from tcn_model.engine import slots as lending

SLOTS = 500


class Pool:
    def __init__(self):
        self.pool, self.slots = np.zeros(1, lending.POOL), lending.new_slots(SLOTS + 1)
        self.pool["limit"] = SLOTS
        self.streams = {}

    def step(self, key):
        """Say whether the stream has the same slot as at its last step."""
        last, asked_at = self.streams.get(key, (lending.SCRATCH, 0))
        was_cached = last > 0 and self.slots[last]["key"] == key
        slot = lending.lend(self.pool, self.slots, last, key, asked_at)
        self.slots["is_lent"] = False
        self.streams[key] = slot, int(self.pool["clock"][0])
        return was_cached

    def cached_among(self, keys):
        return sum(map(self.step, keys))


def test_a_new_stream_soon_takes_the_cache_of_one_that_went_silent():
    pool = Pool()
    pool.cached_among(range(1, SLOTS + 1))
    assert [pool.step(9999) for _ in range(3)] == [False, False, True]
    assert pool.pool["held"] == SLOTS


def test_many_more_streams_than_caches_dont_take_them_from_each_other():
    pool, keys = Pool(), range(1, 4 * SLOTS)
    assert [pool.cached_among(keys) for _ in range(4)] == [0, SLOTS, SLOTS, SLOTS]
