"""The linear heads that read one trained trunk, and the one model that they add up to."""

from math import log

import torch
from torch import Tensor, nn

from tcn_model.spec import Description
from tcn_model.training.baseline import Baseline
from tcn_model.training.calibration import Blend
from tcn_model.training.examples import Examples
from tcn_model.training.inference import logits_of
from tcn_model.training.network import Classifier, Trunk
from tcn_model.training.recipes import Recipe
from tcn_model.training.ridge import fit_ridge


class LastLevelAndStep(nn.Module):
    """A trunk's output, and the scaled step itself."""

    def __init__(self, network: Trunk) -> None:
        super().__init__()
        self.network = network

    def forward(self, sequences: Tensor, real: Tensor | None) -> list[Tensor]:
        steps = self.network.encoder(sequences)
        return [self.network.levels(steps, real)[-1], steps]


class Heads:
    """The network's own head, and where the recipe has one, a second that is not trained by steps.

    For a pooled model that is the ridge head. For a label on each step it is the linear baseline,
    so that the model has that to fall back on.
    """

    def __init__(
        self, network: Classifier, examples: Examples, description: Description, recipe: Recipe
    ) -> None:
        self.baseline = baseline = Baseline(examples, description)
        self._classifiers, weights = [network], [1.0]
        classes = len(description.classes)
        if description.statistics and recipe.filters:
            torch.manual_seed(recipe.seed)
            ridge = fit_ridge(network, recipe.filters, examples, description.statistics)
            # Its scores are 1 apart where it is sure; this scale makes that nine in ten.
            sure = log(9 * (2 if description.thresholds else classes))
            self._classifiers, weights = [network, ridge], [0.5, 1.5 * sure]
        elif description.statistics and recipe.readout == "per_step" and recipe.recipe != "paper":
            self._classifiers, weights = [network, _beside(network, baseline.linear)], [0.7, 0.5]
        self.usual_blend = Blend(torch.tensor(weights), torch.zeros(classes))

    def scores(self, examples: Examples) -> list[Tensor]:
        return [logits_of(classifier, examples.sequences) for classifier in self._classifiers]

    @torch.no_grad()
    def blended(self, blend: Blend) -> Classifier:
        widest = self._classifiers[-1]
        weight, bias = torch.zeros(widest.head.weight.shape), blend.bias.clone()
        for share, classifier in zip(blend.weights, self._classifiers, strict=True):
            weight[:, : classifier.head.in_features] += share * classifier.head.weight.cpu()
            bias += share * classifier.head.bias.cpu()
        return _with_head(widest, weight, bias)


def _beside(network: Classifier, linear: nn.Linear) -> Classifier:
    assert isinstance(network.trunk, Trunk)
    shape = Classifier(LastLevelAndStep(network.trunk), [(0, "none"), (1, "none")], network.head)
    weight = nn.functional.pad(linear.weight, (network.head.in_features, 0))
    return _with_head(shape, weight, linear.bias)


def _with_head(classifier: Classifier, weight: Tensor, bias: Tensor) -> Classifier:
    head = nn.Linear(weight.shape[1], len(bias), device=classifier.head.weight.device)
    head.load_state_dict({"weight": weight, "bias": bias})
    return Classifier(classifier.trunk, classifier.reductions, head).eval()
