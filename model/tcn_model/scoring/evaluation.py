"""Runs a model file on a dataset, and scores it."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.data.dataset import Dataset
from tcn_model.data.labels import Labels
from tcn_model.errors import DataError
from tcn_model.inputs import require_finite
from tcn_model.model import Model
from tcn_model.scoring.event_scores import EventLog
from tcn_model.scoring.scores import PIECE_VALUES, Scores, score_within_memory
from tcn_model.spec import Description
from tcn_model.streams.detector import choose_detector
from tcn_model.streams.events import EventOptions

_Stretch = tuple[int, Steps, slice]  # its sequence, its steps, and which of them are its own


def evaluate(model: Model, dataset: Dataset, events: EventOptions | bool | None = None) -> Scores:
    spec, per_step = model.spec, model.spec.readout == "per_step"
    truth = labels_to_score(dataset, spec, per_step)
    pieces, log = classify_in_pieces(model, dataset), None
    if per_step and (detector := choose_detector(spec, events)):
        log = EventLog(detector, dataset.lengths())
        pieces = log.watching(pieces)
    scores = score_within_memory(truth, pieces, len(spec.classes), spec.thresholds)
    perplexity = math.exp(scores.log_loss) if spec.predicts_next_token else None
    rate = dataset.sample_rate or spec.sample_rate
    return replace(scores, perplexity=perplexity, events=log.scores(truth, rate) if log else None)


def labels_to_score(dataset: Dataset, model: Description, per_step: bool) -> Labels:
    """Find the true label for each of the model's answers, with the model's classes first."""
    truth = dataset.labels_by_step() if per_step else dataset.require_labels()
    if truth.per_step != per_step:
        raise DataError(f"{dataset.name}: each step has a label, and the model labels sequences")
    if truth.multi_label and model.thresholds is None:
        raise DataError(f"{dataset.name}: it has several labels at once, and the model gives one")
    known = set(model.classes)
    if model.predicts_next_token:
        tokens = [name if name in known else model.classes[0] for name in truth.names]
        return truth.renamed(tokens, model.classes)
    unknown = [name for name in truth.names if name not in known]
    if unknown and len(unknown) == len(truth.names):
        raise DataError(
            f"{dataset.name}: none of the labels ({', '.join(unknown):.80}) is one of the "
            f"model's classes ({', '.join(model.classes):.80})"
        )
    return truth.renamed(truth.names, [*model.classes, *unknown])


def classify(model: Model, dataset: Dataset) -> list[Floats]:
    """Compute each sequence's probabilities, as [classes] or [time, classes]."""
    answers = model.engine.classify(dataset.as_input_of(model.spec))
    require_finite(answers, lambda index: dataset.locate(index, 0))
    return answers


def classify_in_pieces(model: Model, dataset: Dataset) -> Iterator[Floats]:
    """Yield the probabilities end to end, as [rows, classes], in pieces of bounded size."""
    most_rows = max(1, PIECE_VALUES // len(model.classes))
    piece: list[_Stretch] = []
    rows = 0
    for stretch in _stretches(model, dataset, most_rows):
        if rows >= most_rows:
            yield _classify_piece(model, dataset, piece)
            piece, rows = [], 0
        piece.append(stretch)
        rows += len(stretch[1]) if model.spec.readout == "per_step" else 1
    yield _classify_piece(model, dataset, piece)


def _stretches(model: Model, dataset: Dataset, most_rows: int) -> Iterator[_Stretch]:
    """Cut long sequences where each step is answered, since that needs only its receptive field."""
    spec = model.spec
    for index, steps in enumerate(dataset.as_input_of(spec)):
        size = max(most_rows, spec.window) if spec.readout == "per_step" else len(steps)
        for start in range(0, len(steps), size):
            first, end = spec.framing.start(start + 1, spec.window), start + size
            yield index, steps[first : end + spec.delay], slice(start - first, end - first)


def _classify_piece(model: Model, dataset: Dataset, piece: list[_Stretch]) -> Floats:
    owners, sequences, own_rows = zip(*piece, strict=True)
    answers = model.engine.classify(list(sequences))
    require_finite(answers, lambda index: dataset.locate(owners[index], 0))
    rows = map(np.atleast_2d, answers)
    return np.concatenate([one[own] for one, own in zip(rows, own_rows, strict=True)])
