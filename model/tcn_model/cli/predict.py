"""`tcn predict`."""

import csv
import re
import sys

from tcn_model.cli.options import DataPaths, ModelPath, Provider
from tcn_model.data.files import read_files
from tcn_model.runtime.model import load

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


def predict(model_path: ModelPath, files: DataPaths, provider: Provider = "auto") -> None:
    """Classify sequences, and print a CSV row for each."""
    model = load(model_path, provider)
    dataset = read_files(files)
    dataset.require_fit(model.spec)
    answers = model.predict(dataset.sequences)

    classes = [_as_text(name) for name in model.classes]
    per_step = model.spec.readout == "per_step"
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["id", *["step"] * per_step, "label", "confidence", *classes])
    for id_, answer in zip(map(_as_text, dataset.ids), answers, strict=True):
        for step, row in enumerate(answer.values.reshape(-1, len(classes)).tolist()):
            confidence = max(row)
            figures = [f"{value:.6f}" for value in (confidence, *row)]
            writer.writerow([id_, *[step] * per_step, classes[row.index(confidence)], *figures])


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula. A signed number is no formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
