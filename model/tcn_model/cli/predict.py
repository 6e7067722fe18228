"""`tcn predict` prints a model's labels, events, evidence or warnings as CSV."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice, pairwise
from typing import Annotated

import numpy as np
from typer import BadParameter, Option

from tcn_model.answers.labels import labels_of
from tcn_model.answers.options import check_options, kept_steps
from tcn_model.arrays import Floats
from tcn_model.cli import csv_output
from tcn_model.cli.csv_output import as_text
from tcn_model.cli.options import (
    DataPaths,
    ModelPath,
    Provider,
    as_stream,
    in_panel,
    read_and_tell,
    with_data_options,
    with_event_options,
)
from tcn_model.cli.terminal import messages
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.placing import Placing, placings
from tcn_model.data.time.lengths import Length
from tcn_model.explaining.explanation import Focus
from tcn_model.model import Model, load
from tcn_model.scoring.evaluation import classify, classify_in_pieces
from tcn_model.scoring.scores import with_rows
from tcn_model.streams.checks import InputWarning
from tcn_model.streams.events import EventOptions
from tcn_model.streams.playback import EventSearch

_Rows = Iterator[list[object]]
_Places = Iterator[tuple[Sequence[object], Sequence[object]]]  # cells before and after each answer

_MOST_WARNINGS_SHOWN = 5


_instead = in_panel("In place of the labels")
_events, _explain = in_panel("With --events"), in_panel("With --explain")


@with_data_options
@with_event_options
def predict(
    model_path: ModelPath,
    files: DataPaths,
    guide: Guide,
    event_options: EventOptions | None,
    min_confidence: Annotated[
        float | None, Option(min=0, max=1, help="Leave out a label that is less likely than this.")
    ] = None,
    every: Annotated[
        str | None,
        Option(
            metavar="LENGTH", help="Of a per-step model: a row for each so many steps, or so long."
        ),
    ] = None,
    events: Annotated[bool, _instead("A row for each event's start and end.", "--events")] = False,
    explain: Annotated[
        bool, _instead("The evidence for each label, by stretch of time and channel.", "--explain")
    ] = False,
    warnings: Annotated[
        bool, _instead("A row for each way that input is unlike the training data.", "--warnings")
    ] = False,
    hop: Annotated[
        str | None, _events("Steps between answers, or a duration.", metavar="LENGTH")
    ] = None,
    explain_label: Annotated[str | None, _explain("Any class, by name.")] = None,
    explain_step: Annotated[
        int | None, _explain("Of a per-step model: whose answer.", min=0)
    ] = None,
    provider: Provider = "auto",
) -> None:
    """Classify sequences, and print a CSV row for each."""
    events = events or any((event_options, hop))
    explain = explain or (explain_label, explain_step) != (None, None)
    if sum((events, explain, warnings, min_confidence is not None)) > 1:
        raise BadParameter("choose one of --events, --explain, --warnings and --min-confidence")
    if every and (events or explain or warnings):
        raise BadParameter("--every thins the labels, which that option doesn't print")
    model, window, hop_steps = load(model_path, provider), None, None
    apart = Length.of("--every", every)
    kept = kept_steps(model.spec, apart.in_steps(model.spec.sample_rate) if apart else None)
    if events:
        guide, window, hop_steps = as_stream(guide, hop, model.spec)
    options = check_options(
        {
            "min_confidence": min_confidence,
            "events": event_options or events,
            "window": window,
            "hop": hop_steps,
            "explain": explain and Focus(label=explain_label, step=explain_step),
        }
    )
    search = model.choose_event_search(options)
    dataset = read_and_tell(files, replace(guide.for_model(model.spec), with_labels=False))
    placed = placings(dataset) or [Placing(length, None, None) for length in dataset.lengths()]
    if search:
        columns = ["id", *csv_output.EVENT_COLUMNS, *placed[0].span()]
        _write(columns, _event_rows(model, dataset, placed, search))
    elif options.focus:
        channels = map(as_text, model.spec.channels or ())
        columns = ["id", "label", "step", "start", "end", "evidence", *channels]
        _write(columns, _evidence_rows(model, dataset, placed, options.focus))
    elif warnings:
        _write(["id", "cause", "channel", "detail"], _warning_rows(model, dataset))
        return
    else:
        before, after = list(placed[0].steps()), list(placed[0].span())
        if model.spec.readout == "per_step":
            before, after = ["step"], ["time"] * bool(after)
        answers = csv_output.answer_columns(model.classes, multi_label=bool(model.thresholds))
        _write(
            ["id", *before, *answers, *after],
            _answer_rows(model, dataset, placed, min_confidence, kept),
        )
    tell_warnings(model, dataset)


def _write(columns: list[str], rows: _Rows) -> None:
    first = list(islice(rows, 1))  # so that data which the model refuses prints nothing
    csv_output.write_rows(chain([columns], first, rows))


def _answer_rows(
    model: Model, dataset: Dataset, placed: list[Placing], min_confidence: float | None, kept: slice
) -> _Rows:
    pieces = classify_in_pieces(model, dataset)
    cells_of: Callable[[str, Placing], _Places] = _cells_of_sequence
    if model.spec.readout == "per_step":
        cells_of, pieces = partial(_cells_of_steps, kept), _thinned(pieces, dataset, kept)
    places = chain.from_iterable(map(cells_of, map(as_text, dataset.ids), placed, strict=True))
    verdicts = partial(labels_of, model.classes, model.thresholds)
    cells = (
        csv_output.answer_cells(label, values.tolist(), model.spec.reading)
        for piece in pieces
        for label, values in zip(verdicts(piece, min_confidence), piece, strict=True)
    )
    return ([*before, *own, *after] for (before, after), own in zip(places, cells, strict=True))


def _cells_of_sequence(id_: str, placing: Placing) -> _Places:
    yield [id_, *placing.steps().values()], list(placing.span().values())


def _cells_of_steps(kept: slice, id_: str, placing: Placing) -> _Places:
    first, times, steps = placing.first_step or 0, placing.times(kept), range(placing.length)[kept]
    return (((id_, first + step), times[at : at + 1]) for at, step in enumerate(steps))


def _thinned(pieces: Iterator[Floats], dataset: Dataset, kept: slice) -> Iterator[Floats]:
    is_kept = np.zeros(sum(dataset.lengths()), bool)
    for own in np.split(is_kept, dataset.bounds()[1:-1]):
        own[kept] = True
    for rows, piece in with_rows(pieces, len(is_kept)):
        yield piece[is_kept[rows]]


def _event_rows(
    model: Model, dataset: Dataset, placed: list[Placing], search: EventSearch
) -> _Rows:
    sequences, answers = dataset.as_input_of(model.spec), classify(model, dataset)
    for id_, placing, steps, values in zip(dataset.ids, placed, sequences, answers, strict=True):
        for event in search.find(steps, values):
            yield [as_text(id_), *csv_output.event_cells(placing.event(vars(event)))]


def _evidence_rows(model: Model, dataset: Dataset, placed: list[Placing], focus: Focus) -> _Rows:
    sequences, answers = dataset.as_input_of(model.spec), classify(model, dataset)
    questions = model.explainer.questions(
        sequences, answers, focus, lambda index: dataset.locate(index, 0)
    )
    for id_, placing, question in zip(dataset.ids, placed, questions, strict=True):
        [why], first = model.explainer.explain([question]), placing.first_step or 0
        step, edges = (
            None if why.step is None else first + why.step,
            [first + at for at in why.edges],
        )
        for stretch, evidence in zip(pairwise(edges), why.evidence, strict=True):
            figures = [
                f"{one:z.5f}" for one in [evidence.sum(), *(evidence if why.channels else ())]
            ]
            yield [as_text(id_), as_text(why.label), step, *stretch, *figures]


def _warning_rows(model: Model, dataset: Dataset) -> _Rows:
    for id_, warnings in find_warnings(model, dataset):
        for warning in warnings:
            yield [as_text(id_), warning.cause, as_text(warning.channel or ""), warning.detail]


def find_warnings(model: Model, dataset: Dataset) -> list[tuple[str, list[InputWarning]]]:
    """Find the sequences that are unlike the training data, and give their ids and warnings."""
    found = model.checks.of_sequences(dataset.as_input_of(model.spec), dataset.sample_rate)
    return [(id_, own) for id_, own in zip(dataset.ids, found, strict=True) if own]


def tell_warnings(model: Model, dataset: Dataset) -> None:
    warned = find_warnings(model, dataset)
    for id_, warnings in warned[:_MOST_WARNINGS_SHOWN]:
        messages.print(f"Warning: sequence {id_!r}: {warnings[0].detail}")
    if warned:
        messages.print(
            f"Input is unlike the training data in {len(warned):,} of {len(dataset.ids):,} "
            "sequences, so their answers may be wrong however confident; "
            "`tcn predict --warnings` lists the causes."
        )
