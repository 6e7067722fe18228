"""Joins a trained network with its partner into one calibrated classifier."""

from dataclasses import replace
from math import log

import torch
from torch import Tensor, nn

from tcn_model.scoring.scores import score
from tcn_model.spec import Description
from tcn_model.training.baseline import Baseline
from tcn_model.training.calibration import Blend, fit_blend
from tcn_model.training.device import seed_generators
from tcn_model.training.dropouts import with_dropouts
from tcn_model.training.evidence import by_block, is_clearly_positive
from tcn_model.training.examples import Examples
from tcn_model.training.inference import are_right, as_probabilities, logits_of
from tcn_model.training.network import Classifier, without_weight_norm
from tcn_model.training.recipes import Recipe
from tcn_model.training.ridge import fit_ridge

# The usual weights of the network and its partner, as found on held-out training data.
_WITH_FILTERS, _WITH_A_LINE, _BEHIND_A_LINE = (0.55, 1.15), (1, 0.4), (0.25, 1)
_GOOD_F1 = 0.9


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
        self,
        network: Classifier,
        examples: Examples,
        description: Description,
        recipe: Recipe,
        seconds: float,
    ) -> None:
        self._recipe, self._members, weights = recipe, [network], torch.ones(1)
        seen = self._as_served(examples) if recipe.linear_fallback else examples
        self.baseline = Baseline(seen, description)
        classes, device = len(description.classes), network.head.weight.device
        if recipe.filters:
            seed_generators(recipe.seed)
            self._members.append(fit_ridge(examples, description, recipe, device, seconds))
            # Its scores are 1 apart where it is sure; this scale makes that about nine in ten.
            sure = log(9 * (4 if description.thresholds else classes))
            weights = torch.tensor(_WITH_FILTERS) * torch.tensor([1, sure])
        elif recipe.linear_fallback:
            self._members.append(self.baseline.as_classifier().to(device))
            weights = torch.tensor(_WITH_A_LINE)
        self.usual_blend = Blend(weights, torch.zeros(classes))

    def scores(self, examples: Examples) -> list[Tensor]:
        return [logits_of(member, examples.sequences) for member in self._members]

    def calibrate(self, scores: list[Tensor], held: Examples) -> Blend:
        """Weigh the members by their scores for examples that none of them has seen."""
        if self._recipe.allow_gaps:  # or a member that fails on gaps would be trusted as ever
            scores = self.scores(self._as_served(held))
        # Steps that share a receptive field are hardly separate evidence.
        evidence = len(held.targets) / (self._recipe.receptive_field if held.labels.per_step else 1)
        blend = fit_blend(scores, held.targets, self.usual_blend, evidence)
        # Where a line already does well, a network has little to add and much to get wrong once
        # the sensors drift. Unless it shows a clear gain, it only settles close calls. But a line
        # can't look past a gap, so it never leads where gaps are expected.
        may_lead = self._recipe.linear_fallback and not self._recipe.allow_gaps
        if may_lead and _macro_f1(scores[1], held) > _GOOD_F1:
            ours, lines = (
                are_right(one, held.targets) for one in (blend.logits(scores), scores[1])
            )
            if not is_clearly_positive(by_block(ours) - by_block(lines)):
                cautious = replace(self.usual_blend, weights=torch.tensor(_BEHIND_A_LINE))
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
        return Classifier(without_weight_norm(trunk), reductions, head).eval()

    def _as_served(self, examples: Examples) -> Examples:
        """With gaps, if the recipe expects them."""
        if not self._recipe.allow_gaps:
            return examples
        seed_generators(self._recipe.seed)
        piece = self._recipe.crop or (self._recipe.streaming and self._recipe.receptive_field)
        return replace(examples, sequences=with_dropouts(examples.sequences, piece))


def _macro_f1(logits: Tensor, examples: Examples) -> float:
    return score(examples.labels, as_probabilities(logits, examples.labels.multi_label)).macro_f1
