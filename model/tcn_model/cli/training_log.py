"""Shows a training run in the terminal: its plan, its progress, and how good its model is."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from math import exp
from pathlib import Path

import numpy as np
from rich.progress import Progress
from scipy.stats import binomtest

from tcn_model.cli.evaluate import tell_events
from tcn_model.cli.terminal import messages, results
from tcn_model.data.dataset import Dataset
from tcn_model.data.sampling import Joined, shuffled_and_joined
from tcn_model.model import load
from tcn_model.report.page import Trial, write_report
from tcn_model.scoring.evaluation import evaluate
from tcn_model.scoring.scores import Scores, score
from tcn_model.spec import Description
from tcn_model.training.data.examples import Examples
from tcn_model.training.fitting.loop import Epoch, Observer
from tcn_model.training.run import Outcome, TrainingRun, Validation

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_MOST_RECALLS = 12
_FOR_SEQUENCES = (
    "This model is for sequences that are cut like those it trained on. For an endless stream in "
    "which one class follows another, train with --streaming; `tcn evaluate --stream` scores both."
)
_FOR_STREAMS = (
    "This model labels each step of an endless stream. For sequences that arrive already cut, "
    "train without --streaming."
)


@contextmanager
def show_training(run: TrainingRun) -> Iterator[Observer]:
    """Show the plan and the progress. The first Ctrl-C or SIGTERM only asks the run to stop."""
    _tell_plan(run)
    with Progress(console=messages, transient=True, disable=not messages.is_terminal) as progress:
        bar = _Bar(progress, run.recipe.epochs)

        def restore() -> None:
            for number, handler in usual.items():
                signal.signal(number, handler)

        def stop(*_: object) -> None:
            bar.wants_to_stop = True
            restore()  # so that a second Ctrl-C ends the run at once

        usual = {number: signal.signal(number, stop) for number in _STOPPING_SIGNALS}
        try:
            yield bar
        finally:
            restore()


def _tell_plan(run: TrainingRun) -> None:
    recipe, longest = run.recipe, run.task.longest
    field, filters = recipe.receptive_field, f", and {recipe.filters} fixed filters"
    if run.device.gpu_problem:
        messages.print(f"Warning: PyTorch can't use the GPU: {run.device.gpu_problem}")
    messages.print(
        f"Training on {run.device.name}: levels {recipe.levels}, width {recipe.width}, kernel "
        f"{recipe.kernel_size}, receptive field {field}, {recipe.readout} readout"
        f"{filters if recipe.filters else ''}."
    )
    _tell_about_streams(run)
    if window := run.task.window:
        asked = run.description.reading and run.description.reading.window
        advice = "" if asked else "; --window chooses another length, and answers for each window"
        messages.print(f"Training on crops of {window:,} steps{advice}.")
    if run.split.validation:
        joining = f", until epoch {recipe.epochs - recipe.final_epochs}"
        messages.print(f"Holding out {run.split.method}{joining if recipe.final_epochs else ''}.")
    else:
        cause = "Nothing is held out" if recipe.validation == 0 else "No class can spare any data"
        messages.print(f"{cause}, so there is no validation and no calibration.")
        if run.task.per_step and not run.task.next_token:
            messages.print("Nor are event rules fitted, so a stream must ask for events.")
    statistics, channels = run.description.statistics, run.description.channels or ()
    for clamp in (statistics and statistics.clamps) or ():
        messages.print(
            f"Warning: {channels[clamp.channel]!r} has values far beyond the rest. The model holds "
            f"it within {clamp.low:.4g} to {clamp.high:.4g}."
        )
    if recipe.readout == "last" and field < longest:
        messages.print(
            f"Warning: the model will see only the last {field} of up to {longest} steps. "
            "Raise --levels, or use --readout pooled."
        )
    if field > 20 * max(longest, 100):
        messages.print(
            f"Warning: no sequence is longer than {longest} steps, so most of this receptive "
            "field is wasted work. Lower --levels."
        )


def _tell_about_streams(run: TrainingRun) -> None:
    background = run.description.background
    if run.recipe.streaming:
        messages.print("The sequences are joined into streams, in a new order each time.")
    if run.data.made_up_background:
        messages.print(
            f"No sequence is labelled {background!r}, so that class is learned from made-up ones "
            "in which the signal lies still. Real recordings of it would teach more."
        )
    elif background:
        messages.print(f"The background, which raises no events, is {background!r} (--background).")


class _Bar(Observer):
    def __init__(self, progress: Progress, epochs: int) -> None:
        self._progress = progress
        self._task = progress.add_task("Training", total=epochs)
        self._epochs = epochs

    def updated(self, epochs: float) -> None:
        self._progress.update(self._task, completed=epochs)

    def finished_epoch(self, epoch: Epoch) -> None:
        validation = ""
        if epoch.validation_loss is not None:
            validation = (
                f"  validation loss {epoch.validation_loss:.4f}  "
                f"accuracy {epoch.validation_accuracy:6.1%}"
            )
        messages.print(
            f"epoch {epoch.number:{len(str(self._epochs))}}/{self._epochs}  loss {epoch.loss:.4f}  "
            f"accuracy {epoch.accuracy:6.1%}{validation}  {epoch.seconds:.2f} s"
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
    trials = []
    if outcome.validation:
        trials.append(_validation_trial(run, outcome.validation))
        _tell(trials[-1], run, outcome, run.data.joined)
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
    return Trial(
        name="Test",
        source=test.name,
        dataset=test,
        predict=lambda sequences: np.vstack(model.engine.classify(sequences)),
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
    elif not (run.task.per_step or run.task.window):  # else the interval would flatter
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
