"""TCNs as other people write and export them, with weights that would show a wrong answer."""

import logging
import warnings

import numpy as np
import pytorch_tcn
import torch
from numpy.testing import assert_allclose
from torch import nn

CHANNELS, CLASSES, LENGTH = 3, 4, 24


class PaperBlock(nn.Module):
    """Pads both sides, then trims. `net` holds each convolution a second time, as the paper's."""

    def __init__(self, inputs, width, kernel, dilation, norm):
        super().__init__()
        reach = (kernel - 1) * dilation
        self.conv1 = norm(nn.Conv1d(inputs, width, kernel, padding=reach, dilation=dilation))
        self.conv2 = norm(nn.Conv1d(width, width, kernel, padding=reach, dilation=dilation))
        after = Trim(reach), nn.ReLU(), nn.Dropout(0.2)
        self.net = nn.Sequential(self.conv1, *after, self.conv2, *after)
        self.downsample = nn.Conv1d(inputs, width, 1) if inputs != width else None

    def forward(self, x):
        return (self.net(x) + (self.downsample(x) if self.downsample else x)).relu()


class Trim(nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.steps = steps

    def forward(self, x):
        return x[:, :, : -self.steps].contiguous()


class PaperTrunk(nn.Module):
    def __init__(self, widths=(5, 5, 6), kernel=3, norm=nn.utils.weight_norm, inputs=CHANNELS):
        super().__init__()
        sizes = zip((inputs, *widths), widths, strict=False)
        with warnings.catch_warnings(action="ignore"):  # the paper's weight norm is deprecated
            blocks = [PaperBlock(*pair, kernel, 2**at, norm) for at, pair in enumerate(sizes)]
        self.network = nn.Sequential(*blocks)

    def forward(self, x):
        return self.network(x)


def package_trunk(widths=(5, 5, 6), **options):
    with warnings.catch_warnings(action="ignore"):  # about the gains of its initialisers
        return pytorch_tcn.TCN(CHANNELS, list(widths), kernel_size=3, **options)


class Network(nn.Module):
    """A trunk and a linear layer, put together by `compose(network, x)`."""

    def __init__(self, tcn, compose, features=6, classes=CLASSES, **layers):
        super().__init__()
        self.tcn, self.linear, self.compose = tcn, nn.Linear(features, classes), compose
        for name, layer in layers.items():
            self.add_module(name, layer)
        random = torch.Generator().manual_seed(0)
        for name, values in self.state_dict().items():
            if name.endswith(("running_var", "weight_g", "original0")):
                values.uniform_(0.6, 1.4, generator=random)
            elif values.is_floating_point() and not name.endswith("buffer"):
                spread = values[0].numel() ** -0.5 if values.ndim > 1 else 0.5
                values.normal_(0, spread, generator=random)
        self.eval()

    def forward(self, x):
        return self.compose(self, x)


def last_step(network, x):
    return network.linear(network.tcn(x)[:, :, -1])


def mean(network, x):
    return network.linear(network.tcn(x).mean(dim=2))


def each_step(network, x):
    return network.linear(network.tcn(x).transpose(1, 2))


def export(network, path, exporter, time_axis=2, free=("batch", "time"), example=None, **options):
    """`exporter` is "dynamo" or "script". The axes that aren't `free` keep the example's size."""
    if example is None:
        example = torch.zeros(2, CHANNELS, LENGTH).movedim(2, time_axis)
    axes = {axis: name for axis, name in {0: "batch", time_axis: "time"}.items() if name in free}
    if exporter == "dynamo":
        options |= {"dynamic_shapes": (axes,), "verbose": False}
    else:
        options |= {"dynamo": False, "input_names": ["x"], "dynamic_axes": {"x": axes}}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(network, (example,), path, **options)
    return path


def softmax(outputs):
    return outputs.softmax(dim=-1)


def assert_same_answers(model, network, finish=softmax, time_axis=2):
    """Batches and streams against torch itself. `finish` turns its outputs into probabilities."""

    def expected(steps):
        with torch.no_grad():
            return finish(network(torch.tensor(steps[None]).movedim(1, time_axis))[0]).numpy()

    random = np.random.default_rng(1)
    shapes = [(length, len(model.spec.channels)) for length in (1, 5, LENGTH, 80)]
    sequences = [random.standard_normal(shape, np.float32) for shape in shapes]
    answers = [answer.values for answer in model.predict(sequences)]
    for answer, steps in zip(answers, sequences, strict=True):
        assert_allclose(answer, expected(steps), atol=1e-4)
    assert np.ptp(np.vstack(answers), axis=0).max() > 1e-2, "these weights would hide a fault"

    stream, steps = model.stream(), sequences[-1]
    for chunk in np.split(steps, [1, 2, 9, 10, 50, 51]):
        answer = stream.push(chunk)
        newest = np.atleast_2d(expected(steps[answer.start : answer.offset]))[-1]
        assert_allclose(answer.values, newest, atol=1e-4)
