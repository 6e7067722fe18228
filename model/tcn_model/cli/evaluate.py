"""`tcn evaluate`."""

from dataclasses import asdict

from rich.table import Column, Table

from tcn_model import evaluation
from tcn_model.cli.data_options import read_and_tell, with_data_options
from tcn_model.cli.options import AsJson, DataPaths, ModelPath, Provider
from tcn_model.cli.terminal import messages, print_json, results
from tcn_model.data.guide import Guide
from tcn_model.runtime.model import load
from tcn_model.scores import Scores

_MOST_CLASSES_SHOWN = 100
_MOST_MISTAKES_SHOWN = 5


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
        f"{'Exact match' if scores.multi_label else 'Accuracy'} {scores.accuracy:.2%} of "
        f"{scores.count}, balanced accuracy {scores.balanced_accuracy:.2%}, "
        f"macro F1 {scores.macro_f1:.3f}"
    )
    figures = {
        "Log loss": scores.log_loss,
        "perplexity": scores.perplexity,
        "calibration error": scores.calibration_error,
        "macro AUROC": scores.auroc,
        "average precision (AP)": scores.average_precision,
    }
    results.print(
        ", ".join(f"{name} {one:.3f}" for name, one in figures.items() if one is not None)
    )
    results.print(_by_class(scores))


def _by_class(scores: Scores) -> Table:
    rows = list(scores.per_class.values())
    commonest = sorted(range(len(rows)), key=lambda index: -rows[index].count)
    headings = ("count", "precision", "recall", "F1", "AUROC", "AP")
    figures = [Column(name, justify="right") for name in headings]
    table = Table("class", *figures, "mistakes", box=None)
    for index in sorted(commonest[:_MOST_CLASSES_SHOWN]):
        row = rows[index]
        rates = (row.precision, row.recall, row.f1, row.auroc, row.average_precision)
        cells = ("-" if rate is None else f"{rate:.3f}" for rate in rates)
        table.add_row(scores.classes[index], str(row.count), *cells, _mistakes(scores, index))
    if len(rows) > _MOST_CLASSES_SHOWN:
        table.caption = f"The {_MOST_CLASSES_SHOWN} commonest of {len(rows)}; --json has them all."
    return table


def _mistakes(scores: Scores, index: int) -> str:
    if scores.confusion is None:
        return ""
    if scores.multi_label:
        (_, false), (missed, _) = scores.confusion[index]
        return f"{missed} missed, {false} false"
    taken_for = dict(zip(scores.classes, scores.confusion[index], strict=True))
    del taken_for[scores.classes[index]]
    worst = sorted(taken_for.items(), key=lambda one: -one[1])[:_MOST_MISTAKES_SHOWN]
    return ", ".join(f"{count} as {name}" for name, count in worst if count)
