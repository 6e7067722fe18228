"""Reads a state_dict in the layout of Bai, Kolter and Koltun's code as a source."""

import re
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import safetensors.numpy

from tcn_model.arrays import Array, Floats
from tcn_model.errors import InputError, ModelFileError
from tcn_model.graph.program import Convolution, Elementwise, Input, Signal, Summary
from tcn_model.importing.source import Options, ReadoutName, Source

_FIRST_BLOCK = re.compile(r"(.*\.|)0\.conv1\..+")
_WEIGHT_NORMS = [
    ("weight_g", "weight_v"),
    ("parametrizations.weight.original0", "parametrizations.weight.original1"),
]
_USE_ONNX = "for any other network, export to ONNX and import that"


@dataclass(frozen=True)
class Layer:
    weight: Array  # [outputs, inputs, kernel], or [outputs, inputs] in the linear layer
    bias: Array

    def signal(self, source: Signal, dilation: int = 1) -> Signal:
        return Convolution.of(source, np.atleast_3d(self.weight), self.bias, dilation)

    def apply(self, steps: Array, dilation: int = 1) -> Array:
        """Convolve in NumPy. Each tap adds its share to a later step, up to the last one."""
        count = len(steps)
        result = np.tile(self.bias, (count, 1))
        for age, tap in enumerate(np.atleast_3d(self.weight).T[::-1]):
            if (delay := age * dilation) < count:
                result[delay:] += steps[: count - delay] @ tap
        return result


@dataclass(frozen=True)
class Block:
    first: Layer
    second: Layer
    shortcut: Layer | None


@dataclass(frozen=True)
class PaperNetwork:
    """Computes the paper's network twice: as signals, and in NumPy to check those against."""

    blocks: tuple[Block, ...]
    linear: Layer

    def signal(self, readout: ReadoutName) -> Signal:
        x: Signal = Input(self.blocks[0].first.weight.shape[1], (), tokens=False)
        for level, block in enumerate(self.blocks):
            y = Elementwise.of("Relu", block.first.signal(x, 2**level))
            y = Elementwise.of("Relu", block.second.signal(y, 2**level))
            shortcut = block.shortcut.signal(x) if block.shortcut else x
            x = Elementwise.of("Relu", Elementwise.of("Add", y, shortcut))
        return self.linear.signal(x if readout == "per-step" else Summary(x.width, (x,), readout))

    def answer(self, readout: ReadoutName, steps: Floats) -> Array:
        x = steps.astype(np.float64)  # [time, channels]
        for level, block in enumerate(self.blocks):
            y = block.first.apply(x, 2**level).clip(min=0)
            y = block.second.apply(y, 2**level).clip(min=0)
            x = (y + (block.shortcut.apply(x) if block.shortcut else x)).clip(min=0)
        features = {"last": x[-1], "mean": x.mean(axis=0), "max": x.max(axis=0), "per-step": x}
        return self.linear.apply(np.atleast_2d(features[readout]))


def read_state_dict(path: Path, options: Options) -> Source:
    network = _Weights(_read_tensors(path)).network()
    if options.axes or options.source_output:
        raise InputError("--axes and --source-output describe an ONNX file, not a state_dict")
    if options.readout is None:
        raise InputError(
            "a state_dict doesn't say what its linear layer reads; give --readout last (as in the "
            "paper), mean (as in tsai), max or per-step"
        )
    widths = ", ".join(str(len(block.first.weight)) for block in network.blocks)
    findings = {
        "blocks": f"widths {widths}; kernel size {network.blocks[0].first.weight.shape[2]}",
        "assumed": "the paper's blocks: causal, with ReLU, and dilations 1, 2, 4 and so on",
    }
    answer = partial(network.answer, options.readout)
    return Source("state_dict", network.signal(options.readout), answer, findings)


def _read_tensors(path: Path) -> dict[str, Array]:
    if path.suffix.lower() == ".safetensors":
        try:
            return safetensors.numpy.load_file(path)
        except (safetensors.SafetensorError, TypeError, AttributeError) as error:
            raise ModelFileError(f"it can't be read as safetensors: {error}") from None
    if not find_spec("torch"):
        raise ModelFileError(
            "reading it needs PyTorch, which comes with the `train` extra, tcn-service[train]; "
            "ONNX and safetensors files need no extra"
        )
    from tcn_model.importing.torch_file import read_torch_file  # late, as torch loads slowly

    return read_torch_file(path)


class _Weights:
    """Hands out each tensor once, so that none can be left out unnoticed."""

    def __init__(self, tensors: dict[str, Array]) -> None:
        self._left = {name: tensor.astype(np.float64) for name, tensor in tensors.items()}

    def network(self) -> PaperNetwork:
        prefixes = {found[1] for found in map(_FIRST_BLOCK.fullmatch, self._left) if found}
        if len(prefixes) != 1:
            raise ModelFileError(
                "expected one list of blocks, with names such as 'network.0.conv1.weight_v', "
                f"got {list(self._left)[:3]}; {_USE_ONNX}"
            )
        [prefix] = prefixes
        blocks: list[Block] = []
        for name in takewhile(self._has, (f"{prefix}{level}." for level in count())):
            blocks.append(self._block(name, len(blocks[-1].second.weight) if blocks else None))

        matrices = [name for name, held in self._left.items() if held.ndim == 2]
        if len(matrices) != 1:
            raise ModelFileError(
                f"expected one linear layer after the blocks, got {matrices or 'none'}; {_USE_ONNX}"
            )
        head = self._layer(matrices[0].removesuffix("weight"), len(blocks[-1].second.weight), 2)
        if self._left:
            raise ModelFileError(
                f"it holds {next(iter(self._left))!r}, which the paper's network doesn't have; "
                + _USE_ONNX
            )
        return PaperNetwork(tuple(blocks), head)

    def _block(self, name: str, inputs: int | None) -> Block:
        self._drop_copies(name)
        first = self._layer(f"{name}conv1.", inputs)
        width, inputs, _ = first.weight.shape
        second = self._layer(f"{name}conv2.", width)
        projected = inputs != width or self._has(f"{name}downsample.")
        shortcut = self._layer(f"{name}downsample.", inputs) if projected else None
        if len(second.weight) != width or (shortcut and shortcut.weight.shape[::2] != (width, 1)):
            raise ModelFileError(f"the shapes in {name.rstrip('.')!r} don't fit; {_USE_ONNX}")
        return Block(first, second, shortcut)

    def _drop_copies(self, block: str) -> None:
        """Drop the copies of both convolutions that the paper's block lists under `net`."""
        for name in list(self._left):
            if copy := re.fullmatch(rf"{re.escape(block)}net\.\d+\.(.+)", name):
                originals = (self._left.get(f"{block}conv{n}.{copy[1]}", ()) for n in (1, 2))
                if any(np.array_equal(self._left[name], original) for original in originals):
                    del self._left[name]

    def _layer(self, name: str, inputs: int | None, rank: int = 3) -> Layer:
        weight = self._weight(name)
        bias = self._left.pop(f"{name}bias", np.zeros(weight.shape[:1]))
        fits = weight.ndim == rank and weight.size and inputs in (None, weight.shape[1])
        if not fits or bias.shape != weight.shape[:1]:
            raise ModelFileError(
                f"the shapes in {name.rstrip('.')!r} don't fit the layer before it: got weights "
                f"{list(weight.shape)} and bias {list(bias.shape)} for {inputs or 'any'} channels; "
                + _USE_ONNX
            )
        if not np.isfinite(weight).all() or not np.isfinite(bias).all():
            raise ModelFileError(f"the weights of {name.rstrip('.')!r} are not finite")
        return Layer(weight, bias)

    def _weight(self, layer: str) -> Array:
        for names in _WEIGHT_NORMS:
            if all(layer + name in self._left for name in names):
                gain, direction = (self._left.pop(layer + name) for name in names)
                if direction.ndim != 3 or gain.shape != (len(direction), 1, 1):
                    raise ModelFileError(
                        f"expected one gain for each filter in {layer + names[0]!r}"
                    )
                norms = np.sqrt(np.square(direction).sum(axis=(1, 2), keepdims=True))
                return np.asarray(gain * direction / np.where(norms, norms, np.nan))
        if f"{layer}weight" not in self._left:
            raise ModelFileError(f"it has no weights for {layer.rstrip('.')!r}; {_USE_ONNX}")
        return self._left.pop(f"{layer}weight")

    def _has(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._left)
