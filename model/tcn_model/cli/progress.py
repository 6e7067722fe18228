"""Shows a training run as it goes."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.progress import Progress

from tcn_model.cli.terminal import messages
from tcn_model.training.loop import Epoch
from tcn_model.training.recipes import receptive_field
from tcn_model.training.run import Observer, TrainingRun


@contextmanager
def show_training(run: TrainingRun) -> Iterator[Observer]:
    recipe = run.recipe
    field = receptive_field(recipe.levels, recipe.kernel_size)
    messages.print(
        f"Training on {run.device}: levels {recipe.levels}, width {recipe.width}, kernel "
        f"{recipe.kernel_size}, receptive field {field}, {recipe.readout} readout."
    )
    if recipe.readout == "last" and field < run.longest:
        messages.print(
            f"Warning: the model will see only the last {field} of up to {run.longest} steps. "
            "Raise --levels, or use --readout pooled."
        )
    if field > 20 * max(run.longest, 100):
        messages.print(
            f"Warning: no sequence is longer than {run.longest} steps, so most of this receptive "
            "field is wasted work. Lower --levels."
        )
    with Progress(console=messages, transient=True, disable=not messages.is_terminal) as progress:
        yield _Bar(progress, run)


class _Bar(Observer):
    def __init__(self, progress: Progress, run: TrainingRun) -> None:
        self._progress = progress
        self._task = progress.add_task("Training", total=run.updates)
        self._epochs = run.recipe.epochs

    def updated(self) -> None:
        self._progress.advance(self._task)

    def finished_epoch(self, epoch: Epoch) -> None:
        messages.print(
            f"epoch {epoch.number:{len(str(self._epochs))}}/{self._epochs}  loss {epoch.loss:.4f}  "
            f"training accuracy {epoch.accuracy:6.1%}  {epoch.seconds:.2f} s"
        )
