"""Chooses where a run trains, and keeps its random numbers to that device."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

import torch
from torch.nn import functional

from tcn_model.errors import TrainingError
from tcn_model.training.recipes import DeviceChoice


@dataclass(frozen=True)
class Device:
    name: Literal["cpu", "cuda"]
    gpu_problem: str | None = None  # why a GPU that is present was passed over

    @property
    def has_bfloat16(self) -> bool:
        return self.name == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))

    @contextmanager
    def reproducible(self) -> Iterator[None]:
        """Use deterministic kernels, and leave the caller's random state as it was."""
        # Left to itself, `fork_rng` starts every GPU, even one that doesn't work.
        gpus = [torch.cuda.current_device()] if self.name == "cuda" else []
        with (
            torch.random.fork_rng(gpus, device_type="cuda"),
            torch.backends.cudnn.flags(True, deterministic=True),
        ):
            yield


def choose_device(choice: DeviceChoice) -> Device:
    """Take the GPU only once a computation has run on it.

    PyTorch counts a GPU whose driver is too old, and offers one that it has no kernels for.
    """
    if choice == "cpu":
        return Device("cpu")
    with warnings.catch_warnings(action="ignore"):  # they repeat the error, at length
        try:
            ones = torch.ones(2, 2, 2, 2, device="cuda", requires_grad=True)
            loss = (functional.conv2d(ones, ones).flatten(1) @ ones.flatten(1)).sum()
            torch.autograd.grad(loss, ones)[0].cpu()
        except (AssertionError, RuntimeError, torch.cuda.DeferredCudaCallError) as error:
            problem = str(error).strip().partition("\n")[0]
            if choice == "cuda":
                raise TrainingError(
                    f"--device cuda: PyTorch can't use a GPU here: {problem}"
                ) from None
            return Device("cpu", problem if torch.cuda.device_count() else None)
    return Device("cuda")


def seed_generators(seed: int, device: torch.device | str = "cpu") -> None:
    """Seed the CPU's generator and that of `device`. `torch.manual_seed` would seed every GPU's."""
    torch.default_generator.manual_seed(int(seed))
    if torch.device(device).type == "cuda":
        torch.cuda.manual_seed(int(seed))
