"""Early stopping: remembers the weights that validated best, and says when to go back to them."""

import copy
from dataclasses import dataclass, field

from torch import Tensor, nn

from tcn_model.training.evidence import by_block, is_clearly_positive

_PATIENCE = 5  # checks


@dataclass
class Best:
    patience: int | None
    weights: dict[str, Tensor] = field(default_factory=dict)
    losses: Tensor | None = None
    epoch: int = 0
    checks_since: int = 0
    is_lost: bool = False  # whether the network is now worse than it was

    def consider(self, network: nn.Module, epoch: int, row_losses: Tensor) -> None:
        losses = by_block(row_losses)
        if self.losses is None or losses.mean() < self.losses.mean():
            self.weights = copy.deepcopy(network.state_dict())
            self.losses, self.epoch, self.checks_since, self.is_lost = losses, epoch, 0, False
            return
        self.checks_since += 1
        # A few rows are noisy, so unless the user set a patience, the rise must be clear.
        self.is_lost = self.patience is not None or is_clearly_positive(losses - self.losses)

    @property
    def is_time_to_stop(self) -> bool:
        return self.is_lost and self.checks_since >= (self.patience or _PATIENCE)
