"""The models that are timed, as our model files and as they are usually exported."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tcn_model  # noqa: F401  (turns ONNX Runtime's telemetry off before it is imported)
from benchmarks.commands import tcn
from tcn_model.spec import ChannelStatistics, Description, Reduction
from tcn_model.streams.ranges import measure_ranges
from tcn_model.training.export import export, to_onnx
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier, Trunk


@dataclass(frozen=True)
class Reference:
    name: str
    channels: int
    width: int
    levels: int
    kernel_size: int
    length: int
    classes: int
    batch_readout: Reduction

    @property
    def readouts(self) -> tuple[Reduction, Reduction, Reduction]:
        """For batches, for streams, and for pooled streams."""
        pooled = "mean" if self.batch_readout == "last" else self.batch_readout
        return self.batch_readout, "last", pooled

    def signals(self, count: int, *shape: int) -> np.ndarray:
        """Like sensors' standardised readings: waves under noise, to six decimal places.

        The result is [count, *shape, channels], and each signal runs on through all of `shape`.
        """
        random = np.random.default_rng(0)
        speeds, phases = random.uniform(0.05, 1, (2, count, 1, self.channels))
        waves = np.sin(speeds * np.arange(prod(shape))[:, None] + 2 * np.pi * phases)
        readings = 1.3 * waves + random.uniform(-0.7, 0.7, waves.shape)
        return readings.round(6).reshape(count, *shape, self.channels)

    def mixed_lengths(self, count: int) -> list[np.ndarray]:
        lengths = np.random.default_rng(0).integers(self.length // 10, self.length, count)
        return [x[:n] for x, n in zip(self.signals(count, self.length), lengths, strict=True)]

    def network(self, reduction: Reduction) -> Classifier:
        """The paper's blocks, with random weights that are large enough to show a wrong answer."""
        torch.manual_seed(0)
        widths = [self.width] * self.levels
        trunk = Trunk(Scaling(self._statistics(), gaps=False), widths, self.kernel_size, "weight")
        for name, weights in trunk.named_parameters():
            if name.endswith("original0"):
                nn.init.constant_(weights, 0.7)
        return Classifier(trunk, [(0, reduction)], nn.Linear(self.width, self.classes)).eval()

    def model_file(self, reduction: Reduction, folder: Path) -> Path:
        path = folder / f"{self.name}-{reduction}.onnx"
        if not path.exists():
            self._write(reduction, path)
        return path

    def _statistics(self) -> ChannelStatistics:
        """With ranges, as `tcn train` writes them, so that every input check runs."""
        ranges = measure_ranges(list(np.float32(self.signals(32, self.length))))
        zeros, ones = (0,) * self.channels, (1,) * self.channels
        return ChannelStatistics(mean=zeros, spread=ones, ranges=ranges)

    def _write(self, reduction: Reduction, path: Path) -> None:
        description = Description(
            classes=tuple(f"class{index}" for index in range(self.classes)),
            channels=tuple(f"channel{index}" for index in range(self.channels)),
            statistics=self._statistics(),
        )
        export(self.network(reduction), description, path, pooled_window=self.length)


class Trained(Reference):
    """What the default recipe makes of such signals. Few epochs give the same layers as many."""

    def _write(self, reduction: Reduction, path: Path) -> None:
        sequences = self.signals(32 * self.classes, self.length)
        ranks = np.diff(sequences[:, :, 0]).std(axis=1).argsort().argsort()  # by a wave's speed
        np.savez(data := path.with_suffix(".npz"), X=sequences, y=ranks // 32)
        readout = ["--readout", "last"] if reduction == "last" else []
        tcn("train", data, "-o", path, "--epochs", 3, "--width", self.width, *readout)


REFERENCES = [
    Reference("paper", 1, 25, 8, 7, 784, 10, "last"),
    Reference("sensor", 9, 64, 5, 3, 128, 6, "mean"),
    Reference("long", 12, 128, 8, 3, 1000, 5, "mean"),
]
_UNTUNED = Reference("odd", 5, 37, 6, 4, 301, 17, "max")
_DEFAULT = Trained("default", 6, 64, 3, 5, 128, 4, "mean")
SUBJECTS = {one.name: one for one in [*REFERENCES, _UNTUNED, _DEFAULT]}


class UsualBatch(nn.Module):
    """Conv1d padded on both sides, then a Slice, as in the paper's code."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:  # [batch, channels, time]
        for block in self.network.trunk.blocks:
            y = x
            for layer in (block.first, block.second):
                y = self.convolve(layer.convolution, y, layer.reach).relu()
            x = (y + block.shortcut(x)).relu()
        reduce = {"last": lambda _: x[:, :, -1], "mean": x.mean, "max": x.amax}
        features = reduce[self.network.reductions[0][1]](2)
        return self.network.head(features).softmax(dim=1)

    def convolve(self, conv: nn.Conv1d, x: Tensor, reach: int) -> Tensor:
        return torch.conv1d(x, conv.weight, conv.bias, 1, reach, conv.dilation)[:, :, :-reach]


class UsualStream(nn.Module):
    """One step, with each layer's whole history passed in and out."""

    def __init__(self, network: Classifier) -> None:
        super().__init__()
        self.network = network

    def empty_histories(self, streams: int) -> list[Tensor]:
        return [
            torch.zeros(streams, layer.convolution.in_channels, layer.reach)
            for block in self.network.trunk.blocks
            for layer in (block.first, block.second)
        ]

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:  # [streams, channels, 1], histories
        x, *histories = inputs
        updated: list[Tensor] = []
        for block in self.network.trunk.blocks:
            y = x
            for layer in (block.first, block.second):
                joined = torch.cat([histories[len(updated)], y], dim=2)
                updated.append(joined[:, :, 1:])
                y = layer.convolution(joined).relu()
            x = (y + block.shortcut(x)).relu()
        return [self.network.head(x[:, :, 0]).softmax(dim=1), *updated]


def plain_session(module: nn.Module, example: Any, free_axes: Any) -> Any:
    """ONNX Runtime at its defaults, on one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    content = to_onnx(module, example, free_axes).SerializeToString()
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
