"""Keeps a run's state on disk, from which `--resume` goes on."""

import hashlib
import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tcn_model.atomic import write_atomically
from tcn_model.errors import TrainingError
from tcn_model.training.data.examples import Examples
from tcn_model.training.recipes import Recipe

FORMAT = 3
# For each format that is read, the choices that it had no room for.
_NO_FRAMES = {"stride": 1, "delay": 0, "bands": False, "distort": False}
_IMPLIED = {1: {"streaming": False, "allow_gaps": False} | _NO_FRAMES, 2: _NO_FRAMES, FORMAT: {}}

StageState = dict[str, Any]


def is_from_before_frames(path: Path) -> bool:
    """Tell whether a run must be laid out as it was then: one network, on every step."""
    return bool(_read(path)["format"] < 3)


def _read(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise TrainingError(f"there is no {path} to resume from; leave out --resume")
    try:
        state: dict[str, Any] = torch.load(path, map_location="cpu", weights_only=True)
        version = state["format"]
    except pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError, OSError:
        raise TrainingError(f"{path} is not a checkpoint, or it is damaged") from None
    if version not in _IMPLIED:
        raise TrainingError(
            f"{path} has format {version!r}, and this release reads up to {FORMAT}; "
            "upgrade tcn-service"
        )
    return state


class Checkpoint:
    """Saves a run's stages, and loads them only for a run with the same recipe and data."""

    def __init__(self, path: Path, recipe: Recipe, *parts: Examples) -> None:
        """Note the recipe and the split examples, `parts`, which a resumed run must repeat."""
        self.path = path
        # Precision follows the processor, and a run may move to another.
        self._recipe = recipe.model_dump(exclude={"mixed_precision"})
        digest = hashlib.sha256()
        for examples in parts:
            for values in (examples.lengths, examples.labels.codes, *examples.sequences):
                digest.update(np.ascontiguousarray(values).data)
        self._data = digest.hexdigest()

    def save(self, stages: list[StageState]) -> None:
        content = io.BytesIO()
        state = {"format": FORMAT, "recipe": self._recipe, "data": self._data, "stages": stages}
        torch.save(state, content)
        write_atomically(self.path, content.getvalue())

    def load(self) -> list[StageState]:
        state = _read(self.path)
        for name, was in (_IMPLIED[state["format"]] | state["recipe"]).items():
            if was != (now := self._recipe[name]):
                raise TrainingError(
                    f"{self.path} was made with {name.replace('_', ' ')} {was}, and this run has "
                    f"{now}; resume with the same files and options, or leave out --resume"
                )
        if state["data"] != self._data:
            raise TrainingError(
                f"{self.path} was made from other data; give the same files, or leave out --resume"
            )
        stages: list[StageState] = state["stages"]
        return stages
