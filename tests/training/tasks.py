"""Small seeded tasks whose right answers are known."""

from dataclasses import replace

import numpy as np

from tcn_model.data.dataset import one_for_each_place
from tcn_model.data.labels import Labels
from tcn_model.scoring.scores import score
from tcn_model.training.data.examples import Examples
from tcn_model.training.recipes import Options
from tcn_model.training.run import TrainingRun

SMALL = {"width": 8, "epochs": 10}


def dataset_of(sequences, labels, groups=None, per_step=False):
    steps = [np.float32(values).reshape(len(values), -1) for values in sequences]
    dataset = one_for_each_place("data", steps, ["somewhere"] * len(steps), None)
    labels = np.concatenate(labels) if per_step else np.asarray(labels)
    if labels.ndim == 2:
        names, codes = range(labels.shape[1]), labels.astype(bool)
    else:
        names, codes = np.unique(labels, return_inverse=True)
    return replace(dataset, labels=Labels(tuple(map(str, names)), codes, per_step), groups=groups)


def fit(dataset, **options):
    return TrainingRun(dataset, Options(**options)).fit()


def scores_of(outcome, dataset):
    model = outcome.model
    examples = Examples.of(dataset, model.description, dataset.labels.per_step)
    probabilities = model.probabilities(examples.sequences)
    return score(examples.labels, probabilities, model.description.thresholds)


def ramps(random, count=48, lengths=None):
    """Rising or falling, and all within ±0.5, so that a cast to integers would erase them."""
    labels = np.arange(count) % 2
    sequences = [
        np.linspace(-0.3, 0.3, length)[:, None] * (1 - 2 * label)
        + random.uniform(-0.1, 0.1, (length, 1))
        for label, length in zip(labels, lengths or [12] * count, strict=True)
    ]
    return sequences, labels


def noisy_levels(random, count, share=0.5, shift=0.35):
    """Classes that overlap: the best accuracy is about 76% when they are equally common."""
    labels = (random.random(count) < share).astype(int)
    return random.standard_normal((count, 16, 1)) + shift * labels[:, None, None], labels


def write_npz(path, sequences, labels, **arrays):
    np.savez(path, X=np.float32(sequences), y=labels, **arrays)
    return path
