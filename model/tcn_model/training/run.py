"""One training run, from a dataset to a model file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tcn_model.arrays import Steps
from tcn_model.data.dataset import Dataset
from tcn_model.errors import TrainingError
from tcn_model.spec import Description, Readout, Reduction
from tcn_model.training.augmentation import augment
from tcn_model.training.examples import describe, make_examples
from tcn_model.training.export import export
from tcn_model.training.loop import Epoch, count_updates, fit
from tcn_model.training.network import Classifier, Scaling, Trunk
from tcn_model.training.recipes import Options, Recipe, choose_recipe

_CHECKED_SAMPLES = 8
_REDUCTIONS: dict[Readout, list[Reduction]] = {
    "pooled": ["mean", "max"],
    "last": ["last"],
    "per_step": ["none"],
}


class Observer:
    """Hears how a run is going. This one says nothing."""

    def updated(self) -> None:
        pass

    def finished_epoch(self, epoch: Epoch) -> None:
        pass


class TrainingRun:
    """Makes every choice up front, so that a caller can show them and check its test data."""

    def __init__(self, dataset: Dataset, options: Options) -> None:
        description = describe(dataset)
        self._examples = make_examples(dataset, description)
        self.longest = max(dataset.lengths())
        per_step = dataset.require_labels().per_step
        self.recipe = choose_recipe(options, len(self._examples), self.longest, per_step)
        self.updates = count_updates(len(self._examples), self.recipe)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        training = self.recipe.model_dump() | {"sequences": len(dataset.sequences)}
        self.description = description.model_copy(update={"training": training})

    def train(self, path: Path, observer: Observer | None = None) -> Classifier:
        try:
            network = self._fit(observer or Observer())
        except (MemoryError, RuntimeError) as error:
            if isinstance(error, RuntimeError) and "allocate" not in str(error):
                raise
            raise TrainingError(
                f"training ran out of {self.device} memory; "
                "lower --batch-size, --width, --levels or --kernel-size"
            ) from None
        samples = [steps for steps, _ in self._examples[:_CHECKED_SAMPLES]]
        export(network, self.description, path, self.longest, samples)
        return network

    def _fit(self, observer: Observer) -> Classifier:
        recipe, statistics = self.recipe, self.description.statistics
        vary: Callable[[Steps], Steps] = np.asarray
        if recipe.augment and statistics:
            vary = partial(
                augment, statistics=statistics, random=np.random.default_rng(recipe.seed)
            )
        with torch.random.fork_rng(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            torch.manual_seed(recipe.seed)
            network = build_network(self.description, recipe).to(self.device)
            for epoch in fit(network, self._examples, recipe, vary, observer.updated):
                observer.finished_epoch(epoch)
        return network


def build_network(description: Description, recipe: Recipe) -> Classifier:
    encoder: Scaling | nn.Embedding
    if description.statistics:
        encoder = Scaling(description.statistics, description.gaps)
    else:
        # The unknown token is never seen in training, so it stays at zero.
        encoder = nn.Embedding(len(description.vocabulary or ()), recipe.width, padding_idx=0)
    widths = [recipe.width] * recipe.levels
    trunk = Trunk(encoder, widths, recipe.kernel_size, recipe.norm, recipe.dropout)
    reductions = _REDUCTIONS[recipe.readout]
    head = nn.Linear(recipe.width * len(reductions), len(description.classes))
    return Classifier(trunk, [(0, reduction) for reduction in reductions], head)
