"""`tcn evaluate` scores a model on labelled data, and puts the scores into words."""

from dataclasses import asdict
from typing import Annotated

from rich.table import Column, Table
from typer import BadParameter, Option

from tcn_model.cli.options import (
    AsJson,
    DataPaths,
    ModelPath,
    Provider,
    as_stream,
    in_panel,
    read_and_tell,
    scoring_guide,
    with_data_options,
    with_event_options,
)
from tcn_model.cli.predict import tell_warnings
from tcn_model.cli.terminal import messages, print_json, results
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.errors import DataError
from tcn_model.model import load
from tcn_model.scoring import evaluation
from tcn_model.scoring.event_scores import Delay, EventCounts, EventScores
from tcn_model.scoring.scores import Scores
from tcn_model.scoring.stream_evaluation import StreamScores, evaluate_stream
from tcn_model.streams.events import EventOptions

_MOST_CLASSES_SHOWN = 100
_MOST_MISTAKES_SHOWN = 5


_stream = in_panel("With --stream")


@with_data_options
@with_event_options
def evaluate(
    model_path: ModelPath,
    files: DataPaths,
    guide: Guide,
    event_options: EventOptions | None,
    stream: Annotated[
        bool, Option("--stream", help="Play the data as a stream, with its sequences joined.")
    ] = False,
    hop: Annotated[
        str | None, _stream("Steps between answers, or a duration.", metavar="LENGTH")
    ] = None,
    seed: Annotated[int | None, _stream("Draws the order of the sequences.", min=0)] = None,
    events: Annotated[
        bool, Option("--events", help="Score events, even if the model has no rules for them.")
    ] = False,
    as_json: AsJson = False,
    provider: Provider = "auto",
) -> None:
    """Score a model on labelled data."""
    for name, value in {"--hop": hop, "--seed": seed}.items():
        if value is not None and not stream:
            raise BadParameter("it applies only with --stream", param_hint=name)
    model, asked = load(model_path, provider), event_options or events or None
    by_step = stream or model.spec.readout == "per_step"
    if asked and not by_step:
        raise BadParameter("events need --stream, since this model labels whole sequences")
    window = hop_steps = None
    if stream:
        guide, window, hop_steps = as_stream(guide, hop, model.spec)
    dataset = read_and_tell(files, scoring_guide(guide, model.spec))
    if dataset.require_labels().per_step and not by_step:
        raise DataError(
            f"{dataset.name}: each step has a label, and the model labels sequences; "
            "add --stream to score it as a stream"
        )
    truth = evaluation.labels_to_score(dataset, model.spec, dataset.require_labels().per_step)
    if unknown := truth.names[len(model.classes) :]:
        messages.print(f"The model has no class for {', '.join(unknown)}; these count as wrong.")

    scores = (
        evaluate_stream(model, dataset, window=window, hop=hop_steps, seed=seed or 0, events=asked)
        if stream
        else evaluation.evaluate(model, dataset, asked)
    )
    if as_json:
        print_json(asdict(scores))
    elif isinstance(scores, Scores):
        _tell(scores, _what_is_answered(dataset, by_step))
    else:
        _tell_stream(scores)
    tell_warnings(model, dataset)


def _what_is_answered(dataset: Dataset, by_step: bool) -> str:
    if by_step:
        return "instants" if dataset.labels_at_instants else "steps"
    return "windows" if dataset.reading.window else "sequences"


def _tell(scores: Scores, answered: str) -> None:
    results.print(
        f"{'Exact match' if scores.multi_label else 'Accuracy'} {scores.accuracy:.2%} of "
        f"{scores.count} {answered}, balanced accuracy {scores.balanced_accuracy:.2%}, "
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
    if scores.events:
        tell_events(scores.events)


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


def _tell_stream(scores: StreamScores) -> None:
    source = f"{scores.ends} sequences, shuffled and joined" if scores.joined else "as recorded"
    parts = "sequences" if scores.joined else "stretches of one label"
    results.print(
        f"Streamed {scores.count} steps ({source}), with window {scores.window}, hop {scores.hop}"
    )
    results.print(f"Accuracy by step: {scores.accuracy:.2%}")
    results.print(f"Accuracy at the ends of {scores.ends} {parts}: {scores.accuracy_at_ends:.2%}")
    results.print(f"Changes of label followed: {scores.followed} of {scores.changes}")
    if scores.delay:
        results.print(f"Delay after a change: {_in_words(scores.delay)}")
    if scores.events:
        tell_events(scores.events)


def tell_events(scores: EventScores) -> None:
    recall = "" if scores.recall is None else f" (recall {scores.recall:.2%})"
    results.print(
        f"Events found: {scores.found} of {scores.count}{recall}, "
        f"false alarms: {scores.false_alarms}, repeats: {scores.repeats}"
    )
    if scores.delay:
        results.print(f"Detection delay: {_in_words(scores.delay)}")
    if len(scores.per_class) > 1:
        results.print(_events_by_class(scores.per_class))


def _in_words(delay: Delay) -> str:
    seconds = "" if delay.median_seconds is None else f" ({delay.median_seconds:.4g} s)"
    return f"median {delay.median:.0f} steps{seconds}, nine in ten within {delay.slow:.0f}"


def _events_by_class(counts: dict[str, EventCounts]) -> Table:
    headings = ("events", "found", "false alarms", "repeats", "median delay")
    table = Table("class", *(Column(name, justify="right") for name in headings), box=None)
    for label, row in list(counts.items())[:_MOST_CLASSES_SHOWN]:
        figures = map(str, (row.count, row.found, row.false_alarms, row.repeats))
        table.add_row(label, *figures, f"{row.delay.median:.0f}" if row.delay else "-")
    if len(counts) > _MOST_CLASSES_SHOWN:
        table.caption = f"The first {_MOST_CLASSES_SHOWN} of {len(counts)}; --json has them all."
    return table
