"""A reference model's weights, as the ONNX files that the peers run."""

from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from benchmarks.reference import Reference, UsualBatch, UsualStream
from tcn_model.training.export import to_onnx
from tcn_model.training.network.tcn import Classifier


class _LeftPadded(UsualBatch):
    """As in our own model files. It computes no steps that a Slice would then drop."""

    def convolve(self, conv: nn.Conv1d, x: Tensor, reach: int) -> Tensor:
        return conv(nn.functional.pad(x, (reach, 0)))


BATCH_EXPORTS = {"usual": UsualBatch, "left-padded": _LeftPadded}


def for_batches(reference: Reference, folder: Path, form: str) -> Path:
    module = BATCH_EXPORTS[form](reference.network(reference.batch_readout))
    example = torch.zeros(2, reference.channels, reference.length)
    return _write(folder / f"{form}.onnx", module, example, {0: "batch"})


def for_streams(reference: Reference, folder: Path) -> Path:
    module = UsualStream(reference.network("last"))
    example = [torch.zeros(2, reference.channels, 1), *module.empty_histories(2)]
    return _write(folder / "streams.onnx", module, example, [{0: "streams"}] * len(example))


def for_tract(reference: Reference, folder: Path) -> Path:
    example = torch.zeros(1, reference.channels, 5)
    return _write(folder / "tract.onnx", _EveryStep(reference.network("last")), example, {2: "S"})


class _EveryStep(nn.Module):
    """Padded on the left, with an answer at each step, from which tract makes a streaming model."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:  # [1, channels, time]
        for block in self.network.trunk.blocks:
            x = block(x, None)
        head = self.network.head
        return torch.conv1d(x, head.weight[:, :, None], head.bias).softmax(dim=1)


def _write(path: Path, module: nn.Module, example: Any, free_axes: Any) -> Path:
    if not path.exists():
        onnx.save(to_onnx(module, example, free_axes), path)
    return path
