"""Says how good a trained model is, beside its baselines, and writes its report."""

from collections.abc import Iterable, Sequence
from math import exp
from pathlib import Path
from typing import Any

import numpy as np

from tcn_model.arrays import Array, Floats
from tcn_model.cli.evaluate import tell_events
from tcn_model.cli.terminal import messages, results
from tcn_model.data.dataset import Dataset
from tcn_model.data.labels import Labels
from tcn_model.data.sampling import Joined, shuffled_and_joined
from tcn_model.model import load
from tcn_model.report.page import Trial, write_report
from tcn_model.scoring.evaluation import classify_in_pieces, evaluate, labels_to_score
from tcn_model.scoring.scores import Scores, are_chosen, score, with_rows
from tcn_model.spec import Description
from tcn_model.training.baselines import Baseline, compare
from tcn_model.training.data.examples import Examples
from tcn_model.training.intervals import FEWEST_GROUPS, accuracy_interval
from tcn_model.training.run import Outcome, TrainingRun, Validation

_MOST_RECALLS = 12
_CLEAR_F1 = 0.1  # above a guess's
_FOR_SEQUENCES = (
    "This model is for sequences that are cut like those it trained on. For an endless stream in "
    "which one class follows another, train with --streaming; `tcn evaluate --stream` scores both."
)
_FOR_STREAMS = (
    "This model labels each step of an endless stream. For sequences that arrive already cut, "
    "train without --streaming."
)


def tell_results(
    run: TrainingRun, outcome: Outcome, path: Path, test: Dataset | None, report: Path | None
) -> None:
    """Print the validation and test figures, and write the report if it has a path."""
    if outcome.went_back_to:
        messages.print(f"Validation was best at epoch {outcome.went_back_to}, so that was kept.")
    if outcome.was_hurried:
        updates = outcome.model.description.training["updates"]
        messages.print(f"--max-time cut training short, at {updates} updates.")
    if outcome.recipe.partner and not outcome.partner:
        messages.print(
            f"The {outcome.recipe.partner} alone did little better than a guess, and were left out."
        )
    trials = []
    if outcome.validation:
        trials.append(_validation_trial(run, outcome, outcome.validation))
        _tell(trials[-1], run, outcome, run.data.joined)
    if test:
        joined = None
        if run.recipe.streaming and not test.require_labels().per_step:
            joined = shuffled_and_joined(test)
        trials.append(_test_trial(run, outcome, path, joined.recording if joined else test))
        _tell(trials[-1], run, outcome, joined)
        if events := trials[-1].scores.events:  # their rules were fitted to the validation data
            tell_events(events)
    if report:
        field = outcome.recipe.receptive_field if run.task.per_step else None
        write_report(report, outcome.model.description, field, outcome.history, trials)
        messages.print(f"The report is {report}.")
    if run.recipe.streaming:
        messages.print(_FOR_STREAMS)
    elif not run.task.per_step:
        messages.print(_FOR_SEQUENCES)


def _validation_trial(run: TrainingRun, outcome: Outcome, validation: Validation) -> Trial:
    return Trial(
        name="Validation",
        source=f"{run.split.method}, scored before any training on them",
        predict=validation.model.probabilities,
        **_judged(
            run, outcome, run.data.kept, validation.dataset, validation.scores, validation.right
        ),
    )


def _test_trial(run: TrainingRun, outcome: Outcome, path: Path, test: Dataset) -> Trial:
    model = load(path, "cpu")
    truth = labels_to_score(test, model.spec, run.task.per_step)
    right = _are_right(truth, classify_in_pieces(model, test), model.thresholds)
    return Trial(
        name="Test",
        source=test.name,
        predict=lambda sequences: np.vstack(model.engine.classify(sequences)),
        **_judged(run, outcome, run.data.everything, test, evaluate(model, test), right),
    )


def _are_right(
    truth: Labels, pieces: Iterable[Floats], thresholds: Sequence[float] | None
) -> Array:
    right = [
        are_chosen(piece, thresholds, truth.select(rows))
        for rows, piece in with_rows(pieces, len(truth.codes))
    ]
    return np.asarray(np.concatenate(right)[truth.is_labelled()])


def _judged(
    run: TrainingRun,
    outcome: Outcome,
    training: Examples,
    dataset: Dataset,
    scores: Scores,
    right: Array,
) -> dict[str, Any]:
    """Set a model's scores beside its baselines', and take its interval over any groups."""
    description, per_step = outcome.model.description, run.task.per_step
    scored = Examples.of(dataset, description, per_step)
    baselines = compare(training, scored, description, outcome.recipe.receptive_field)
    groups = dataset.groups
    if groups is None and (per_step or dataset.first_steps is not None):
        groups = np.unique(dataset.ids, return_inverse=True)[1]
    if groups is not None:
        groups = scored.for_each_row(groups)
    return {
        "dataset": dataset,
        "scores": scores,
        "interval": accuracy_interval(right, groups),
        "groups": None if groups is None else len(np.unique(groups)),
        "baselines": baselines,
        "verdict": _verdict(scores, baselines, outcome, run.task.next_token),
    }


def _verdict(
    scores: Scores, baselines: list[Baseline], outcome: Outcome, next_token: bool
) -> str | None:
    """Say plainly if a baseline is as good, and what to try."""
    guess, learned = baselines
    advice = "a longer --max-time" if outcome.was_hurried else "more labelled data"
    advice += ", another --context"
    if outcome.recipe.readout == "per_step" and not (outcome.recipe.delay or next_token):
        advice += ", a --delay"
    if scores.accuracy <= guess.scores.accuracy:
        if scores.macro_f1 > guess.scores.macro_f1 + _CLEAR_F1:
            return (
                f"This model finds rare classes, but is right no more often than {guess.name}. "
                "Judge it by each class's recall and precision."
            )
        return (
            f"This model is no better than guessing {guess.name}. Check the labels, and that the "
            f"scored data is like the rest; then try {advice}, or --balance for rare classes."
        )
    rival = learned.scores
    if (
        scores.accuracy < 1
        and scores.accuracy <= rival.accuracy
        and scores.macro_f1 <= rival.macro_f1
    ):
        return f"This model is no better than {learned.name}. Try {advice}, or another --stride."
    return None


def _tell(trial: Trial, run: TrainingRun, outcome: Outcome, joined: Joined | None) -> None:
    scores, next_token = trial.scores, run.task.next_token
    counted = f"{scores.count} steps, shuffled and joined" if joined else scores.count
    results.print(f"{trial.name} accuracy: {scores.accuracy:.2%} of {counted}")
    if joined:
        ends = _at_the_ends(trial, joined, outcome.model.description)
        results.print(f"  at the sequences' ends: {ends.accuracy:.2%} of {ends.count}")
    elif trial.interval:
        over = f", over {trial.groups} groups or recordings" if trial.groups else ""
        results.print("  95% interval: {:.1%} to {:.1%}".format(*trial.interval) + over)
    else:
        results.print(f"  no interval: that needs {FEWEST_GROUPS} groups or recordings")
    figures = {"this model": scores} | {one.name: one.scores for one in trial.baselines}
    for name, own in figures.items():
        results.print(f"  {name + ':':{max(map(len, figures)) + 1}} {_figures(own, next_token)}")
    if not next_token:
        recalls = sorted((row.recall, name) for name, row in scores.per_class.items() if row.count)
        listed = ", ".join(f"{name}: {recall:.0%}" for recall, name in recalls[:_MOST_RECALLS])
        results.print(f"  recall by class, lowest first: {listed}")
        if absent := [name for name, row in scores.per_class.items() if not row.count]:
            results.print(f"  no example of: {', '.join(absent):.200}")
    if trial.verdict:
        results.print(f"  {trial.verdict}")


def _at_the_ends(trial: Trial, joined: Joined, model: Description) -> Scores:
    examples = Examples.of(joined.recording, model, per_step=True)
    probabilities = trial.predict(examples.sequences)[joined.last_steps]
    return score(examples.labels.select(joined.last_steps), probabilities, model.thresholds)


def _figures(scores: Scores, next_token: bool) -> str:
    figures = [f"accuracy {scores.accuracy:.2%}"]
    if next_token:
        figures.append(f"perplexity {exp(scores.log_loss):.2f}")
    else:
        figures += [f"balanced {scores.balanced_accuracy:.2%}", f"macro F1 {scores.macro_f1:.3f}"]
    if scores.multi_label and scores.auroc is not None:
        figures += [
            f"AUROC {scores.auroc:.3f}",
            f"average precision {scores.average_precision:.3f}",
        ]
    return ", ".join([*figures, f"calibration error {scores.calibration_error:.3f}"])
