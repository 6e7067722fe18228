"""Tells a real difference on validation data from noise."""

from torch import Tensor

_STANDARD_ERRORS = 2
_MOST_BLOCKS = 50


def by_block(row_values: Tensor) -> Tensor:
    """Neighbouring rows err together, so only the means of blocks count as separate evidence."""
    blocks = row_values.float().tensor_split(min(_MOST_BLOCKS, len(row_values)))
    return blocks[0].new_tensor([block.mean() for block in blocks])


def is_clearly_positive(blocks: Tensor) -> bool:
    count = len(blocks)
    return count > 1 and bool(blocks.mean() > _STANDARD_ERRORS * blocks.std() / count**0.5)
