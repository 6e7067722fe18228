"""Seeded random networks of every supported form, random signals, and torch as the reference."""

import copy
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from tcn_model.engine.provider import Cuda
from tcn_model.spec import ChannelStatistics, Description
from tcn_model.training.export import export
from tcn_model.training.network.frames import Bands
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier, FrontEnd, ResidualBlock

CLASSES = ("rest", "tap", "wave")
VOCABULARY = ("<unknown>", "open", "read", "write", "close")
POOLED_WINDOW = 40
CUDA_ON_CPU = Cuda("cpu", captured_batches=(1, 4), captured_steps=(2, 6))


def pick(random, *options):
    return options[random.integers(len(options))]


class PaddedBothSides(nn.Module):
    """A causal convolution as the paper's code writes it: pad both ends, then trim the future."""

    def __init__(self, random, inputs, width):
        super().__init__()
        kernel, dilation = pick(random, 1, 2, 3, 5), pick(random, 1, 2, 3, 4, 6)
        self.reach = (kernel - 1) * dilation
        self.convolution = nn.Conv1d(inputs, width, kernel, dilation=dilation, padding=self.reach)

    def forward(self, x, real=None):
        x = self.convolution(x)
        return x[:, :, : -self.reach] if self.reach else x


class Branches(nn.Module):
    def __init__(self, random, inputs, width):
        super().__init__()
        self.left = PaddedBothSides(random, inputs, width // 2)
        self.right = PaddedBothSides(random, inputs, width - width // 2)
        self.activation = pick(random, nn.GELU(), nn.PReLU(width), nn.Hardtanh(), nn.ELU())

    def forward(self, x, real):
        return self.activation(torch.cat([self.left(x), self.right(x).tanh()], dim=1))


class Gated(nn.Module):
    def __init__(self, random, inputs, width):
        super().__init__()
        self.both = PaddedBothSides(random, inputs, 2 * width)
        # Keeps the norm from magnifying rounding errors where all channels are nearly equal.
        self.register_buffer("shift", torch.linspace(-0.5, 0.5, width))
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Linear(width, width)

    def forward(self, x, real):
        gated = functional.glu(self.both(x), dim=1).transpose(1, 2)
        return self.mix(self.norm(gated + self.shift)).transpose(1, 2)


def residual(random, inputs, width):
    kernel, dilation = pick(random, 1, 2, 3, 4), pick(random, 1, 2, 4, 5)
    return ResidualBlock(inputs, width, kernel, dilation, pick(random, "weight", "batch"), 0.3)


class Stem(nn.Module):
    """Reaches its stride in two steps, with dilated layers and joined channels between them."""

    def __init__(self, random, inputs, stride):
        super().__init__()
        self.width, self.first = 7, Branches(random, inputs, 4)
        self.downs = nn.ModuleList(
            nn.Conv1d(4, width, pick(random, 1, 3, 4), by, dilation=pick(random, 1, 2))
            for width, by in [(4, 2), (self.width, stride // 2)]
        )

    def forward(self, steps):
        x = self.first(steps.mT, None)
        for layer in self.downs:
            x = layer(functional.pad(x, ((layer.kernel_size[0] - 1) * layer.dilation[0], 0))).tanh()
        return x


class OwnFrontEnd(FrontEnd):
    def forward(self, steps):
        x = super().forward(steps, None)
        return x if x.ndim == 3 else x[:, :, 0]


class RandomTrunk(nn.Module):
    def __init__(self, random, encoder, inputs, stem=None):
        super().__init__()
        self.encoder, self.stem = encoder, stem
        makers = [residual, Branches, Gated, residual]
        self.widths = [pick(random, 5, 9, 16, 25) for _ in makers]
        self.blocks = nn.ModuleList(
            makers[kind](random, before, width)
            for kind, before, width in zip(
                random.permutation(len(makers)), [inputs, *self.widths], self.widths, strict=False
            )
        )

    def forward(self, sequences, real):
        x, outputs = self.encoder(sequences), []
        x = self.stem(x) if self.stem else x.transpose(1, 2)
        for block in self.blocks:
            x = block(x, real)
            outputs.append(x.transpose(1, 2))
        return outputs


@dataclass
class Case:
    network: Classifier
    description: Description
    path: Path

    def signal(self, random, length):
        """Noise with flat, zero and integer stretches, and gaps if the model takes them."""
        if self.description.vocabulary:
            return random.integers(len(VOCABULARY), size=length)
        steps = 2 * random.standard_normal((length, len(self.description.channels)))
        for change in (np.round, np.zeros_like, lambda stretch: stretch[:1]):
            start, end = sorted(random.integers(length + 1, size=2))
            steps[start:end] = change(steps[start:end])
        if self.description.gaps:
            steps[random.random(steps.shape) < 0.2] = np.nan
        return steps.astype(np.float32)

    def as_sent(self, steps):
        return [VOCABULARY[token] for token in steps] if self.description.vocabulary else steps

    def as_json(self, steps):
        if self.description.vocabulary:
            return self.as_sent(steps)
        return np.where(np.isnan(steps), None, steps.astype(object)).tolist()

    def expected(self, steps):
        """Torch's answer, in float64."""
        steps = torch.tensor(steps[None])
        with torch.no_grad():
            sequences = steps.double() if steps.is_floating_point() else steps
            return self.network(sequences, torch.tensor([steps.shape[1]])).softmax(-1)[0].numpy()

    def expected_at(self, steps, offset, window):
        """What a stream must answer after `offset` steps."""
        answer = self.expected(steps[self.start_at(offset, window) : offset])
        return answer.reshape(-1, len(CLASSES))[-1]

    def start_at(self, offset, window):
        """The first step of a frame that lies within the window."""
        return next(at for at in range(0, offset + 1, self.network.stride) if offset - at <= window)


def random_case(
    path,
    seed,
    reductions,
    channels=3,
    gaps=False,
    tokens=False,
    spread=1.5,
    stride=1,
    bands=False,
    delay=0,
):
    random = np.random.default_rng(seed)
    torch.manual_seed(seed)
    if tokens:
        description = Description(classes=CLASSES, vocabulary=VOCABULARY)
        trunk = RandomTrunk(random, nn.Embedding(len(VOCABULARY), 6), 6)
    else:
        statistics = ChannelStatistics(mean=(0.25,) * channels, spread=(spread,) * channels)
        names = tuple("xyzabcdefghijklmnopqrs"[:channels])
        description = Description(
            classes=CLASSES, channels=names, gaps=gaps, statistics=statistics, delay=delay
        )
        encoder, stem = Scaling(statistics, gaps), None
        if bands:
            stem = OwnFrontEnd(encoder.width, 6, stride, Bands(channels, stride))
        elif stride > 1:
            stem = Stem(random, encoder.width, stride)
        trunk = RandomTrunk(random, encoder, (stem or encoder).width, stem)
    head = nn.Linear(sum(trunk.widths[index] for index, _ in reductions), len(CLASSES))
    network = Classifier(trunk, reductions, head, stride, delay).eval()
    _enliven(network)
    export(network, description, path, POOLED_WINDOW)
    return Case(copy.deepcopy(network).double(), description, path)


def _enliven(network):
    """Small weights and zero biases would hide faults, at the start of a sequence above all."""
    for name, values in network.state_dict().items():
        if name.endswith(("bias", "running_mean")):
            values.normal_(0, 0.3)
        elif name.endswith(("original0", "running_var")):
            values.uniform_(0.7, 1.3)
        elif name.endswith("weight") and values.ndim > 1:
            values.normal_(0, 1.2 / values[0].numel() ** 0.5)


FORMS = {
    "pooled": {"reductions": [(3, "mean"), (3, "max")]},
    "last": {"reductions": [(3, "last")]},
    "steps": {"reductions": [(3, "none")]},
    "gaps": {"reductions": [(0, "max"), (2, "mean"), (3, "last")], "gaps": True, "channels": 5},
    "tokens": {"reductions": [(1, "mean"), (3, "max")], "tokens": True},
    "single": {"reductions": [(1, "last"), (3, "last")], "channels": 1},
    "last-gaps": {"reductions": [(0, "last"), (2, "last")], "gaps": True, "channels": 9},
    "last-tokens": {"reductions": [(3, "last")], "tokens": True},
    "steps-tokens": {"reductions": [(0, "none"), (3, "none")], "tokens": True},
    "steps-wide": {"reductions": [(2, "none")], "gaps": True, "channels": 19},
    "frames-pooled": {"reductions": [(3, "mean"), (3, "max")], "stride": 8, "bands": True},
    "frames-last": {"reductions": [(3, "last")], "stride": 6, "channels": 1},
    "frames-steps": {"reductions": [(1, "none")], "stride": 4, "gaps": True, "delay": 5},
}
