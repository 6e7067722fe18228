"""Reads what `torch.save` wrote. This is the only part of importing that needs torch."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import torch

from tcn_model.arrays import Array
from tcn_model.errors import ModelFileError


def read_torch_file(path: Path) -> dict[str, Array]:
    """Read a state_dict that was saved alone, or as the only one in a checkpoint."""
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            saved = torch.load(file, map_location="cpu", weights_only=True)
        except Exception:  # a foreign or damaged pickle can raise anything
            raise ModelFileError(
                "it is damaged, or holds more than weights, and loading that could run its code; "
                "write it with torch.save(model.state_dict(), path)"
            ) from None
    parts = saved.values() if isinstance(saved, Mapping) else ()
    found = [part for part in (saved, *parts) if _is_state_dict(part)]
    # A checkpoint's metrics or scaling may be tensors by name too, but hold no convolution.
    found = [part for part in found if any(held.ndim == 3 for held in part.values())] or found
    if len(found) != 1:
        raise ModelFileError(f"expected one state_dict in it, found {len(found)}")
    try:
        return {name: tensor.detach().double().numpy() for name, tensor in found[0].items()}
    except TypeError, RuntimeError:
        raise ModelFileError(
            "expected plain weights, got sparse, quantized or empty ones"
        ) from None


def _is_state_dict(saved: object) -> bool:
    return (
        isinstance(saved, Mapping)
        and len(saved) > 0
        and all(isinstance(name, str) and torch.is_tensor(held) for name, held in saved.items())
    )
