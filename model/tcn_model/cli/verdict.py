"""Says how good a trained model is, in the terminal and in a report."""

from collections.abc import Sequence
from math import exp
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from tcn_model.arrays import Floats, Steps
from tcn_model.cli.stream_results import tell_events
from tcn_model.cli.terminal import messages, results
from tcn_model.data.dataset import Dataset
from tcn_model.data.joining import Joined, shuffled_and_joined
from tcn_model.model import load
from tcn_model.report.page import Trial, write_report
from tcn_model.scoring.evaluation import evaluate
from tcn_model.scoring.scores import Scores, score
from tcn_model.spec import Description
from tcn_model.training.examples import Examples
from tcn_model.training.outcome import Outcome, Validation
from tcn_model.training.run import TrainingRun

_MOST_RECALLS = 12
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
    if outcome.went_back_to:
        messages.print(f"Validation was best at epoch {outcome.went_back_to}, so that was kept.")
    if outcome.was_hurried:
        updates = outcome.model.description.training["updates"]
        messages.print(f"--max-time cut training short, at {updates} updates.")
    trials = []
    if outcome.validation:
        trials.append(_validation_trial(run, outcome.validation))
        _tell(trials[-1], run, outcome, run.material.joined)
    if test:
        joined = None
        if run.recipe.streaming and not test.require_labels().per_step:
            joined = shuffled_and_joined(test)
        trials.append(_test_trial(outcome, path, joined.recording if joined else test))
        _tell(trials[-1], run, outcome, joined)
        if events := trials[-1].scores.events:  # their rules were fitted to the validation data
            tell_events(events)
    if report:
        field = run.recipe.receptive_field if run.task.per_step else None
        write_report(report, outcome.model.description, field, outcome.history, trials)
        messages.print(f"The report is {report}.")
    if run.recipe.streaming:
        messages.print(_FOR_STREAMS)
    elif not run.task.per_step:
        messages.print(_FOR_SEQUENCES)


def _validation_trial(run: TrainingRun, validation: Validation) -> Trial:
    baseline = validation.model.baseline
    return Trial(
        name="Validation",
        source=f"{run.split.method}, scored before any training on them",
        dataset=validation.dataset,
        predict=validation.model.probabilities,
        scores=validation.scores,
        baseline_name=baseline.name,
        baseline=baseline.score(validation.dataset),
    )


def _test_trial(outcome: Outcome, path: Path, test: Dataset) -> Trial:
    model = load(path, "cpu")

    def predict(sequences: Sequence[Steps]) -> Floats:
        return np.vstack(model.engine.classify(sequences))

    return Trial(
        name="Test",
        source=test.name,
        dataset=test,
        predict=predict,
        scores=evaluate(model, test),
        baseline_name=outcome.model.baseline.name,
        baseline=outcome.model.baseline.score(test),
    )


def _tell(trial: Trial, run: TrainingRun, outcome: Outcome, joined: Joined | None) -> None:
    scores, next_token = trial.scores, run.task.next_token
    counted = f"{scores.count} steps, shuffled and joined" if joined else scores.count
    results.print(f"{trial.name} accuracy: {scores.accuracy:.2%} of {counted}")
    if joined:
        ends = _at_the_ends(trial, joined, outcome.model.description)
        results.print(f"  at the sequences' ends: {ends.accuracy:.2%} of {ends.count}")
    elif not run.task.per_step:  # steps are not separate trials, so the interval would flatter
        trials = binomtest(round(scores.accuracy * scores.count), scores.count)
        low, high = trials.proportion_ci(method="wilson")
        results.print(f"  95% interval: {low:.1%} to {high:.1%}")
    results.print(f"  this model:      {_figures(scores, next_token)}")
    results.print(f"  linear baseline: {_figures(trial.baseline, next_token)}")
    if not next_token:
        recalls = sorted((row.recall, name) for name, row in scores.per_class.items() if row.count)
        listed = ", ".join(f"{name}: {recall:.0%}" for recall, name in recalls[:_MOST_RECALLS])
        results.print(f"  recall by class, lowest first: {listed}")
        if absent := [name for name, row in scores.per_class.items() if not row.count]:
            results.print(f"  no example of: {', '.join(absent):.200}")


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
