"""`tcn import` makes a model file from a network that was trained elsewhere."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import ValidationError
from typer import Argument, Option

from tcn_model.atomic import write_atomically
from tcn_model.cli.options import require_writable_model, with_options
from tcn_model.cli.terminal import messages
from tcn_model.errors import InputError, describe_fields
from tcn_model.importing.source import Options, ReadoutName
from tcn_model.spec import Axes

if TYPE_CHECKING:
    from tcn_model.importing.conversion import Conversion


def _make_options(
    classes: Annotated[
        str | None, Option(metavar="A,B,...", help="Names, in output order. Default: 0, 1, ...")
    ] = None,
    channels: Annotated[
        str | None, Option(metavar="A,B,...", help="Names, in input order.")
    ] = None,
    mean: Annotated[
        str | None,
        Option(metavar="X,Y,...", help="To subtract from the input: one, or one a channel."),
    ] = None,
    std: Annotated[
        str | None, Option(metavar="X,Y,...", help="To divide it by next: one, or one a channel.")
    ] = None,
    window: Annotated[
        int | None, Option(help="How many steps a pooled model's streams answer for.")
    ] = None,
    readout: Annotated[
        ReadoutName | None, Option(help="What a state_dict's linear layer reads.")
    ] = None,
    multi_label: Annotated[
        bool, Option("--multi-label", help="The logits are for classes that can hold together.")
    ] = False,
    thresholds: Annotated[
        str | None,
        Option(metavar="X,Y,...", help="For several labels: one, or one a class. Default: 0.5."),
    ] = None,
    axes: Annotated[
        Axes | None, Option(help="The order of an ONNX input's axes, if its graph doesn't tell.")
    ] = None,
    source_output: Annotated[
        str | None, Option(metavar="NAME", help="Which of several ONNX outputs scores the classes.")
    ] = None,
) -> Options:
    given = dict(locals())
    for name in ("classes", "channels", "mean", "std", "thresholds"):
        given[name] = None if given[name] is None else _split(name, given[name])
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        raise InputError(f"--{describe_fields(error, most=1)}") from None


@with_options("options", _make_options)
def import_(
    source: Annotated[
        Path,
        Argument(
            metavar="SOURCE", help="An ONNX file, or a state_dict as .pt, .pth or .safetensors."
        ),
    ],
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    options: Options,
) -> None:
    """Make a model file from a TCN that was trained elsewhere."""
    require_writable_model(output)
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(f"{output} is the source; give the model file another name")

    # Imported late, so that the other commands don't wait for ONNX's reference operators.
    from tcn_model.importing.conversion import convert

    conversion = convert(source, options)
    for name, finding in _findings(conversion, options).items():
        messages.print(f"{name:<11} {finding}")
    write_atomically(output, conversion.content)
    messages.print(f"Wrote {output}.")


def _split(option: str, text: str) -> list[str]:
    entries = [entry.strip() for entry in text.split(",")]
    if not all(entries):
        raise InputError(f"--{option}: expected entries with commas between, got {text!r:.60}")
    return entries


def _findings(conversion: Conversion, options: Options) -> dict[str, str]:
    """List all that was recognised or assumed, with the option for whatever was a default."""
    spec, source = conversion.spec, conversion.source
    findings = source.findings | {
        "readout": " and ".join(source.readouts),
        "outputs": conversion.output_kind.meaning,
        "classes": _listed(spec.classes) + ("" if options.classes else " (--classes)"),
        "channels": _listed(spec.channels or ()) + ("" if options.channels else " (--channels)"),
        "scaling": "(value - mean) / std" if spec.statistics else "none added (--mean, --std)",
        "window": f"{spec.window} steps{_about_window(conversion, options)}",
    }
    if spec.thresholds:
        findings["thresholds"] = _listed(spec.thresholds)
    lengths = _listed(conversion.checked_lengths)
    return findings | {"checked": f"within {conversion.difference:.0e} at lengths {lengths}"}


def _about_window(conversion: Conversion, options: Options) -> str:
    spec, fixed = conversion.spec, conversion.source.fixed_length
    if spec.readout != "pooled":
        unseen = (
            f"; the source never saw more than {fixed}" if fixed and fixed < spec.window else ""
        )
        return f", the receptive field{unseen}"
    if options.window:
        return ""
    if fixed:
        return ", the source's length"
    return ", the receptive field (give the length that it was trained on as --window)"


def _listed(values: Sequence[object], most: int = 12) -> str:
    return ", ".join(map(str, values[:most])) + (", ..." if len(values) > most else "")
