"""Counts the labels that clients are given."""

import numpy as np

from tcn_model import Model
from tcn_model.arrays import Floats
from tcn_service.metrics import PREDICTIONS
from tcn_service.replies import Reply


def count_batch(name: str, model: Model, answers: list[Floats]) -> None:
    classes = model.classes
    if len(answers) == 1 and answers[0].ndim == 1 and not model.thresholds:  # by far the commonest
        PREDICTIONS.count(name, classes[answers[0].argmax()])
        return
    values = np.concatenate(answers).reshape(-1, len(classes))
    if model.thresholds:
        counts = (values >= np.array(model.thresholds)).sum(axis=0)
    else:
        counts = np.bincount(values.argmax(axis=1))
    for index in counts.nonzero()[0].tolist():
        PREDICTIONS.count(name, classes[index], int(counts[index]))


def count_append(name: str, reply: Reply) -> None:
    if "label" in reply:
        PREDICTIONS.count(name, reply["label"])
    else:
        for label in reply.get("labels", ()):
            PREDICTIONS.count(name, label)
