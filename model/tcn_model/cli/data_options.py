"""The options that say how to read data files, which four commands share."""

import codecs
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from tcn_model.cli.options import with_options
from tcn_model.cli.terminal import messages
from tcn_model.data.dataset import Dataset
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide, split_names
from tcn_model.spec import Axes, DateOrder, DecimalMark, Description, Reading, Shape, Split


def _option(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Reading data (found where it is plain)")


def make_guide(
    label: Annotated[
        list[str] | None, _option("The label column; or a column of 0 and 1 for each class: a,b,c.")
    ] = None,
    label_separator: Annotated[
        str | None, _option("What stands between several labels in one cell, such as '|'.")
    ] = None,
    next_token: Annotated[
        bool, _option("Label each token with the one after it.", "--next-token")
    ] = False,
    group: Annotated[
        str | None, _option("The column that names each sequence's subject or machine.")
    ] = None,
    ids: Annotated[
        list[str] | None, _option("The columns that tell sequences apart.", "--id")
    ] = None,
    time: Annotated[list[str] | None, _option("The time column, or date and time.")] = None,
    channels: Annotated[list[str] | None, _option("The channels, as in x,y,z.")] = None,
    ignore: Annotated[list[str] | None, _option("Columns to leave out.")] = None,
    shape: Annotated[
        Shape | None,
        _option(
            "long: a row for each step. wide: a row for each sequence. "
            "continuous: a row and a label for each step."
        ),
    ] = None,
    tokens: Annotated[str | None, _option("The column of tokens, or of text.")] = None,
    split: Annotated[Split | None, _option("How text becomes tokens.")] = None,
    decimal: Annotated[
        DecimalMark | None, _option("The decimal mark, if 1,234 is all there is.")
    ] = None,
    dates: Annotated[DateOrder | None, _option("How to read 01/02/2024.")] = None,
    array: Annotated[str | None, _option("The array of sequences in an .npz file.")] = None,
    axes: Annotated[Axes | None, _option("An array's last two axes.")] = None,
    encoding: Annotated[str, _option("The text encoding.")] = "utf-8",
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
    )
    return Guide(chosen=chosen, array=array, encoding=encoding)


with_data_options = with_options("guide", make_guide)


def scoring_guide(guide: Guide, model: Description) -> Guide:
    """A model that was trained on cut sequences may be scored on an uncut recording."""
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
