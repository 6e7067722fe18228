"""Arguments and options that several commands share."""

import codecs
import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from pydantic import ValidationError
from typer import Argument, BadParameter, Option

from tcn_model.cli.terminal import messages
from tcn_model.data.dataset import Dataset
from tcn_model.data.file_names import compile_pattern
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide, split_names
from tcn_model.data.labels import class_name
from tcn_model.data.time.lengths import Length
from tcn_model.engine.provider import ProviderChoice
from tcn_model.errors import InputError, ModelFileError, describe_fields
from tcn_model.spec import (
    Axes,
    DateOrder,
    DecimalMark,
    Description,
    Reading,
    Shape,
    Split,
    TimeUnit,
)
from tcn_model.streams.events import EventOptions

Command = Callable[..., None]

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model file from `tcn train`.")]
DataPaths = Annotated[
    list[Path],
    Argument(
        metavar="FILE",
        help="Tables (CSV, Parquet, JSON Lines, .xlsx), signals (WAV, FLAC, EDF, BDF, WFDB, "
        "MATLAB), .ts, ARFF, NumPy or text files; or folders of them.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Provider = Annotated[
    ProviderChoice,
    Option(
        envvar="TCN_PROVIDER",
        help="Where to run. `auto` takes CUDA if it works. TF32 and fp16 are less exact.",
    ),
]


def with_options(name: str, make: Callable[..., object]) -> Callable[[Command], Command]:
    """Show `make`'s options in place of a command's parameter `name`, and pass it the result."""
    shared = inspect.signature(make).parameters

    def decorate(command: Command) -> Command:
        own = [one for one in inspect.signature(command).parameters.values() if one.name != name]

        @wraps(command)
        def run(**options: Any) -> None:
            made = make(**{option: options.pop(option) for option in shared if option in options})
            command(**options, **{name: made})

        run.__signature__ = inspect.Signature([*own, *shared.values()])  # type: ignore[attr-defined]
        run.__annotations__ = command.__annotations__ | make.__annotations__
        return run

    return decorate


def require_writable_model(output: Path) -> None:
    """Refuse an output that can't be written, now and not after an hour's training."""
    if output.suffix != ".onnx" or output.is_dir():
        raise ModelFileError(f"expected a model file's name, ending in .onnx, got {output}")
    output.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(output.parent, os.W_OK):
        raise ModelFileError(f"can't write in {output.parent}")


def in_panel(panel: str) -> Callable[..., Any]:
    """Make a way to declare options, from their help text, that `--help` shows in one panel."""
    return lambda text, *names, **more: Option(*names, help=text, rich_help_panel=panel, **more)


_reading = in_panel("Reading data (found where it is plain)")
_recordings = in_panel("Reading recordings")


def make_guide(
    label: Annotated[
        list[str] | None,
        _reading("The label column; or a column of 0 and 1 for each class: a,b,c."),
    ] = None,
    label_separator: Annotated[
        str | None, _reading("What stands between several labels in one cell, such as '|'.")
    ] = None,
    next_token: Annotated[
        bool, _reading("Label each token with the one after it.", "--next-token")
    ] = False,
    group: Annotated[
        str | None, _reading("The column that names each sequence's subject or machine.")
    ] = None,
    ids: Annotated[
        list[str] | None, _reading("The columns that tell sequences apart.", "--id")
    ] = None,
    time: Annotated[list[str] | None, _reading("The time column, or date and time.")] = None,
    channels: Annotated[list[str] | None, _reading("The channels, as in x,y,z or 'acc*'.")] = None,
    ignore: Annotated[list[str] | None, _reading("Columns to leave out.")] = None,
    shape: Annotated[
        Shape | None,
        _reading(
            "long: a row for each step. wide: a row for each sequence. "
            "continuous: a row and a label for each step."
        ),
    ] = None,
    tokens: Annotated[str | None, _reading("The column of tokens, or of text.")] = None,
    split: Annotated[Split | None, _reading("How text becomes tokens.")] = None,
    decimal: Annotated[
        DecimalMark | None, _reading("The decimal mark, if 1,234 is all there is.")
    ] = None,
    dates: Annotated[DateOrder | None, _reading("How to read 01/02/2024.")] = None,
    array: Annotated[str | None, _reading("The array of sequences in an .npz file.")] = None,
    axes: Annotated[Axes | None, _reading("An array's last two axes.")] = None,
    sheet: Annotated[str | None, _reading("The sheet of a workbook.")] = None,
    encoding: Annotated[str, _reading("The text encoding.")] = "utf-8",
    file_names: Annotated[
        str | None,
        _recordings(
            "Take {label}, {group}, {id} and {channels} from each file's name; {} skips a part.",
            metavar="PATTERN",
        ),
    ] = None,
    label_file: Annotated[
        list[Path] | None,
        _recordings("A table of id,label or id,start,end,label or id,time,label.", metavar="FILE"),
    ] = None,
    classes: Annotated[
        list[str] | None,
        _recordings("Make one class of these labels; repeat it.", "--class", metavar="NAME=A,B"),
    ] = None,
    rate: Annotated[
        float | None,
        _recordings("Steps a second: of a file with no times, or of the grid.", metavar="HZ"),
    ] = None,
    window: Annotated[
        str | None,
        _recordings(
            "Cut recordings with one label into windows of so many steps, or of a duration such "
            "as 2s. With --stream or --events: a pooled model's window.",
            metavar="LENGTH",
        ),
    ] = None,
    time_unit: Annotated[TimeUnit | None, _recordings("What the time column counts.")] = None,
    tag: Annotated[str | None, _recordings("The column that names each row's channel.")] = None,
    value: Annotated[str | None, _recordings("With --tag: the column of readings.")] = None,
) -> Guide:
    try:
        "".encode(encoding)  # unlike the look-up, this refuses codecs such as hex
        encoding = codecs.lookup(encoding).name
    except LookupError:
        raise BadParameter(
            f"no text encoding is named {encoding!r}", param_hint="--encoding"
        ) from None
    labels = tuple(label or ())
    if label_separator == "":
        raise BadParameter("expected at least one character", param_hint="--label-separator")
    if next_token and (labels or label_separator):
        raise BadParameter("it makes the labels, so it takes no others", param_hint="--next-token")
    if rate is not None and not 0 < rate < 1e12:
        raise BadParameter(f"expected a number above 0, got {rate}", param_hint="--rate")
    if file_names is not None:
        compile_pattern(file_names)
    chosen = Reading(
        label=labels[0] if len(labels) == 1 else None,
        label_columns=labels if len(labels) > 1 else (),
        label_separator=label_separator,
        next_token=next_token,
        group=group,
        id=split_names(ids or ()),
        time=split_names(time or ()),
        channels=split_names(channels or ()),
        ignore=split_names(ignore or ()),
        shape=shape,
        tokens=tokens,
        split=split,
        decimal=decimal,
        dates=dates,
        axes=axes,
        sheet=sheet,
        file_names=file_names,
        class_members=_class_members(classes or ()) or None,
        rate=rate,
        time_unit=time_unit,
        tag=tag,
        value=value,
    )
    return Guide(
        chosen=chosen,
        array=array,
        encoding=encoding,
        label_files=tuple(label_file or ()),
        window=Length.of("--window", window),
    )


def _class_members(options: Sequence[str]) -> dict[str, tuple[str, ...]]:
    members: dict[str, tuple[str, ...]] = {}
    for option in options:
        name, _, labels = option.partition("=")
        own = tuple(filter(None, map(class_name, split_names([labels]))))
        if not (name := class_name(name)) or not own:
            raise BadParameter(f"expected NAME=A,B,C, got {option!r}", param_hint="--class")
        if twice := {*own} & {one for other in members.keys() - {name} for one in members[other]}:
            raise BadParameter(f"the label {min(twice)!r} is in two classes", param_hint="--class")
        members[name] = (*members.get(name, ()), *own)
    return members


def as_stream(
    guide: Guide, hop: str | None, model: Description
) -> tuple[Guide, int | None, int | None]:
    """Read recordings uncut, and take --window and --hop as a stream's, in steps."""
    lengths = guide.window, Length.of("--hop", hop)
    window, hop_steps = (one and one.in_steps(model.sample_rate) for one in lengths)
    return replace(guide, window=None, is_by_step=True), window, hop_steps


with_data_options = with_options("guide", make_guide)


def scoring_guide(guide: Guide, model: Description) -> Guide:
    """Read data as the model's was read, but let uncut recordings score a model of cut ones."""
    guide = guide.for_model(model)
    # With several labels at once, the shape also says what an empty cell means.
    if guide.known.shape != "long" or guide.multi_label:
        return guide
    return replace(guide, known=guide.known.model_copy(update={"shape": None}))


def read_and_tell(paths: Sequence[Path], guide: Guide) -> Dataset:
    dataset = read_files(paths, guide)
    for note in dataset.notes:
        messages.print(note)
    for warning in dataset.warnings[:10]:
        messages.print(f"Warning: {warning}")
    if len(dataset.warnings) > 10:
        messages.print(f"There are {len(dataset.warnings) - 10} more warnings.")
    return dataset


_rule = in_panel("Event rules (the model's own by default)")


def make_event_options(
    event_classes: Annotated[
        list[str] | None, _rule("A class that raises events; repeat for more.", "--event-class")
    ] = None,
    on: Annotated[float | None, _rule("The probability at which an event begins.")] = None,
    off: Annotated[float | None, _rule("The probability below which it ends.")] = None,
    min_steps: Annotated[int | None, _rule("The shortest event that is reported.")] = None,
    hold_steps: Annotated[int | None, _rule("The longest dip that doesn't end one.")] = None,
) -> EventOptions | None:
    classes = tuple(event_classes) if event_classes else None
    try:
        options = EventOptions(
            classes=classes, on=on, off=off, min_steps=min_steps, hold_steps=hold_steps
        )
    except ValidationError as error:
        raise InputError(f"event rules: {describe_fields(error)}") from None
    return None if options == EventOptions() else options


with_event_options = with_options("event_options", make_event_options)
