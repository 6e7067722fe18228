"""What a user can say about a source."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from tcn_model.arrays import LARGEST_VALUE
from tcn_model.spec import Axes, Frozen

ReadoutName = Literal["last", "mean", "max", "per-step"]

Mean = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
Spread = Annotated[float, Field(ge=1 / LARGEST_VALUE, le=LARGEST_VALUE)]
Threshold = Annotated[float, Field(gt=0, lt=1)]


class Options(Frozen):
    classes: tuple[str, ...] | None = None
    channels: tuple[str, ...] | None = None
    mean: tuple[Mean, ...] | None = None
    std: tuple[Spread, ...] | None = None
    window: PositiveInt | None = None
    readout: ReadoutName | None = None
    multi_label: bool = False
    thresholds: tuple[Threshold, ...] | None = None
    axes: Axes | None = None
    source_output: str | None = None
