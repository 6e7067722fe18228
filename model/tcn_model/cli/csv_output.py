"""Prints answers as CSV that is safe to open in a spreadsheet."""

import csv
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tcn_model.cli.terminal import writing_results
from tcn_model.spec import Reading

EVENT_COLUMNS = ("type", "label", "start", "end", "offset", "peak")

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


@writing_results()
def write_rows(rows: Iterable[Iterable[object]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)


def answer_columns(classes: Sequence[str], multi_label: bool) -> list[str]:
    return [*(["labels"] if multi_label else ["label", "confidence"]), *map(as_text, classes)]


def answer_cells(
    label: Sequence[str] | None, probabilities: Sequence[float], reading: Reading | None
) -> list[str]:
    """Format an answer. A list is several labels at once, and None a label that was withheld."""
    if not isinstance(label, str | None):
        label = ((reading and reading.label_separator) or "|").join(label)
    else:
        probabilities = [max(probabilities), *probabilities]
    return [as_text(label or ""), *(f"{value:.6f}" for value in probabilities)]


def event_cells(event: Mapping[str, Any]) -> list[object]:
    """Format an event's fields: those of `EVENT_COLUMNS`, and then any times."""
    return list(
        {**event, "label": as_text(event["label"]), "peak": f"{event['peak']:.6f}"}.values()
    )


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula. A signed number is no formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
