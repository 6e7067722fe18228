"""Turns scores into probabilities that mean what they say, and those into decisions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.metrics import precision_recall_curve
from torch import Tensor

from tcn_model.arrays import Array, Floats
from tcn_model.training.inference import losses

# How far, as a natural logarithm, a weight is expected to stray from its usual value.
_COMMON_SPREAD, _OWN_SPREAD = 0.7, 0.5
_BIAS_SPREAD = 1.0
_FEWEST_POSITIVES = 3


@dataclass(frozen=True)
class Blend:
    """The logits are the weighted sum of the members' scores, plus the bias."""

    weights: Tensor  # [members]
    bias: Tensor  # [classes]

    def logits(self, scores: Sequence[Tensor]) -> Tensor:
        weighted = (weight * one for weight, one in zip(self.weights, scores, strict=True))
        return sum(weighted, self.bias)


def fit_blend(
    scores: Sequence[Tensor],
    targets: Tensor,
    usual: Blend,
    evidence: float,
    keep_ratio: bool = False,
) -> Blend:
    """Minimise the loss on rows that no member saw, which count as `evidence` separate ones.

    With few rows the blend stays near the usual one, and so it can't chase them to certainty.
    """
    common, own, bias = (
        torch.zeros(size, requires_grad=True) for size in (1, len(scores), len(usual.bias))
    )
    free = [common] if keep_ratio else [common, own]
    if targets.ndim == 2:  # with one label, a bias would only learn which classes these rows hold
        free.append(bias)
    optimizer = torch.optim.LBFGS(free, max_iter=40, line_search_fn="strong_wolfe")

    def blend() -> Blend:
        weights = usual.weights * (_COMMON_SPREAD * common + _OWN_SPREAD * own).exp()
        return Blend(weights, usual.bias + _BIAS_SPREAD * bias)

    def objective() -> Tensor:
        optimizer.zero_grad()
        surprise = torch.cat(free).square().sum() / 2
        loss = losses(blend().logits(scores), targets).mean() + surprise / evidence
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    optimizer.step(objective)  # type: ignore[no-untyped-call]
    with torch.no_grad():
        return blend()


def choose_thresholds(probabilities: Floats, holds: Array) -> tuple[float, ...]:
    """For calibrated probabilities, the threshold with the best F1 is half of that F1.

    That rule (Lipton et al. 2014) is far steadier than the best threshold on these very rows.
    """
    thresholds = []
    for column, truth in zip(probabilities.T, holds.T, strict=True):
        best_f1 = 1.0
        if truth.sum() >= _FEWEST_POSITIVES:
            precision, recall, _ = precision_recall_curve(truth, column)
            best_f1 = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-12))
        thresholds.append(round(float(best_f1) / 2, 6))
    return tuple(thresholds)
