"""Takes a part of the data, where all of it would cost too much."""

from collections.abc import Sequence

import numpy as np

from tcn_model.arrays import Indices

_FEWEST = 2


def as_many_as_fit(order: Indices, sizes: Sequence[int] | Indices, most: float) -> Indices:
    """The first of `order` whose sizes add up to no more than `most`, but at least two."""
    count = np.searchsorted(np.take(sizes, order).cumsum(), most, "right")
    return order[: max(_FEWEST, int(count))]
