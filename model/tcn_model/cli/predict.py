"""`tcn predict`."""

import csv
import re
import sys
from dataclasses import replace

from tcn_model.cli.data_options import read_and_tell, with_data_options
from tcn_model.cli.options import DataPaths, ModelPath, Provider
from tcn_model.data.guide import Guide
from tcn_model.evaluation import classify
from tcn_model.runtime.model import load

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")


@with_data_options
def predict(
    model_path: ModelPath, files: DataPaths, guide: Guide, provider: Provider = "auto"
) -> None:
    """Classify sequences, and print a CSV row for each."""
    model = load(model_path, provider)
    dataset = read_and_tell(files, replace(guide.for_model(model.spec), with_labels=False))
    answers = classify(model, dataset)

    classes = [_as_text(name) for name in model.classes]
    per_step = model.spec.readout == "per_step"
    columns = ["id", "step"] if per_step else ["id"]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow([*columns, "label", "confidence", *classes])
    for id_, values in zip(map(_as_text, dataset.ids), answers, strict=True):
        for step, row in enumerate(values.reshape(-1, len(classes)).tolist()):
            confidence = max(row)
            figures = [f"{value:.6f}" for value in (confidence, *row)]
            place = [id_, step] if per_step else [id_]
            writer.writerow([*place, classes[row.index(confidence)], *figures])


def _as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula. A signed number is no formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
