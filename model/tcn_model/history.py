"""What a training run records as it goes."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Epoch:
    """The training figures are means over the labels seen since the last record."""

    number: int
    loss: float
    accuracy: float
    validation_loss: float | None
    validation_accuracy: float | None
    seconds: float
