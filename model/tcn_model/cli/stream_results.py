"""Puts a stream's scores, and those of its events, into words."""

from rich.table import Column, Table

from tcn_model.cli.terminal import results
from tcn_model.scoring.event_scores import Delay, EventCounts, EventScores
from tcn_model.scoring.stream_evaluation import StreamScores

_MOST_CLASSES_SHOWN = 100


def tell_stream(scores: StreamScores) -> None:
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
        results.print(_by_class(scores.per_class))


def _in_words(delay: Delay) -> str:
    seconds = "" if delay.median_seconds is None else f" ({delay.median_seconds:.4g} s)"
    return f"median {delay.median:.0f} steps{seconds}, nine in ten within {delay.slow:.0f}"


def _by_class(counts: dict[str, EventCounts]) -> Table:
    headings = ("events", "found", "false alarms", "repeats", "median delay")
    table = Table("class", *(Column(name, justify="right") for name in headings), box=None)
    for label, row in list(counts.items())[:_MOST_CLASSES_SHOWN]:
        figures = map(str, (row.count, row.found, row.false_alarms, row.repeats))
        table.add_row(label, *figures, f"{row.delay.median:.0f}" if row.delay else "-")
    if len(counts) > _MOST_CLASSES_SHOWN:
        table.caption = f"The first {_MOST_CLASSES_SHOWN} of {len(counts)}; --json has them all."
    return table
