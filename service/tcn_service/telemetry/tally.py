"""Counts the labels, warnings and events that clients are given."""

from collections.abc import Iterable

import numpy as np

from tcn_model import Model
from tcn_model.answers.predictions import reaches, which_hold
from tcn_model.arrays import Floats
from tcn_model.streams.checks import InputWarning
from tcn_model.streams.events import Event
from tcn_service.replies import Reply
from tcn_service.telemetry.metrics import EVENTS, PREDICTIONS, WARNINGS, WITHHELD


def count_batch(
    name: str, model: Model, answers: list[Floats], min_confidence: float | None = None
) -> None:
    classes = model.classes
    if len(answers) == 1 and answers[0].ndim == 1 and not (model.thresholds or min_confidence):
        PREDICTIONS.count(name, classes[answers[0].argmax()])  # by far the commonest
        return
    values = np.concatenate(answers).reshape(-1, len(classes))
    if model.thresholds:
        counts = which_hold(values, model.thresholds, min_confidence).sum(0)
    else:
        best = values.argmax(axis=1)
        if min_confidence:
            best = best[reaches(values.max(axis=1), min_confidence)]
            WITHHELD.values[name,] += len(values) - len(best)
        counts = np.bincount(best)
    for index in counts.nonzero()[0].tolist():
        PREDICTIONS.count(name, classes[index], int(counts[index]))


def count_append(name: str, reply: Reply) -> None:
    if "label" not in reply:
        for label in reply.get("labels", ()):
            PREDICTIONS.count(name, label)
    elif reply["label"] is None:
        WITHHELD.values[name,] += 1
    else:
        PREDICTIONS.count(name, reply["label"])
    if "warnings" in reply:
        count_warnings(name, reply["warnings"])
    if events := reply.get("events"):
        count_events(name, events)


def count_warnings(name: str, warnings: Iterable[InputWarning]) -> None:
    """Those of one answer, which counts once for each cause."""
    for cause in {warning.cause for warning in warnings}:
        WARNINGS.values[name, cause] += 1


def count_events(name: str, events: Iterable[Event]) -> None:
    for event in events:
        if event.type == "start":
            EVENTS.count(name, event.label)
