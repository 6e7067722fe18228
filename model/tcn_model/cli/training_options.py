"""The options that say how to train. Each default is the recipe's, which docs/training.md lists."""

import re
from math import inf
from typing import Annotated, Any, Literal

from pydantic import ValidationError
from typer import BadParameter, Option

from tcn_model.errors import TrainingError, describe_fields
from tcn_model.training.recipes import DeviceChoice, OptimizerName, Options, RecipeName, Schedule

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_SHORTEST_RUN = 10  # seconds


def _streams(text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel="For live streams")


def _network(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="The network (defaults follow the recipe)")


def _fitting(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Fitting it (defaults follow the recipe)")


def make_options(
    recipe: Annotated[
        RecipeName, Option(help="Ours, a quicker and smaller one, or Bai, Kolter and Koltun's.")
    ] = "default",
    seed: Annotated[int, Option(help="The same seed and data give the same model.")] = 0,
    device: Annotated[
        DeviceChoice, Option(help="Where to train. `auto` takes CUDA if it works.")
    ] = "auto",
    balance: Annotated[
        bool, Option("--balance", help="Answer as if all classes were equally common.")
    ] = False,
    validation: Annotated[
        float | None,
        Option(help="The share held out to validate and calibrate. Default: 0.2, less if large."),
    ] = None,
    streaming: Annotated[
        bool,
        _streams(
            "From labelled sequences, make a model that labels each step of an endless stream.",
            "--streaming",
        ),
    ] = False,
    background: Annotated[
        str | None,
        _streams(
            "The class that means nothing is happening, and raises no events; '' for none. "
            "With --streaming, a new name adds a class for a signal at rest.",
            metavar="CLASS",
        ),
    ] = None,
    allow_gaps: Annotated[
        bool, _streams("Teach the model lost values, even if the data has none.", "--allow-gaps")
    ] = False,
    levels: Annotated[int | None, _network("Residual blocks.")] = None,
    width: Annotated[int | None, _network("Channels in each block.")] = None,
    kernel_size: Annotated[int | None, _network("Taps in each convolution.")] = None,
    readout: Annotated[
        Literal["last", "pooled"] | None, _network("Classify from the last step, or from all.")
    ] = None,
    filters: Annotated[
        int | None, _network("Fixed filters beside a pooled network. 0 serves faster.")
    ] = None,
    tied_weights: Annotated[
        bool, _network("With --next-token: score tokens by their embeddings.", "--tied-weights")
    ] = False,
    weight_spread: Annotated[
        float | None, _network("The standard deviation that the weights start with.")
    ] = None,
    epochs: Annotated[int | None, _fitting("Passes over the data.")] = None,
    batch_size: Annotated[int | None, _fitting("Sequences in each update.")] = None,
    optimizer: Annotated[OptimizerName | None, _fitting("How gradients become updates.")] = None,
    learning_rate: Annotated[float | None, _fitting("The highest learning rate.")] = None,
    schedule: Annotated[Schedule | None, _fitting("How the learning rate moves.")] = None,
    clip: Annotated[float | None, _fitting("The largest norm of a gradient.")] = None,
    dropout: Annotated[float | None, _fitting("The share of activations dropped.")] = None,
    augment: Annotated[bool | None, _fitting("Train on randomly altered copies too.")] = None,
    patience: Annotated[
        int | None, _fitting("Stop after this many checks with no better validation loss.")
    ] = None,
) -> Options:
    try:
        return Options.model_validate(locals())
    except ValidationError as error:
        option, _, problem = describe_fields(error, most=1).partition(":")
        raise TrainingError(f"--{option.replace('_', '-')}:{problem}") from None


def seconds_in(duration: str | None) -> float:
    if duration is None:
        return inf
    found = re.fullmatch(r"([0-9]*\.?[0-9]+) ?(s|m|min|h|)", duration.strip())
    if not found:
        expected = f"expected a time such as 90, 90s, 15m or 2h, got {duration!r}"
        raise BadParameter(expected, param_hint="--max-time")
    if (seconds := float(found[1]) * _SECONDS_IN[found[2]]) < _SHORTEST_RUN:
        expected = f"expected at least {_SHORTEST_RUN} seconds, which loading and writing take"
        raise BadParameter(expected, param_hint="--max-time")
    return seconds
