"""One training run, from a dataset to a model file."""

from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

from tcn_model.data.dataset import Dataset
from tcn_model.errors import DataError
from tcn_model.spec import ChannelStatistics, Description, Reduction
from tcn_model.training.augmentation import augment
from tcn_model.training.export import export
from tcn_model.training.loop import Epoch, count_updates, fit
from tcn_model.training.network import Classifier, Scaling, Trunk
from tcn_model.training.recipes import Options, Recipe, choose_recipe

_CHECKED_SAMPLES = 8


class Observer:
    """Hears how a run is going. This one says nothing."""

    def updated(self) -> None:
        pass

    def finished_epoch(self, epoch: Epoch) -> None:
        pass


class TrainingRun:
    """Makes every choice up front, so that a caller can show them and check its test data."""

    def __init__(self, dataset: Dataset, options: Options) -> None:
        labels = dataset.require_labels()
        classes = tuple(dataset.class_counts())
        if len(classes) < 2:
            raise DataError(f"expected at least two classes, and every label is {classes[0]!r}")
        index_of = {name: index for index, name in enumerate(classes)}
        self._examples = [
            (steps, index_of[label]) for steps, label in zip(dataset.sequences, labels, strict=True)
        ]
        self._statistics = _measure_channels(dataset)
        self.longest = max(map(len, dataset.sequences))
        self.recipe = choose_recipe(options, len(labels), self.longest)
        self.updates = count_updates(len(labels), self.recipe)
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self.description = Description(
            classes=classes,
            channels=dataset.channels,
            gaps=dataset.gap_count() > 0,
            statistics=self._statistics,
            training=self.recipe.model_dump() | {"sequences": len(labels)},
        )

    def train(self, path: Path, observer: Observer | None = None) -> Classifier:
        observer = observer or Observer()
        random = np.random.default_rng(self.recipe.seed)
        vary = partial(augment, statistics=self._statistics, random=random)
        with torch.random.fork_rng(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            torch.manual_seed(self.recipe.seed)
            network = build_network(self.description, self.recipe).to(self.device)
            for epoch in fit(
                network,
                self._examples,
                self.recipe,
                vary if self.recipe.augment else np.asarray,
                observer.updated,
            ):
                observer.finished_epoch(epoch)
        samples = [steps for steps, _ in self._examples[:_CHECKED_SAMPLES]]
        export(network, self.description, path, self.longest, samples)
        return network


def build_network(description: Description, recipe: Recipe) -> Classifier:
    assert description.statistics is not None
    encoder = Scaling(description.statistics, description.gaps)
    widths = [recipe.width] * recipe.levels
    trunk = Trunk(encoder, widths, recipe.kernel_size, recipe.norm, recipe.dropout)
    reductions: list[Reduction] = ["mean", "max"] if recipe.readout == "pooled" else ["last"]
    head = nn.Linear(recipe.width * len(reductions), len(description.classes))
    return Classifier(trunk, [(0, reduction) for reduction in reductions], head)


def _measure_channels(dataset: Dataset) -> ChannelStatistics:
    means, spreads = [], []
    for index, name in enumerate(dataset.channels):
        values = np.concatenate([steps[:, index] for steps in dataset.sequences], dtype=np.float64)
        values = values[~np.isnan(values)]
        if not len(values):
            raise DataError(f"channel {name!r} has no values, only gaps")
        means.append(float(values.mean()))
        # A constant channel has no spread to divide by.
        spreads.append(float(np.float32(values.std())) or max(abs(means[-1]), 1.0))
    return ChannelStatistics(mean=tuple(means), spread=tuple(spreads))
