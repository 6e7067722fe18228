"""Turns gradients into updates, and moves the learning rate through a stage."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import SGD, AdamW, Optimizer, RMSprop

from tcn_model.training.recipes import Recipe

_WARM_UP = 0.15  # of a stage
_MUON_RATE = 4  # times Adam's, whose steps have another scale
_MUON_MOMENTUM, _MUON_DECAY = 0.9, 0.05


class Muon(Optimizer):
    """Applies momentum, with each update made nearly orthogonal (Jordan et al. 2024).

    torch.optim.Muon takes only matrices, one at a time. This takes convolutions of one shape and
    treats them as a batch, which matters when an update takes a few milliseconds.
    """

    def __init__(self, weights: Iterable[Tensor], rate: float, precision: torch.dtype) -> None:
        super().__init__(weights, {"lr": rate})
        self._precision = precision

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        [group] = self.param_groups
        weights, rate = group["params"], group["lr"]
        gradients = torch.stack([one.grad.flatten(1) for one in weights])
        state = self.state[weights[0]]
        state["momentum"] = gradients.add(state.get("momentum", 0), alpha=_MUON_MOMENTUM)
        ahead = gradients.add_(state["momentum"], alpha=_MUON_MOMENTUM)
        for one, update in zip(weights, _orthogonalised(ahead.to(self._precision)), strict=True):
            one.mul_(1 - rate * _MUON_DECAY).sub_(update.view_as(one), alpha=rate)


def _orthogonalised(x: Tensor) -> Tensor:  # [matrices, rows, columns]
    """Take Newton-Schulz steps, which push every singular value towards 1."""
    x = x / (x.square().sum(dim=(1, 2), keepdim=True).sqrt() + 1e-12)
    for _ in range(4):
        gram = x @ x.mT
        x = x.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


class Optimizers:
    """Updates a network with the recipe's optimizers, at the rate that its schedule gives."""

    def __init__(self, network: nn.Module, recipe: Recipe) -> None:
        self._weights = list(network.parameters())
        self._recipe = recipe
        self._all = _choose(self._weights, recipe)
        self._peaks = [optimizer.defaults["lr"] for optimizer in self._all]

    def update(self, loss: Tensor, progress: float) -> None:
        """Take one step, `progress` of the way through the schedule."""
        loss.backward()  # type: ignore[no-untyped-call]
        if self._recipe.clip:
            nn.utils.clip_grad_norm_(self._weights, self._recipe.clip, foreach=True)
        share = _one_cycle(progress) if self._recipe.schedule == "one-cycle" else 1
        for optimizer, peak in zip(self._all, self._peaks, strict=True):
            optimizer.param_groups[0]["lr"] = share * peak
            optimizer.step()
        for weights in self._weights:
            weights.grad = None

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self._all]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self._all, states, strict=True):
            optimizer.load_state_dict(state)


def _choose(weights: list[nn.Parameter], recipe: Recipe) -> list[Optimizer]:
    rate, decay = recipe.learning_rate, recipe.weight_decay
    if recipe.optimizer == "sgd":
        return [SGD(weights, rate, weight_decay=decay, fused=True)]
    if recipe.optimizer == "rmsprop":
        return [RMSprop(weights, rate, weight_decay=decay, foreach=True)]
    if recipe.optimizer == "adam":
        return [AdamW(weights, rate, weight_decay=decay, fused=True)]
    inner = (recipe.width, recipe.width, recipe.kernel_size)
    precision = torch.bfloat16 if recipe.mixed_precision else torch.float32
    return [
        Muon([one for one in weights if one.shape == inner], _MUON_RATE * rate, precision),
        AdamW([one for one in weights if one.shape != inner], rate, weight_decay=decay, fused=True),
    ]


def _one_cycle(progress: float) -> float:
    if progress < _WARM_UP:
        return 0.04 + 0.96 * progress / _WARM_UP
    return (1 + math.cos(math.pi * (progress - _WARM_UP) / (1 - _WARM_UP))) / 2
