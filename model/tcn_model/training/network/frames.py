"""Fixed ways to turn steps into frames: band energies, and plain averages.

Frame `j` ends on step `j * stride`, so a sequence's first step already has one, and none looks
ahead. Everything here takes [batch, time, channels] and gives [batch, frames, width].
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

_WINDOW = 4  # strides
_FLOOR = 1e-6  # of the energy that white noise with the channel's spread has in a band
_LEAK = 1e-4  # of a frame's mean energy goes to every band, or rounding would decide an empty one


def convolve_in_frames(steps: Tensor, weight: Tensor, stride: int) -> Tensor:
    """Apply a causal, strided convolution whose weight is [width, channels, kernel]."""
    kernel = weight.shape[2]
    if torch.compiler.is_exporting():
        return functional.conv1d(functional.pad(steps.mT, (kernel - 1, 0)), weight, None, stride).mT
    # With so few channels, PyTorch's own convolution is several times slower than this product.
    windows = functional.pad(steps, (0, 0, kernel - 1, 0)).unfold(1, kernel, stride)
    return windows.flatten(2) @ weight.flatten(1).T


class Bands(nn.Module):
    """Gives each channel's log energy in `stride` bands of equal width, by a windowed DFT."""

    waves: Tensor
    shares: Tensor

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.channels, self.stride, self.width = channels, stride, channels * stride
        size = _WINDOW * stride
        bins = torch.arange(size // 2) + 0.5
        angles = 2 * torch.pi * bins[:, None] * torch.arange(size) / size
        window = torch.hann_window(size)
        waves = torch.cat([angles.cos(), angles.sin()]) * window / window.norm()
        is_within = (bins * 2 / _WINDOW).long()[:, None] == torch.arange(stride)
        shares = is_within / is_within.sum(dim=0) + _LEAK / len(bins)
        self.register_buffer("waves", waves[:, None], persistent=False)
        self.register_buffer("shares", shares.repeat(2, 1), persistent=False)

    def forward(self, steps: Tensor) -> Tensor:
        logs = []
        for channel in range(self.channels):
            parts = convolve_in_frames(steps[..., channel : channel + 1], self.waves, self.stride)
            logs.append(((parts * parts) @ self.shares + _FLOOR).log())
        return torch.cat(logs, dim=2)


class Averages(nn.Module):
    """Gives each channel's mean over a frame's own steps."""

    weight: Tensor

    def __init__(self, channels: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.register_buffer("weight", torch.eye(channels)[..., None].repeat(1, 1, stride) / stride)

    def forward(self, steps: Tensor) -> Tensor:
        return convolve_in_frames(steps, self.weight, self.stride) if self.stride > 1 else steps
