"""`tcn predict`."""

import csv
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from tcn_model.arrays import Floats
from tcn_model.cli.data_options import read_and_tell, with_data_options
from tcn_model.cli.options import DataPaths, ModelPath, Provider
from tcn_model.data.guide import Guide
from tcn_model.evaluation import classify_in_pieces
from tcn_model.runtime.answers import labels_by_row
from tcn_model.runtime.model import Model, load

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


@with_data_options
def predict(
    model_path: ModelPath, files: DataPaths, guide: Guide, provider: Provider = "auto"
) -> None:
    """Classify sequences, and print a CSV row for each."""
    model = load(model_path, provider)
    dataset = read_and_tell(files, replace(guide.for_model(model.spec), with_labels=False))
    pieces = classify_in_pieces(model, dataset)
    first = next(pieces)  # so that data which the model refuses prints nothing

    ids = map(_as_text, dataset.ids)
    columns, places = ["id"], ([id_] for id_ in ids)
    if model.spec.readout == "per_step":
        lengths = zip(ids, dataset.lengths(), strict=True)
        columns = ["id", "step"]
        places = ([id_, str(step)] for id_, length in lengths for step in range(length))
    columns += ["labels"] if model.thresholds else ["label", "confidence"]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*columns, *map(_as_text, model.classes)])
    rows = (row for piece in chain([first], pieces) for row in _rows(model, piece))
    writer.writerows([*place, *row] for place, row in zip(places, rows, strict=True))


def _rows(model: Model, values: Floats) -> Iterator[list[str]]:
    """`values` is [rows, classes]."""
    if model.thresholds:
        separator = (model.spec.reading and model.spec.reading.label_separator) or "|"
        labels = list(map(separator.join, labels_by_row(model.classes, model.thresholds, values)))
    else:
        labels = [model.classes[index] for index in values.argmax(axis=1).tolist()]
        values = np.column_stack([values.max(axis=1), values])
    for label, row in zip(labels, values, strict=True):
        yield [_as_text(label), *(f"{value:.6f}" for value in row.tolist())]


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula. A signed number is no formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
