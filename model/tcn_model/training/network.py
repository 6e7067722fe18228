"""The temporal convolutional network of Bai, Kolter and Koltun (2018), and our default variant."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm

from tcn_model.spec import ChannelStatistics, Reduction
from tcn_model.training.recipes import Norm

PAPER_WEIGHT_SPREAD = 0.01


class Scaling(nn.Module):
    """Standardises each channel. A gap becomes zero, and raises a flag channel of its own."""

    mean: Tensor
    spread: Tensor

    def __init__(self, statistics: ChannelStatistics, gaps: bool) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(statistics.mean))
        self.register_buffer("spread", torch.tensor(statistics.spread))
        self.gaps = gaps
        self.width = len(statistics.mean) * (2 if gaps else 1)

    def forward(self, steps: Tensor) -> Tensor:  # [batch, time, channels]
        scaled = (steps - self.mean) / self.spread
        if not self.gaps:
            return scaled
        missing = steps.isnan()
        return torch.cat([torch.where(missing, 0.0, scaled), missing.to(scaled.dtype)], dim=2)


class MaskedBatchNorm(nn.BatchNorm1d):
    """Batch norm whose statistics come from real steps alone."""

    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:  # [batch, width, time]
        if not self.training:
            return super().forward(x)
        count = x[:, 0].numel() if real is None else int(real.sum())
        if count == 1:  # a single value has no variance
            statistics = self.running_mean, self.running_var
            return functional.batch_norm(x, *statistics, self.weight, self.bias, eps=self.eps)
        if real is None:
            return super().forward(x)
        steps = x.transpose(1, 2)
        return torch.zeros_like(steps).index_put((real,), super().forward(steps[real])).mT


class CausalLayer(nn.Module):
    """A dilated convolution that is padded on the left, with its norm, ReLU and dropout."""

    def __init__(
        self, inputs: int, width: int, kernel_size: int, dilation: int, norm: Norm, dropout: float
    ) -> None:
        super().__init__()
        self.reach = (kernel_size - 1) * dilation
        self.convolution = nn.Conv1d(
            inputs, width, kernel_size, dilation=dilation, bias=norm == "weight"
        )
        self.batch_norm = MaskedBatchNorm(width) if norm == "batch" else None
        self.dropout = dropout
        if norm == "weight":
            # In this order: weight norm takes its scale and direction from the weights it finds.
            nn.init.normal_(self.convolution.weight, std=PAPER_WEIGHT_SPREAD)
            weight_norm(self.convolution)

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:  # [batch, width, time]
        x = self.convolution(functional.pad(x, (self.reach, 0)))
        if self.batch_norm is not None:
            x = self.batch_norm(x, real)
        return functional.dropout(x.relu(), self.dropout, self.training)


class ResidualBlock(nn.Module):
    def __init__(
        self, inputs: int, width: int, kernel_size: int, dilation: int, norm: Norm, dropout: float
    ) -> None:
        super().__init__()
        self.first = CausalLayer(inputs, width, kernel_size, dilation, norm, dropout)
        self.second = CausalLayer(width, width, kernel_size, dilation, norm, dropout)
        self.shortcut: nn.Module = nn.Identity()
        if inputs != width:
            self.shortcut = nn.Conv1d(inputs, width, kernel_size=1)
            if norm == "weight":
                nn.init.normal_(self.shortcut.weight, std=PAPER_WEIGHT_SPREAD)

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:  # [batch, width, time]
        return torch.relu(self.second(self.first(x, real), real) + self.shortcut(x))


class Trunk(nn.Module):
    """One residual block for each width, with the dilation doubling from block to block."""

    def __init__(
        self,
        encoder: Scaling | nn.Embedding,
        widths: Sequence[int],
        kernel_size: int,
        norm: Norm,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        inputs = [encoder.width if isinstance(encoder, Scaling) else encoder.embedding_dim, *widths]
        self.blocks = nn.ModuleList(
            ResidualBlock(inputs[level], width, kernel_size, 2**level, norm, dropout)
            for level, width in enumerate(widths)
        )

    def forward(self, sequences: Tensor, real: Tensor | None = None) -> list[Tensor]:
        x = self.encoder(sequences).transpose(1, 2)  # [batch, width, time]
        for block in self.blocks:
            x = block(x, real)
        return [x.transpose(1, 2)]


class Classifier(nn.Module):
    """A causal trunk, reductions over time, and a head: the form of every model.

    The trunk returns [batch, time, width] tensors. Each entry of `reductions` picks one of them
    and says how it is reduced. The head turns those, side by side, into logits.
    """

    def __init__(
        self, trunk: nn.Module, reductions: Sequence[tuple[int, Reduction]], head: nn.Module
    ) -> None:
        super().__init__()
        self.trunk = trunk
        self.reductions = list(reductions)
        self.head = head

    def forward(self, sequences: Tensor, lengths: Tensor) -> Tensor:
        time = sequences.shape[1]
        real = None
        if lengths.min() < time:
            real = torch.arange(time, device=lengths.device) < lengths[:, None]  # [batch, time]
            sequences = torch.where(real if sequences.ndim == 2 else real[..., None], sequences, 0)
        outputs = self.trunk(sequences, real)
        features = [_reduce(outputs[index], kind, lengths, real) for index, kind in self.reductions]
        logits: Tensor = self.head(torch.cat(features, dim=-1))
        return logits


def _reduce(x: Tensor, reduction: Reduction, lengths: Tensor, real: Tensor | None) -> Tensor:
    if reduction == "none":
        return x
    if reduction == "last":
        return x[torch.arange(len(x)), lengths - 1]
    if real is not None:
        x = torch.where(real[..., None], x, -torch.inf if reduction == "max" else 0.0)
    return x.amax(dim=1) if reduction == "max" else x.sum(dim=1) / lengths[:, None]
