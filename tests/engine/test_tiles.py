import numpy as np

from tcn_model.engine.tiles import Tiling


def test_tiles_hold_every_sequence_once_within_their_bounds():
    random = np.random.default_rng(0)
    tiling = Tiling(most_steps=500, most_padding=40)
    for _ in range(200):
        lengths = random.integers(1, random.choice([2, 30, 900]), random.integers(1, 80)).tolist()
        tiles = tiling.split(lengths)
        assert sorted(index for tile in tiles for index in tile) == list(range(len(lengths)))
        for tile in tiles:
            sizes = [lengths[index] for index in tile]
            assert sizes == sorted(sizes, reverse=True)
            assert len(tile) == 1 or len(tile) * sizes[0] <= 500
            assert len(tile) * sizes[0] - sum(sizes) <= 40
