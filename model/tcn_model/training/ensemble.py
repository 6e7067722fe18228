"""Joins a trained network with its partner into one calibrated classifier."""

from dataclasses import replace
from math import log

import torch
from torch import Tensor, nn

from tcn_model.scores import score
from tcn_model.spec import Description
from tcn_model.training.baseline import Baseline
from tcn_model.training.calibration import Blend, fit_blend
from tcn_model.training.examples import Examples
from tcn_model.training.inference import as_probabilities, logits_of
from tcn_model.training.network import Classifier
from tcn_model.training.recipes import Recipe
from tcn_model.training.ridge import fit_ridge

_GOOD_F1, _CLEAR_GAIN = 0.9, 0.01


class SideBySide(nn.Module):
    """Several trunks as one, with their outputs in order."""

    def __init__(self, trunks: list[nn.Module]) -> None:
        super().__init__()
        self.trunks = nn.ModuleList(trunks)

    def forward(self, sequences: Tensor, real: Tensor | None) -> list[Tensor]:
        return [output for trunk in self.trunks for output in trunk(sequences, real)]


class Ensemble:
    """The network, and where the recipe has one, a partner that is solved directly.

    For a pooled model that is the fixed filters. For a label on each step it is the linear
    baseline, so that the model has that to fall back on.
    """

    def __init__(
        self, network: Classifier, examples: Examples, description: Description, recipe: Recipe
    ) -> None:
        self.baseline = Baseline(examples, description)
        self._recipe, self._members, weights = recipe, [network], [1.0]
        classes, device = len(description.classes), network.head.weight.device
        if recipe.filters:
            torch.manual_seed(recipe.seed)
            self._members.append(fit_ridge(examples, description, recipe.filters, device))
            # Its scores are 1 apart where it is sure; this scale makes that about nine in ten.
            sure = log(9 * (4 if description.thresholds else classes))
            weights = [0.55, 1.15 * sure]
        elif recipe.linear_fallback:
            self._members.append(self.baseline.as_classifier().to(device))
            weights = [1, 0.4]
        self._usual = Blend(torch.tensor(weights), torch.zeros(classes))

    def calibrate(self, held: Examples | None) -> Blend:
        """Weigh the members on examples that none of them has seen."""
        if not held:
            return self._usual
        scores = [logits_of(member, held.sequences) for member in self._members]
        # Steps that share a receptive field are hardly separate evidence.
        evidence = len(held.targets) / (self._recipe.receptive_field if held.labels.per_step else 1)
        blend = fit_blend(scores, held.targets, self._usual, evidence)
        if self._recipe.linear_fallback:
            blended, linear = (_macro_f1(one, held) for one in (blend.logits(scores), scores[1]))
            # Where a line already does well, a network has little to add and much to get wrong
            # once the sensors drift. Unless it shows a gain, it only settles close calls.
            if linear > max(_GOOD_F1, blended - _CLEAR_GAIN):
                cautious = replace(self._usual, weights=torch.tensor([0.25, 1]))
                blend = fit_blend(scores, held.targets, cautious, evidence, keep_ratio=True)
        return blend

    @torch.no_grad()
    def blended(self, blend: Blend) -> Classifier:
        """One classifier whose logits are the blend of the members'."""
        network, *partners = self._members
        trunk, reductions = network.trunk, network.reductions
        for partner in partners:
            trunk = SideBySide([trunk, partner.trunk])
            reductions = [*reductions, *((1 + at, kind) for at, kind in partner.reductions)]
        heads = [member.head for member in self._members]
        shares = zip(blend.weights, heads, strict=True)
        weight = torch.cat([share * head.weight for share, head in shares], dim=1)
        head = nn.Linear(weight.shape[1], len(weight), device=weight.device)
        head.load_state_dict(
            {"weight": weight, "bias": blend.logits([one.bias.cpu() for one in heads])}
        )
        return Classifier(trunk, reductions, head).eval()


def _macro_f1(logits: Tensor, examples: Examples) -> float:
    return score(examples.labels, as_probabilities(logits, examples.labels.multi_label)).macro_f1
