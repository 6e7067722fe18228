"""Joins a trained network with its partner, and calibrates the two as one classifier."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import log

import numpy as np
import torch
from sklearn.metrics import precision_recall_curve
from torch import Tensor, nn

from tcn_model.arrays import Array, Floats
from tcn_model.scoring.scores import score
from tcn_model.spec import Description
from tcn_model.training.data.augmentation import with_dropouts
from tcn_model.training.data.examples import Examples
from tcn_model.training.fitting import metrics
from tcn_model.training.fitting.device import seed_generators
from tcn_model.training.fitting.line import fit_line_on_bands, fit_line_on_steps
from tcn_model.training.fitting.ridge import fit_ridge
from tcn_model.training.network.frames import Bands
from tcn_model.training.network.tcn import Classifier, without_weight_norm
from tcn_model.training.recipes import Recipe

# The usual weights of the network and its partner, as found on held-out training data.
_WITH_FILTERS, _WITH_A_LINE, _BEHIND_A_LINE = (0.55, 1.15), (1, 0.4), (0.25, 1)
_BEHIND_THE_BANDS, _ALONE = (0.1, 1), (1.0, 0.0)
_GOOD_F1, _MOST_OF_A_GUESS = 0.9, 0.7

# How far, as a natural logarithm, a weight is expected to stray from its usual value.
_COMMON_SPREAD, _OWN_SPREAD = 0.7, 0.5
_BIAS_SPREAD = 1.0
_FEWEST_POSITIVES = 3


@dataclass(frozen=True)
class Blend:
    """Makes logits from the members' scores, as their weighted sum plus a bias."""

    weights: Tensor  # [members]
    bias: Tensor  # [classes]

    def logits(self, scores: Sequence[Tensor]) -> Tensor:
        weighted = (weight * one for weight, one in zip(self.weights, scores, strict=True))
        return sum(weighted, self.bias)


class SideBySide(nn.Module):
    """Runs several trunks as one, with their outputs in order."""

    def __init__(self, trunks: list[nn.Module]) -> None:
        super().__init__()
        self.trunks = nn.ModuleList(trunks)

    def forward(self, sequences: Tensor, real: Tensor | None) -> list[Tensor]:
        return [output for trunk in self.trunks for output in trunk(sequences, real)]


class Ensemble:
    """Pairs the network with a partner that is solved directly, where the recipe has one.

    For a pooled model that reads the fixed filters, or the bands. For a label on each step it reads
    the current step, so that the model has a line to fall back on.
    """

    def __init__(
        self,
        network: Classifier,
        examples: Examples,
        description: Description,
        recipe: Recipe,
        seconds: float,
    ) -> None:
        self._recipe, self._members, self._scales = recipe, [network], torch.ones(1)
        weights: tuple[float, ...] = (1,)
        classes, device = len(description.classes), network.head.weight.device
        seed_generators(recipe.seed)
        if recipe.partner == "filters":
            self._members.append(fit_ridge(examples, description, recipe, device, seconds))
            # Its scores are 1 apart where it is sure; this scale makes that about nine in ten.
            sure = log(9 * (4 if description.thresholds else classes))
            weights, self._scales = _WITH_FILTERS, torch.tensor([1, sure])
        elif recipe.partner:
            seen, weights = self._as_served(examples), _WITH_A_LINE
            if bands := next((one for one in network.modules() if isinstance(one, Bands)), None):
                line = fit_line_on_bands(seen, description, bands, recipe.augment)
            else:
                line = fit_line_on_steps(seen, description)
            self._members.append(line.to(device))
        self.usual_blend = Blend(self._scales * torch.tensor(weights), torch.zeros(classes))

    def scores(self, examples: Examples) -> list[Tensor]:
        return [metrics.labelled_logits(member, examples) for member in self._members]

    def calibrate(self, scores: list[Tensor], held: Examples) -> Blend:
        """Weigh the members by their scores for examples that none of them has seen."""
        if self._recipe.allow_gaps:  # or a member that fails on gaps would be trusted as ever
            scores = self.scores(self._as_served(held))
        # Steps that share a receptive field are hardly separate evidence.
        field = self._recipe.receptive_field if held.labels.per_step else 1
        evidence = (
            int(held.labelled_stretches(field).sum())
            if held.labelled_steps
            else len(held.targets) / field
        )
        blend = fit_blend(scores, held.targets, self.usual_blend, evidence)
        if len(scores) == 1 or not (weights := self._other_weights(scores, blend, held)):
            return blend
        chosen = replace(self.usual_blend, weights=self._scales * torch.tensor(weights))
        return fit_blend(scores, held.targets, chosen, evidence, keep_ratio=True)

    def _other_weights(
        self, scores: list[Tensor], blend: Blend, held: Examples
    ) -> tuple[float, float] | None:
        """Choose weights with which the partner leads or is left out, if validation asks for it."""
        ours, networks, partners = (
            metrics.by_block(metrics.are_right(one, held.targets))
            for one in (blend.logits(scores), *scores)
        )
        # Where a line already does well, a network has little to add and much to get wrong once
        # the sensors drift. Unless it shows a clear gain, it only settles close calls. But a line
        # can't look past a gap, so it never leads where gaps are expected.
        partner = self._recipe.partner
        may_lead = partner != "filters" and not self._recipe.allow_gaps
        if may_lead and _macro_f1(scores[1], held) > _GOOD_F1:
            behind = _BEHIND_THE_BANDS if partner == "bands" else _BEHIND_A_LINE
            return None if metrics.is_clearly_positive(ours - partners) else behind
        only_guesses = 1 - partners.mean() > _MOST_OF_A_GUESS * metrics.error_of_guessing(held)
        if partner != "line" and only_guesses and metrics.is_clearly_positive(networks - partners):
            return _ALONE
        return None

    @torch.no_grad()
    def blended(self, blend: Blend) -> Classifier:
        """Build one classifier whose logits are the blend of the members'."""
        if not blend.weights[-1]:
            blend = replace(blend, weights=blend.weights[:1])
        network, *partners = members = self._members[: len(blend.weights)]
        trunk, reductions = network.trunk, network.reductions
        for partner in partners:
            trunk = SideBySide([trunk, partner.trunk])
            reductions = [*reductions, *((1 + at, kind) for at, kind in partner.reductions)]
        heads = [member.head for member in members]
        shares = zip(blend.weights, heads, strict=True)
        weight = torch.cat([share * head.weight for share, head in shares], dim=1)
        head = nn.Linear(weight.shape[1], len(weight), device=weight.device)
        head.load_state_dict(
            {"weight": weight, "bias": blend.logits([one.bias.cpu() for one in heads])}
        )
        return Classifier(
            without_weight_norm(trunk), reductions, head, network.stride, network.delay
        ).eval()

    def _as_served(self, examples: Examples) -> Examples:
        """Give the examples gaps, if the recipe expects them."""
        if not self._recipe.allow_gaps:
            return examples
        seed_generators(self._recipe.seed)
        piece = self._recipe.crop or (self._recipe.streaming and self._recipe.receptive_field)
        return replace(examples, sequences=with_dropouts(examples.sequences, piece))


def _macro_f1(logits: Tensor, examples: Examples) -> float:
    truth = examples.truth
    return score(truth, metrics.as_probabilities(logits, truth.multi_label)).macro_f1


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
        loss = metrics.losses(blend().logits(scores), targets).mean() + surprise / evidence
        loss.backward()  # type: ignore[no-untyped-call]
        return loss

    optimizer.step(objective)  # type: ignore[no-untyped-call]
    with torch.no_grad():
        return blend()


def choose_thresholds(probabilities: Floats, holds: Array) -> tuple[float, ...]:
    """Set each class's threshold to half its best F1, which for calibrated answers gives that F1.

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
