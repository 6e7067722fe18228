"""The `.ts` format of aeon and sktime: `@` tags, then a line for each sequence."""

from collections.abc import Iterator

import numpy as np

from tcn_model.arrays import Floats
from tcn_model.data.dataset import Dataset, class_name, numbered_channels
from tcn_model.data.numbers import read_numbers, without_padding
from tcn_model.errors import DataError


def read_ts(text: str, name: str) -> Dataset:
    lines = (
        (f"{name}, line {number}", line.strip())
        for number, line in enumerate(text.split("\n"), 1)
        if line.strip() and line.lstrip()[0] not in "#%"
    )
    tags = _read_tags(lines, name)
    labelled, regression = _is_on(tags, "classlabel"), _is_on(tags, "targetlabel")
    declared = [class_name(label) for label in tags["classlabel"][1:]] if labelled else []

    sequences: list[Floats] = []
    labels, places = [], []
    for place, line in lines:
        if labelled or regression:
            line, _, label = line.rpartition(":")
            labels.append(class_name(label))
            if declared and labels[-1] not in declared:
                raise DataError(
                    f"{place}: expected the line to end with a label from @classLabel "
                    f"({' '.join(declared):.80}), got {label.strip()!r:.40}"
                )
        steps = without_padding(_read_channels(line, place), place)
        if sequences and steps.shape[1] != sequences[0].shape[1]:
            raise DataError(
                f"{place}: expected {sequences[0].shape[1]} channels, as on the lines above, "
                f"got {steps.shape[1]}"
            )
        sequences.append(steps)
        places.append(place)

    return Dataset(
        sequences,
        numbered_channels(sequences[0].shape[1] if sequences else 0),
        [str(index) for index in range(len(sequences))],
        places,
        labels if labelled else None,
        "its target is a number to regress, not a class" if regression else "it has no labels",
    )


def _read_tags(lines: Iterator[tuple[str, str]], name: str) -> dict[str, list[str]]:
    tags: dict[str, list[str]] = {}
    for place, line in lines:
        tag, *values = line.split()
        if tag.lower() == "@data":
            return tags
        if not tag.startswith("@") or not values:
            raise DataError(f"{place}: expected a tag and its value, or @data, got {line!r:.40}")
        tags[tag[1:].lower()] = values
    raise DataError(f"{name}: expected a line that says @data, and found none")


def _is_on(tags: dict[str, list[str]], tag: str) -> bool:
    return tags.get(tag, ["false"])[0].lower() == "true"


def _read_channels(line: str, place: str) -> Floats:
    channels = [
        read_numbers(channel.split(","), f"{place}, channel {number}")
        for number, channel in enumerate(line.split(":"), 1)
    ]
    steps = np.full((max(map(len, channels)), len(channels)), np.nan, np.float32)
    for column, values in zip(steps.T, channels, strict=True):
        column[: len(values)] = values
    return steps
