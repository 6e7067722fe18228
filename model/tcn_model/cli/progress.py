"""Shows a training run as it goes, and lets Ctrl-C stop it in good order."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import Progress

from tcn_model.cli.terminal import messages
from tcn_model.history import Epoch
from tcn_model.training.run import TrainingRun
from tcn_model.training.supervisor import Observer

_STOPPING_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def show_training(run: TrainingRun) -> Iterator[Observer]:
    _tell_plan(run)
    with Progress(console=messages, transient=True, disable=not messages.is_terminal) as progress:
        bar = _Bar(progress, run.recipe.epochs)
        usual = {number: signal.getsignal(number) for number in _STOPPING_SIGNALS}

        def restore() -> None:
            for number, handler in usual.items():
                signal.signal(number, handler)

        def stop(*_: object) -> None:
            bar.wants_to_stop = True
            restore()  # so that a second Ctrl-C ends the run at once

        for number in usual:
            signal.signal(number, stop)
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
    if run.material.made_up_background:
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
