"""A dataset as the examples that a network trains on, and as the description of that network."""

import numpy as np

from tcn_model.arrays import Indices, Steps
from tcn_model.data.dataset import Dataset
from tcn_model.errors import DataError
from tcn_model.spec import ChannelStatistics, Description

UNKNOWN_TOKEN = "<unknown>"
CROP = 256  # steps

Example = tuple[Steps, Indices]  # with one target, or one for each step


def describe(dataset: Dataset) -> Description:
    classes = dataset.require_labels().names
    if len(classes) < 2:
        raise DataError(f"expected at least two classes, and every label is {classes[0]!r}")
    if dataset.vocabulary is not None:
        vocabulary = (UNKNOWN_TOKEN, *sorted(set(dataset.vocabulary) - {UNKNOWN_TOKEN}))
        return Description(classes=classes, vocabulary=vocabulary, reading=dataset.reading)
    return Description(
        classes=classes,
        channels=dataset.channels,
        gaps=dataset.gap_count() > 0,
        statistics=_measure_channels(dataset),
        reading=dataset.reading,
    )


def make_examples(dataset: Dataset, description: Description) -> list[Example]:
    sequences, labels = dataset.as_input_of(description), dataset.require_labels()
    targets = labels.codes.astype(np.int64)
    if not labels.per_step:
        return [(steps, targets[index, ...]) for index, steps in enumerate(sequences)]
    # Crops start anywhere in a recording, so the padding in front of one says nothing about where.
    by_recording = np.split(targets, np.cumsum(dataset.lengths())[:-1])
    return [
        (steps[start : start + CROP], codes[start : start + CROP])
        for steps, codes in zip(sequences, by_recording, strict=True)
        for start in range(0, max(1, len(steps) - CROP // 2), CROP // 2)
    ]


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
