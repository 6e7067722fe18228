"""Says how good a trained model is, in the terminal and in a report."""

from collections.abc import Sequence
from math import exp
from pathlib import Path

import numpy as np
from scipy.stats import binomtest

from tcn_model.arrays import Floats, Steps
from tcn_model.cli.terminal import messages, results
from tcn_model.data.dataset import Dataset
from tcn_model.evaluation import evaluate
from tcn_model.report.page import Trial, write_report
from tcn_model.runtime.model import load
from tcn_model.scores import Scores
from tcn_model.training.outcome import Outcome
from tcn_model.training.run import TrainingRun

_MOST_RECALLS = 12


def tell_results(
    run: TrainingRun, outcome: Outcome, path: Path, test: Dataset | None, report: Path | None
) -> None:
    if outcome.went_back_to:
        messages.print(f"Validation was best at epoch {outcome.went_back_to}, so that was kept.")
    if outcome.was_hurried:
        updates = outcome.model.description.training["updates"]
        messages.print(f"--max-time cut training short, at {updates} updates.")
    trials = [*_validation_trial(run, outcome), *_test_trial(outcome, path, test)]
    for trial in trials:
        _tell(trial, run)
    if report:
        field = run.recipe.receptive_field if run.task.per_step else None
        write_report(report, outcome.model.description, field, outcome.history, trials)
        messages.print(f"The report is {report}.")


def _validation_trial(run: TrainingRun, outcome: Outcome) -> list[Trial]:
    if not (validation := outcome.validation):
        return []
    baseline = validation.model.baseline
    trial = Trial(
        name="Validation",
        source=f"{run.split.method}, scored before any training on them",
        dataset=validation.dataset,
        predict=validation.model.probabilities,
        scores=validation.scores,
        baseline_name=baseline.name,
        baseline=baseline.score(validation.dataset),
    )
    return [trial]


def _test_trial(outcome: Outcome, path: Path, test: Dataset | None) -> list[Trial]:
    if not test:
        return []
    model = load(path, "cpu")

    def predict(sequences: Sequence[Steps]) -> Floats:
        return np.vstack(model.engine.classify(sequences))

    trial = Trial(
        name="Test",
        source=test.name,
        dataset=test,
        predict=predict,
        scores=evaluate(model, test),
        baseline_name=outcome.model.baseline.name,
        baseline=outcome.model.baseline.score(test),
    )
    return [trial]


def _tell(trial: Trial, run: TrainingRun) -> None:
    scores, next_token = trial.scores, run.task.next_token
    results.print(f"{trial.name} accuracy: {scores.accuracy:.2%} of {scores.count}")
    if not run.task.per_step:  # steps are not separate trials, so the interval would flatter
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
