"""The choices that a training run makes, from its options and its training data alone."""

from math import ceil
from typing import Literal

from pydantic import Field

from tcn_model.errors import TrainingError
from tcn_model.spec import Frozen, Readout

RecipeName = Literal["default", "paper"]
Norm = Literal["weight", "batch"]

_UPDATES = 1000
_FEWEST_EPOCHS, _MOST_EPOCHS = 10, 300
_MOST_POOLED_LEVELS = 8  # pooling sees every step anyway, so a longer field only adds cost
_MOST_LEVELS = 16
_PER_STEP_FIELD = 50


class Options(Frozen):
    """What the user chose. The recipe fills in the rest."""

    recipe: RecipeName = "default"
    seed: int = Field(0, ge=0, lt=2**63)
    levels: int | None = Field(None, ge=1, le=_MOST_LEVELS)
    width: int | None = Field(None, ge=1, le=4096)
    kernel_size: int | None = Field(None, ge=1, le=64)
    readout: Literal["last", "pooled"] | None = None
    epochs: int | None = Field(None, ge=1)
    batch_size: int | None = Field(None, ge=1)
    learning_rate: float | None = Field(None, gt=0, le=1e6)
    dropout: float | None = Field(None, ge=0, lt=1)


class Recipe(Frozen):
    recipe: RecipeName
    seed: int
    levels: int
    width: int
    kernel_size: int
    readout: Readout
    epochs: int
    batch_size: int
    learning_rate: float
    dropout: float = 0
    norm: Norm
    weight_decay: float = 0
    label_smoothing: float = 0
    one_cycle: bool = False
    augment: bool = False


_RECIPES: dict[RecipeName, dict[str, object]] = {
    "default": {
        "width": 48,
        "kernel_size": 5,
        "readout": "pooled",
        "batch_size": 16,
        "learning_rate": 0.005,
        "norm": "batch",
        "weight_decay": 0.01,
        "label_smoothing": 0.1,
        "one_cycle": True,
        "augment": True,
    },
    "paper": {
        "width": 25,
        "kernel_size": 7,
        "readout": "last",
        "batch_size": 16,
        "learning_rate": 0.002,
        "norm": "weight",
    },
}


def choose_recipe(options: Options, examples: int, longest: int, per_step: bool = False) -> Recipe:
    chosen = _RECIPES[options.recipe] | options.model_dump(exclude_none=True)
    if per_step:
        if options.readout:
            raise TrainingError("--readout is for a label on each sequence; here each step has one")
        chosen |= {"readout": "per_step", "augment": False}  # a warp would move steps off labels
        longest = min(longest, _PER_STEP_FIELD)
    recipe = Recipe.model_validate({"levels": 1, "epochs": 1} | chosen)
    most_levels = _MOST_POOLED_LEVELS if recipe.readout == "pooled" else _MOST_LEVELS
    epochs = ceil(_UPDATES / ceil(examples / recipe.batch_size))
    return recipe.model_copy(
        update={
            "levels": options.levels or _levels_to_cover(longest, recipe.kernel_size, most_levels),
            "epochs": options.epochs or min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS),
        }
    )


def receptive_field(levels: int, kernel_size: int) -> int:
    return 1 + 2 * (kernel_size - 1) * ((1 << levels) - 1)


def _levels_to_cover(length: int, kernel_size: int, most: int) -> int:
    levels = 2
    while kernel_size > 1 and levels < most and receptive_field(levels, kernel_size) < length:
        levels += 1
    return levels
