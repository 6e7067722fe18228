"""Shows a training run in the terminal: its plan and its progress."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import Progress

from tcn_model.cli.terminal import messages
from tcn_model.training.fitting.loop import Epoch, Observer
from tcn_model.training.recipes import Recipe
from tcn_model.training.run import TrainingRun

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM)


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
    field = recipe.receptive_field
    if run.device.gpu_problem:
        messages.print(f"Warning: PyTorch can't use the GPU: {run.device.gpu_problem}")
    messages.print(f"Training on {run.device.name}: {_in_words(recipe)}.")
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


def _in_words(recipe: Recipe) -> str:
    partners = {
        "filters": f", and {recipe.filters} fixed filters",
        "bands": ", and a line on the bands",
        "line": ", and a line on each step",
    }
    return (
        f"stride {recipe.stride}{' with band energies' * recipe.bands}, levels {recipe.levels}, "
        f"width {recipe.width}, kernel {recipe.kernel_size}, receptive field "
        f"{recipe.receptive_field}{f', delay {recipe.delay}' * bool(recipe.delay)}, "
        f"{recipe.readout} readout{partners.get(recipe.partner or '', '')}"
        f"{', on distorted copies' * (recipe.distort and recipe.augment)}"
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

    def trying(self, recipe: Recipe) -> None:
        messages.print(f"Trying {_in_words(recipe)}.")
        self._follow(recipe)

    def chose(self, recipe: Recipe) -> None:
        messages.print(f"Validation chose {_in_words(recipe)}.")
        self._follow(recipe)

    def _follow(self, recipe: Recipe) -> None:
        self._epochs = recipe.epochs
        self._progress.update(self._task, total=recipe.epochs)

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
