"""Names for the arrays that pass between modules."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Floats = NDArray[np.float32]
type Indices = NDArray[np.int64]
type Records = Any  # a structured array, or one record, whose fields Numba reads as attributes
type Steps = NDArray[Any]  # float32 [time, channels], or int64 [time] for tokens

# Leaves a factor of 1e20 for the network's gain before float32 overflows.
LARGEST_VALUE = 1e18


def as_floats(steps: Steps) -> Floats:
    """Steps in the one form that compiled loops take. A token's id is two values, to be moved only.

    Any other type, layout or mutability would have them compiled again.
    """
    steps = steps if steps.flags.carray else steps.copy()
    return steps if steps.ndim == 2 else steps.view(np.float32).reshape(-1, 2)


def whole_rows(rows: Array) -> Array:
    """A view of a matrix with each row as one value, which NumPy moves the faster."""
    return rows.view(f"V{rows.strides[0]}")[:, 0]
