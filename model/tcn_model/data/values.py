"""Values as the archives write them, and the checks that every reader makes on values."""

from collections.abc import Sequence

import numpy as np

from tcn_model.arrays import LARGEST_VALUE, Floats
from tcn_model.data.guide import Guide
from tcn_model.errors import DataError

_MOST_CELLS_FOR_A_VALUE = 100


def read_numbers(cells: Sequence[str], place: str) -> Floats:
    """`?`, `NaN` and an empty cell are missing values."""
    try:
        values = np.array(cells, np.float64)
    except ValueError:
        values = np.array([_read_cell(cell, index, place) for index, cell in enumerate(cells)])
    for index in np.flatnonzero(np.abs(values) > LARGEST_VALUE)[:1]:
        raise DataError(
            f"{place}, value {index + 1}: expected a finite number within ±{LARGEST_VALUE:g}, "
            f"got {cells[index].strip()!r:.40}"
        )
    return values.astype(np.float32)


def without_padding(steps: Floats, place: str) -> Floats:
    """Drop the missing steps at the end. Missing values before those are gaps, and stay."""
    if len(steps) and not np.isnan(steps[-1]).all():
        return steps
    real = np.flatnonzero(~np.isnan(steps).all(axis=1))
    if not len(real):
        raise DataError(f"{place}: the sequence has no values")
    return steps[: real[-1] + 1]


def side_by_side(channels: Sequence[Floats], place: str) -> Floats:
    """[time, channels]. A channel that ends early has gaps from there on."""
    longest = max(map(len, channels))
    require_dense(longest * len(channels), sum(map(len, channels)), place)
    steps = np.full((longest, len(channels)), np.nan, np.float32)
    for column, values in zip(steps.T, channels, strict=True):
        column[: len(values)] = values
    return without_padding(steps, place)


def has_channels_first(rows: int, columns: int, place: str, guide: Guide) -> bool:
    """Whether a sequence of this shape is [channels, time]. That is never assumed."""
    if guide.chosen.axes:
        return guide.chosen.axes == "channels-time"
    if guide.known.axes == "channels-time" and rows == guide.width:
        return True
    is_suspect = columns >= max(2 * rows, 20) if guide.is_first else rows == guide.width != columns
    if is_suspect:
        raise DataError(
            f"{place}: expected [time, channels], and {rows} by {columns} looks like "
            "[channels, time]; transpose it, or say which it is with --axes"
        )
    return False


def require_dense(cells: int, values: int, place: str) -> None:
    """Filling out very uneven rows would take memory that grows as the square of the file."""
    if cells > _MOST_CELLS_FOR_A_VALUE * values + 10**6:
        raise DataError(f"{place}: the lengths differ so much that over 99% would be padding")


def _read_cell(cell: str, index: int, place: str) -> float:
    cell = cell.strip()
    try:
        return np.nan if cell in ("", "?") else float(cell)
    except ValueError:
        raise DataError(
            f"{place}, value {index + 1}: expected a number, got {cell!r:.40}"
        ) from None
