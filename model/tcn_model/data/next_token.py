"""Labels each token with the one after it."""

from dataclasses import replace

import numpy as np

from tcn_model.data.dataset import Dataset
from tcn_model.data.labels import Labels
from tcn_model.errors import DataError


def label_with_next_tokens(dataset: Dataset, with_labels: bool) -> Dataset:
    """Without labels, the last token stays: what follows it is the very thing to predict."""
    if dataset.vocabulary is None:
        raise DataError(f"{dataset.name}: expected tokens, to predict the next, and got numbers")
    vocabulary, reading = (
        dataset.vocabulary,
        dataset.reading.model_copy(update={"next_token": True}),
    )
    dataset = replace(dataset, labels=None, reading=reading)
    if not with_labels:
        return dataset

    lengths = dataset.lengths()
    spans = [(index, 0, length - 1) for index, length in enumerate(lengths) if length > 1]
    if not spans:
        raise DataError(f"{dataset.name}: expected sequences of two tokens or more, and found none")
    notes = ["Each token's label is the next token."]
    if len(spans) < len(lengths):
        notes.append(f"Left out {len(lengths) - len(spans):,} sequences of only one token.")
    following = np.concatenate([steps[1:] for steps in dataset.sequences]).astype(np.int32)
    return replace(
        dataset.pieces(spans),
        ids=[dataset.ids[index] for index, _, _ in spans],
        labels=Labels(vocabulary, following, per_step=True),
        notes=(*dataset.notes, *notes),
    )
