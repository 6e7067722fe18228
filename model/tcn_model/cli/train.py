"""`tcn train`."""

import os
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ValidationError
from typer import Option

from tcn_model.cli.data_options import read_and_tell, with_data_options
from tcn_model.cli.options import DataPaths
from tcn_model.cli.terminal import messages, results
from tcn_model.data.guide import Guide
from tcn_model.errors import TrainingError, describe_fields
from tcn_model.evaluation import evaluate, labels_to_score
from tcn_model.runtime.model import load
from tcn_model.training.recipes import Options, RecipeName


@with_data_options
def train(
    files: DataPaths,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    guide: Guide,
    test: Annotated[
        list[Path] | None, Option(help="Labelled data to score the finished file on.")
    ] = None,
    recipe: Annotated[
        RecipeName, Option(help="Ours, or the network of Bai, Kolter and Koltun.")
    ] = "default",
    seed: Annotated[int, Option(help="The same seed and data give the same model.")] = 0,
    levels: Annotated[
        int | None, Option(help="Residual blocks. Default: enough for the longest sequence.")
    ] = None,
    width: Annotated[
        int | None, Option(help="Channels in each block. Default: 48; paper: 25.")
    ] = None,
    kernel_size: Annotated[
        int | None, Option(help="Taps in each convolution. Default: 5; paper: 7.")
    ] = None,
    readout: Annotated[
        Literal["last", "pooled"] | None,
        Option(help="Classify from the last step, or from the mean and maximum over all steps."),
    ] = None,
    epochs: Annotated[int | None, Option(help="Default: about 1,000 updates.")] = None,
    batch_size: Annotated[int | None, Option(help="Sequences in each update. Default: 16.")] = None,
    learning_rate: Annotated[
        float | None, Option(help="The highest learning rate. Default: 0.005; paper: 0.002.")
    ] = None,
    dropout: Annotated[
        float | None, Option(help="The share of activations dropped. Default: 0.")
    ] = None,
) -> None:
    """Train a network on labelled sequences, and write it as one ONNX file."""
    if not (find_spec("torch") and find_spec("onnxscript")):
        raise TrainingError(
            "training needs PyTorch, which comes with the `train` extra, tcn-service[train]; "
            "in a checkout, run: pip install '.[train]'"
        )
    try:
        options = Options(
            recipe=recipe,
            seed=seed,
            levels=levels,
            width=width,
            kernel_size=kernel_size,
            readout=readout,
            epochs=epochs,
            batch_size=batch_size,
            learning_rate=learning_rate,
            dropout=dropout,
        )
    except ValidationError as error:
        raise TrainingError(f"--{describe_fields(error, most=1).replace('_', '-')}") from None
    _require_writable(output)
    dataset = read_and_tell(files, guide)
    dataset.require_labels()

    # Imported late: torch takes seconds to load, and the base install doesn't have it.
    from tcn_model.cli.progress import show_training
    from tcn_model.training.run import TrainingRun

    started = time.perf_counter()
    run = TrainingRun(dataset, options)
    test_dataset = read_and_tell(test, guide.for_model(run.description)) if test else None
    if test_dataset:  # any fault in it should show now, and not after training
        test_dataset.as_input_of(run.description)
        labels_to_score(test_dataset, run.description, run.recipe.readout == "per_step")
    with show_training(run) as observer:
        run.train(output, observer)
    messages.print(f"Wrote {output} after {time.perf_counter() - started:.1f} s.")
    if test_dataset:
        scores = evaluate(load(output, "cpu"), test_dataset)
        results.print(f"Test accuracy: {scores.accuracy:.2%} of {scores.count}")


def _require_writable(output: Path) -> None:
    """Find out now, and not after an hour's training."""
    if output.suffix != ".onnx" or output.is_dir():
        raise TrainingError(f"expected a model file's name, ending in .onnx, got {output}")
    output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output.parent, os.W_OK):
        raise TrainingError(f"can't write in {output.parent}")
