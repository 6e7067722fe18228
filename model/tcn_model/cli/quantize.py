"""`tcn quantize` writes an int8 copy of a model, and says what it lost."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Option

from tcn_model.atomic import write_atomically
from tcn_model.cli.options import (
    AsJson,
    DataPaths,
    ModelPath,
    read_and_tell,
    require_writable_model,
    scoring_guide,
    with_data_options,
)
from tcn_model.cli.terminal import messages, print_json, results
from tcn_model.data.guide import Guide
from tcn_model.model import load
from tcn_model.quantizing.comparison import Comparison, compare
from tcn_model.quantizing.conversion import accept, quantized


@with_data_options
def quantize(
    model_path: ModelPath,
    files: DataPaths,
    output: Annotated[Path, Option("--output", "-o", help="The int8 model file to write.")],
    guide: Guide,
    test: Annotated[
        list[Path] | None, Option(help="Data to measure the loss on, in place of FILE.")
    ] = None,
    max_loss: Annotated[
        float,
        Option(help="Refuse a greater fall in accuracy or balanced accuracy: 0.01 is one point."),
    ] = 0.01,
    as_json: AsJson = False,
) -> None:
    """Write a faster int8 copy of a model, calibrated on data like that which it will see."""
    if not 0 <= max_loss <= 1:
        raise BadParameter(f"expected a share from 0 to 1, got {max_loss}", param_hint="--max-loss")
    source = load(model_path, "cpu")
    require_writable_model(output)
    if output.exists() and output.samefile(model_path):
        raise BadParameter("expected another file: int8 can't be undone", param_hint="--output")
    guide = scoring_guide(guide, source.spec)
    calibration = read_and_tell(files, guide)
    measured_on = read_and_tell(test, guide) if test else calibration

    rounded = quantized(source, calibration.as_input_of(source.spec))
    comparison = compare(source, rounded, measured_on)
    if as_json:
        print_json(asdict(comparison))
    else:
        _tell(comparison, "steps" if source.spec.readout == "per_step" else "sequences")
    if not test:
        messages.print("This was measured on the calibration data; --test gives a fairer figure.")
    write_atomically(output, accept(source, rounded, comparison, max_loss))
    messages.print(f"Wrote {output}")


def _tell(comparison: Comparison, answered: str) -> None:
    changes = {"Accuracy": comparison.accuracy, "Balanced accuracy": comparison.balanced_accuracy}
    for name, change in changes.items():
        if change:
            results.print(f"{name} {change.float32:.2%} in float32, {change.int8:.2%} in int8")
    results.print(f"The same label for {comparison.agreement:.2%} of {comparison.count} {answered}")
    results.print(
        f"Probabilities moved by {comparison.mean_difference:.2g} on average, "
        f"and by {comparison.largest_difference:.2g} at most"
    )
    results.print(f"Streams were within {comparison.stream_difference:.1g} of the batch answers")
