"""Counts the labels, warnings and events that clients are given."""

from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from tcn_model.answers import labels
from tcn_model.arrays import Array
from tcn_model.streams.append import Append
from tcn_model.streams.checks import InputWarning
from tcn_model.streams.events import Event
from tcn_service.telemetry.metrics import EVENTS, PREDICTIONS, WARNINGS, WITHHELD


def count_labels(name: str, classes: Sequence[str], chosen: Array) -> None:
    """Count what `labels.choose` has chosen."""
    indices = chosen if chosen.ndim == 1 else chosen.nonzero()[1]
    counts = np.bincount(indices - labels.WITHHELD, minlength=1).tolist()
    if counts[0]:
        WITHHELD.values[name,] += counts[0]
    for label, count in compress(zip(classes, counts[1:], strict=False), counts[1:]):
        PREDICTIONS.count(name, label, count)


def count_append(name: str, append: Append, chosen: Array) -> None:
    """Count what the chunks that were taken are told. A repeat's reply is not counted again."""
    work, table = append.work, append.table
    is_taken = work["status"] == 0
    count_labels(name, table.spec.classes, chosen[is_taken & work["is_answered"]])
    if len(noted := (is_taken & work["has_extras"]).nonzero()[0]):
        rates = append.rows["sample_rate"][noted]
        for cause, count in table.checks.causes(append.watches[noted], rates).items():
            WARNINGS.values[name, cause] += count
    for at, events in append.events.items():
        if is_taken[at]:
            count_events(name, events)


def count_warnings(name: str, warnings: Iterable[InputWarning]) -> None:
    """Those of one answer, which counts once for each cause."""
    for cause in {warning.cause for warning in warnings}:
        WARNINGS.values[name, cause] += 1


def count_events(name: str, events: Iterable[Event]) -> None:
    for event in events:
        if event.type == "start":
            EVENTS.count(name, event.label)
