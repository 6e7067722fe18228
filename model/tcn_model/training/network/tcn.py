"""The temporal convolutional network of Bai, Kolter and Koltun (2018), and our default variant.

Blocks take [batch, width, time], as they are exported, or [batch, width, 1, time] with the width
innermost in memory, on which PyTorch trains faster.
"""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from tcn_model.spec import Reduction
from tcn_model.training.network.frames import Bands, convolve_in_frames
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.recipes import Norm, receptive_field


class MaskedBatchNorm(nn.BatchNorm1d):
    """Normalises a batch by the statistics of its real steps alone."""

    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        if real is None or not self.training:
            return self._normalise(x)
        steps, chosen = as_rows(x).flatten(0, 1), real.flatten().nonzero()[:, 0]
        normal = steps.index_copy(0, chosen, self._normalise(steps.index_select(0, chosen)))
        return normal.view(len(x), *x.shape[2:], -1).movedim(-1, 1)

    def _normalise(self, x: Tensor) -> Tensor:
        learning = self.training and x.numel() > self.num_features  # one value has no variance
        momentum = 0.0
        if learning and self.num_batches_tracked is not None:
            # Until there are many batches, the statistics must not hold on to their first values.
            momentum = max(0.1, min(1, 3 / int(self.num_batches_tracked.add_(1))))
        settings = self.weight, self.bias, learning, momentum, self.eps
        return functional.batch_norm(x, self.running_mean, self.running_var, *settings)


class CausalLayer(nn.Module):
    """Applies a dilated convolution that is padded on the left, then norm, ReLU and dropout."""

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
            weight_norm(self.convolution)

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        return self._activate(convolve_causally(self.convolution, x), real)

    def on_thinned(self, x: Tensor, real: Tensor | None, stride: int) -> Tensor:
        """Run on only the steps that the taps read, and give every `stride`th from the end."""
        if real is not None:
            x = x * real[:, None, None]  # taps must read zero before a sequence starts
        lead = self.convolution.kernel_size[0] - 1 - (x.shape[-1] - 1) % stride
        x = _convolve(self.convolution, functional.pad(x, (lead, 0)), stride=stride)
        return self._activate(x, None if real is None else _from_the_end(real, stride))

    def _activate(self, x: Tensor, real: Tensor | None) -> Tensor:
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

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        return self._join(self.second(self.first(x, real), real), x)

    def on_thinned(self, x: Tensor, real: Tensor | None) -> Tensor:
        """Run on thinned steps, and give every other one, as the next block reads no more."""
        branch = self.second.on_thinned(self.first.on_thinned(x, real, 1), real, 2)
        return self._join(branch, _from_the_end(x, 2))

    def _join(self, branch: Tensor, x: Tensor) -> Tensor:
        if isinstance(self.shortcut, nn.Conv1d):
            x = _convolve(self.shortcut, x)
        return torch.relu(branch + x)


class FrontEnd(nn.Module):
    """Turns steps into frames, by a learned convolution over two strides and any band energies."""

    def __init__(self, inputs: int, width: int, stride: int, bands: Bands | None) -> None:
        super().__init__()
        self.stride, self.bands = stride, bands
        learned = -(-width // 2) if bands else width
        self.convolution = nn.Conv1d(inputs, learned, 2 * stride, bias=False)
        self.batch_norm = MaskedBatchNorm(learned)
        self.band_norm = MaskedBatchNorm(bands.width) if bands else None
        self.width = learned + (bands.width if bands else 0)

    def forward(self, steps: Tensor, real: Tensor | None) -> Tensor:
        learned = as_planes(convolve_in_frames(steps, self.convolution.weight, self.stride))
        x: Tensor = self.batch_norm(learned, real).relu()
        if self.bands and self.band_norm:
            x = torch.cat([x, self.band_norm(as_planes(self.bands(steps)), real)], dim=1)
        return x


class Trunk(nn.Module):
    """Stacks a residual block for each width, with the dilation doubling from block to block.

    With a front end, the blocks run on its frames, and `real` says which of those are real.
    """

    def __init__(
        self,
        encoder: Scaling | nn.Embedding,
        widths: Sequence[int],
        kernel_size: int,
        norm: Norm,
        dropout: float = 0.0,
        mixed_precision: bool = False,
        front_end: FrontEnd | None = None,
    ) -> None:
        super().__init__()
        self.encoder, self.front_end = encoder, front_end
        encoded = encoder.width if isinstance(encoder, Scaling) else encoder.embedding_dim
        inputs = [front_end.width if front_end else encoded, *widths]
        self._blocks = [
            ResidualBlock(inputs[level], width, kernel_size, 2**level, norm, dropout)
            for level, width in enumerate(widths)
        ]
        self.blocks = nn.ModuleList(self._blocks)
        self.receptive_field = receptive_field(len(widths), kernel_size)
        self._mixed_precision = mixed_precision

    def forward(self, sequences: Tensor, real: Tensor | None = None) -> list[Tensor]:
        steps = self.encoder(sequences)
        x = self.front_end(steps, real) if self.front_end else as_planes(steps)
        for block in self._blocks:
            x = self._narrowed(block(x, real))
        return [as_rows(x)]

    @torch.no_grad()
    def draw_weights(self, spread: float) -> None:
        """Start every convolution from N(0, spread), with no bias to drown so small a signal."""
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d):
                drawn = spread * torch.randn_like(layer.weight)
                # Assigned, because weight norm would compute over a change that is made in place.
                layer.weight = drawn if is_parametrized(layer) else nn.Parameter(drawn)
                if layer.bias is not None:
                    layer.bias.zero_()

    def last_step(self, sequences: Tensor, lengths: Tensor) -> Tensor:
        """Compute the output at each sequence's last step, from only the steps it depends on."""
        time = min(sequences.shape[1], self.receptive_field)
        steps = lengths[:, None] + torch.arange(-time, 0, device=lengths.device)  # [batch, time]
        real = steps >= 0 if lengths.min() < time else None
        rows = torch.arange(len(steps), device=lengths.device)[:, None]
        x = as_planes(self.encoder(sequences[rows, steps.clamp(min=0)]))
        for block in self._blocks:
            x = self._narrowed(block.on_thinned(x, real))
            real = None if real is None else _from_the_end(real, 2)
        return x[:, :, 0, -1]

    def _narrowed(self, x: Tensor) -> Tensor:
        """Round a block's output to bfloat16. In the input, that would lose a small ripple."""
        return x.bfloat16() if self._mixed_precision and self.training else x


class Classifier(nn.Module):
    """Runs a causal trunk, reductions over time, and a head. Every model has this form.

    The trunk returns [batch, frames, width] tensors. Each entry of `reductions` picks one of them
    and says how it is reduced. The head turns those, side by side, into logits.
    """

    def __init__(
        self,
        trunk: nn.Module,
        reductions: Sequence[tuple[int, Reduction]],
        head: nn.Linear,
        stride: int = 1,
        delay: int = 0,
    ) -> None:
        super().__init__()
        self.stride, self.delay = stride, delay
        self.trunk = trunk
        self.reductions = list(reductions)
        self.head = head

    def forward(self, sequences: Tensor, lengths: Tensor) -> Tensor:
        """Compute logits for each sequence, or if none is reduced, for each step."""
        logits: Tensor = self.head(self.features(sequences, lengths))
        if logits.ndim == 2:
            return logits
        return logits.flatten(0, 1)[self.answering_frames(lengths, sequences.shape[1])]

    def answering_frames(self, lengths: Tensor, time: int) -> Tensor:
        """Find the frame that labels each step, among all of a batch's, as [batch, time]."""
        steps = torch.arange(time, device=lengths.device) + self.delay
        firsts = torch.arange(len(lengths), device=lengths.device) * -(-time // self.stride)
        return firsts[:, None] + steps.minimum(lengths[:, None] - 1) // self.stride

    def features(self, sequences: Tensor, lengths: Tensor) -> Tensor:
        """Compute what the head reads, for each sequence or for each frame."""
        precision = self.head.weight.dtype
        if isinstance(self.trunk, Trunk) and self.reductions == [(0, "last")] and self.stride == 1:
            return self.trunk.last_step(sequences, lengths).to(precision)
        real = None
        if lengths.min() < sequences.shape[1]:
            real = real_steps(lengths, sequences.shape[1])
            sequences = torch.where(real if sequences.ndim == 2 else real[..., None], sequences, 0)
            real = real[:, :: self.stride]
        outputs, lengths = self.trunk(sequences, real), -(-lengths // self.stride)
        return torch.cat(
            [
                _reduce(outputs[at].to(precision), kind, lengths, real)
                for at, kind in self.reductions
            ],
            dim=-1,
        )


def without_weight_norm(module: nn.Module) -> nn.Module:
    """Copy a module with weight norm folded into plain weights, to be exported or pickled."""
    module = copy.deepcopy(module)
    for layer in list(module.modules()):
        if is_parametrized(layer, "weight"):
            # Copies share one generated class, and removal would strip it for the original too.
            weight = nn.Parameter(torch.as_tensor(layer.weight).detach())
            layer.__class__ = type_before_parametrizations(layer)
            del layer.parametrizations
            layer._load_state_dict_pre_hooks.clear()
            layer.weight = weight
    return module


def real_steps(lengths: Tensor, time: int) -> Tensor:
    """Tell which steps are not padding, as bool [batch, time]."""
    return torch.arange(time, device=lengths.device) < lengths[:, None]


def as_planes(steps: Tensor) -> Tensor:
    """Lay [batch, time, width] out as the blocks take it."""
    return steps.mT if torch.compiler.is_exporting() else steps[:, None].permute(0, 3, 1, 2)


def convolve_causally(convolution: nn.Conv1d, x: Tensor) -> Tensor:
    [kernel_size], [dilation] = convolution.kernel_size, convolution.dilation
    return _convolve(convolution, functional.pad(x, ((kernel_size - 1) * dilation, 0)), dilation)


def _convolve(convolution: nn.Conv1d, x: Tensor, dilation: int = 1, stride: int = 1) -> Tensor:
    weight, bias = convolution.weight, convolution.bias
    if x.ndim == 3:
        return functional.conv1d(x, weight, bias, stride, 0, dilation)
    weight = weight[:, :, None].to(x.dtype, memory_format=torch.channels_last)
    bias = None if bias is None else bias.to(x.dtype)
    return functional.conv2d(x, weight, bias, (1, stride), 0, (1, dilation))


def as_rows(x: Tensor) -> Tensor:
    return x.mT if x.ndim == 3 else x.permute(0, 2, 3, 1).squeeze(1)


def _from_the_end(x: Tensor, stride: int) -> Tensor:
    return x[..., (x.shape[-1] - 1) % stride :: stride]


def _reduce(x: Tensor, reduction: Reduction, lengths: Tensor, real: Tensor | None) -> Tensor:
    if reduction == "none":
        return x
    if reduction == "last":
        return x[torch.arange(len(x)), lengths - 1]
    if reduction == "max":
        x = x if real is None else torch.where(real[..., None], x, -torch.inf)
        return x.max(dim=1).values if x.requires_grad else x.amax(dim=1)  # each the faster there
    sums = x.sum(dim=1) if real is None else (real[:, None].to(x.dtype) @ x)[:, 0]
    return sums / lengths[:, None]
