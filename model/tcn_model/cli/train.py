"""`tcn train` trains a network on labelled data. docs/training.md lists its defaults."""

import re
import time
from importlib.util import find_spec
from math import inf
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ValidationError
from typer import BadParameter, Exit, Option

from tcn_model.atomic import write_atomically
from tcn_model.cli.options import (
    DataPaths,
    in_panel,
    read_and_tell,
    require_writable_model,
    scoring_guide,
    with_data_options,
    with_options,
)
from tcn_model.cli.terminal import messages
from tcn_model.data.guide import Guide
from tcn_model.data.time.lengths import Length
from tcn_model.errors import TrainingError, WriteError, describe_fields
from tcn_model.scoring.evaluation import labels_to_score
from tcn_model.training.recipes import DeviceChoice, OptimizerName, Options, RecipeName, Schedule

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}
_SHORTEST_RUN = 10  # seconds
_SECONDS_TO_FINISH, _LEAST_SECONDS = 8, 2  # to write the model, its baselines and its report
_INTERRUPTED = 130  # a shell's exit status after Ctrl-C


_streams = in_panel("For live streams")
_network = in_panel("The network (defaults follow the recipe)")
_fitting = in_panel("Fitting it (defaults follow the recipe)")


def _make_options(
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
            "Steps with no label join it. With --streaming, a new name adds a signal at rest.",
            metavar="CLASS",
        ),
    ] = None,
    allow_gaps: Annotated[
        bool, _streams("Teach the model lost values, even if the data has none.", "--allow-gaps")
    ] = False,
    stride: Annotated[int | None, _network("Steps in a frame. Default: by the data.")] = None,
    bands: Annotated[bool | None, _network("Give the network each frame's band energies.")] = None,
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
    distort: Annotated[
        bool | None, _fitting("Alter waveforms and signs too, as other sensors would.")
    ] = None,
    patience: Annotated[
        int | None, _fitting("Stop after this many checks with no better validation loss.")
    ] = None,
) -> Options:
    return _checked(locals())


def _with_lengths(options: Options, sample_rate: float | None, **texts: str | None) -> Options:
    """Add the options that may be durations, now that the data has told its rate."""
    given: dict[str, object] = dict(options)
    for name, text in texts.items():
        if text is not None and re.fullmatch(r"0+(\.0*)? ?[a-z]*", text.strip()):
            given[name] = 0
        elif length := Length.of(f"--{name}", text):
            given[name] = length.in_steps(sample_rate)
    return _checked(given)


def _checked(given: dict[str, object]) -> Options:
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        option, _, problem = describe_fields(error, most=1).partition(":")
        raise TrainingError(f"--{option.replace('_', '-')}:{problem}") from None


def _seconds_in(duration: str | None) -> float:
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


@with_data_options
@with_options("options", _make_options)
def train(
    files: DataPaths,
    output: Annotated[Path, Option("--output", "-o", help="The model file to write.")],
    guide: Guide,
    options: Options,
    test: Annotated[
        list[Path] | None, Option(help="Labelled data to score the finished file on.")
    ] = None,
    context: Annotated[
        str | None,
        _network("How far back an answer looks, at least: steps, or a duration.", metavar="LENGTH"),
    ] = None,
    delay: Annotated[
        str | None,
        _streams(
            "Let a step's label wait for this many later steps, or this long.", metavar="LENGTH"
        ),
    ] = None,
    max_time: Annotated[
        str | None, Option(metavar="TIME", help="Fit the run into this time, as in 90s, 15m or 2h.")
    ] = None,
    resume: Annotated[bool, Option("--resume", help="Go on with a run that was stopped.")] = False,
    report: Annotated[bool, Option(help="Write an HTML report beside the model.")] = True,
) -> None:
    """Train a network on labelled sequences, and write it as one ONNX file."""
    started, seconds = time.perf_counter(), _seconds_in(max_time)
    if not all(map(find_spec, ["torch", "onnxscript", "sklearn", "jinja2"])):
        raise TrainingError(
            "training needs PyTorch, which comes with the `train` extra, tcn-service[train]; "
            "in a checkout, run: pip install '.[train]'"
        )
    require_writable_model(output)
    if report and (page := output.with_suffix(".html")).exists() and not _is_our_report(page):
        raise TrainingError(f"the report would replace {page}; move that, or give --no-report")
    dataset = read_and_tell(files, guide)
    dataset.require_labels()

    # Imported late: torch takes seconds to load, and the base install doesn't have it.
    from tcn_model.cli.training_log import show_training
    from tcn_model.cli.training_results import tell_results
    from tcn_model.training.fitting.checkpoint import is_from_before_frames
    from tcn_model.training.run import TrainingRun

    checkpoint = output.with_suffix(".tcn-checkpoint")
    options = _with_lengths(options, dataset.sample_rate, context=context, delay=delay)
    run = TrainingRun(dataset, options, resume and is_from_before_frames(checkpoint))
    test_dataset = read_and_tell(test, scoring_guide(guide, run.description)) if test else None
    if test_dataset:  # any fault in it should show now, and not after training
        test_dataset.as_input_of(run.description)
        labels_to_score(test_dataset, run.description, run.task.per_step)
    if checkpoint.exists() and not resume:
        messages.print(f"Starting afresh; --resume would go on from {checkpoint}.")

    try:
        with show_training(run) as observer:
            seconds -= time.perf_counter() - started + _SECONDS_TO_FINISH
            outcome = run.fit(observer, max(seconds, _LEAST_SECONDS), checkpoint, resume)
            content = outcome.serialize()
        # Up to here a signal was only noted, however late it came. From here on it ends the run.
        if observer.wants_to_stop and output.exists():  # that may be a better model, and in use
            output = output.with_suffix(".stopped.onnx")
        write_atomically(output, content)
    except WriteError as error:
        if not checkpoint.exists():
            raise
        raise TrainingError(
            f"{error}; put that right and repeat the command with --resume, "
            f"which goes on from {checkpoint}"
        ) from None
    messages.print(f"Wrote {output} after {time.perf_counter() - started:.1f} s.")
    if not observer.wants_to_stop:
        checkpoint.unlink(missing_ok=True)
    if _is_our_report(page := output.with_suffix(".html")):  # of the model that was replaced
        page.unlink()
    tell_results(run, outcome, output, test_dataset, page if report else None)
    if observer.wants_to_stop:
        messages.print("That is the best model so far. To go on, repeat the command with --resume.")
        raise Exit(_INTERRUPTED)


def _is_our_report(page: Path) -> bool:
    return page.is_file() and b'<meta name="generator" content="tcn-service">' in page.read_bytes()
