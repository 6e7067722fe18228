"""Names for the arrays that pass between modules."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.int64]
Steps: TypeAlias = NDArray[Any]  # float32 [time, channels], or int64 [time] for tokens

# Leaves a factor of 1e20 for the network's gain before float32 overflows.
LARGEST_VALUE = 1e18


def whole_rows(rows: Array) -> Array:
    """A view of a matrix with each row as one value, which NumPy moves the faster."""
    return rows.view(f"V{rows.strides[0]}")[:, 0]
