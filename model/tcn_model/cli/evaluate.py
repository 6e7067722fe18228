"""`tcn evaluate`."""

from dataclasses import asdict

from rich.table import Column, Table

from tcn_model import evaluation
from tcn_model.cli.data_options import read_and_tell, with_data_options
from tcn_model.cli.options import AsJson, DataPaths, ModelPath, Provider
from tcn_model.cli.terminal import messages, print_json, results
from tcn_model.data.guide import Guide
from tcn_model.runtime.model import load


@with_data_options
def evaluate(
    model_path: ModelPath,
    files: DataPaths,
    guide: Guide,
    as_json: AsJson = False,
    provider: Provider = "auto",
) -> None:
    """Score a model on labelled data."""
    model = load(model_path, provider)
    scores = evaluation.evaluate(model, read_and_tell(files, guide.for_model(model.spec)))
    if unknown := scores.classes[len(model.classes) :]:
        messages.print(f"The model has no class for {', '.join(unknown)}; these count as wrong.")
    if as_json:
        print_json(asdict(scores))
        return

    results.print(
        f"Accuracy {scores.accuracy:.2%} of {scores.count}, balanced accuracy "
        f"{scores.balanced_accuracy:.2%}, macro F1 {scores.macro_f1:.3f}"
    )
    figures = [Column(name, justify="right") for name in ("count", "precision", "recall", "F1")]
    table = Table("class", *figures, "mistaken for", box=None)
    for (name, row), predicted in zip(scores.per_class.items(), scores.confusion, strict=True):
        mistakes = [
            f"{other} ({count})"
            for other, count in zip(scores.classes, predicted, strict=True)
            if count and other != name
        ]
        rates = (f"{rate:.3f}" for rate in (row.precision, row.recall, row.f1))
        table.add_row(name, str(row.count), *rates, ", ".join(mistakes))
    results.print(table)
