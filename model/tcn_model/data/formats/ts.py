"""Reads the `.ts` format of aeon and sktime: `@` tags, then a line for each sequence."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Floats
from tcn_model.data.dataset import Dataset, one_for_each_place
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import A_QUANTITY, class_name
from tcn_model.data.source import Source
from tcn_model.data.time.ordering import time_order
from tcn_model.data.time.parsing import read_times
from tcn_model.data.values import BadCell, read_numbers, require_dense, stacked
from tcn_model.errors import DataError

_PAIR = re.compile(r"\(([^(),]*),([^(),]*)\)")


def read_ts(source: Source, guide: Guide) -> Dataset:
    lines = source.placed_lines(comments=("#", "%"))
    tags = _read_tags(lines, source.name)
    labelled, regression = _is_on(tags, "classlabel"), _is_on(tags, "targetlabel")
    declared = [class_name(label) for label in tags["classlabel"][1:]] if labelled else []

    sequences, labels, places = [], [], []
    for place, line in lines:
        if labelled or regression:
            line, _, label = line.rpartition(":")
            labels.append(class_name(label))
            if declared and labels[-1] not in declared:
                raise DataError(
                    f"{place}: expected the line to end with a label from @classLabel "
                    f"({' '.join(declared):.80}), got {label.strip()!r:.40}"
                )
        if _is_on(tags, "timestamps"):
            channels = _read_timed_channels(line, place, guide)
        else:
            channels = [
                read_numbers(channel.split(","), f"{place}, channel {number}")
                for number, channel in enumerate(line.split(":"), 1)
            ]
        sequences.append(stacked(channels, place))
        places.append(place)

    dataset = one_for_each_place(source.name, sequences, places, labels if labelled else None)
    if regression:
        return replace(dataset, why_unlabelled=A_QUANTITY)
    return dataset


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


def _read_timed_channels(line: str, place: str, guide: Guide) -> list[Floats]:
    """Read channels of `(time,value)` pairs. Each has a gap at the times that only others have."""
    outlines = "".join(_PAIR.sub("(", line).split()).split(":")
    counts = [outline.count("(") for outline in outlines]
    pairs = _PAIR.findall(line)
    if outlines != [",".join("(" * count) for count in counts] or sum(counts) != len(pairs):
        raise DataError(f"{place}: expected (time,value) pairs with commas between them")
    values = read_numbers([value for _, value in pairs], place)
    try:
        readings = read_times(pa.array([time for time, _ in pairs], pa.string()), guide.decimal)
    except BadCell as bad:
        raise DataError(f"{place}, value {bad.row + 1}: {bad}") from None

    times, _ = time_order(readings, np.zeros(len(pairs), np.int32), guide.dates, place)
    distinct, steps = np.unique(times, return_inverse=True)
    channels = np.repeat(np.arange(len(counts)), counts)
    if len(np.unique(channels * len(distinct) + steps)) < len(pairs):
        raise DataError(f"{place}: a channel has two values at the same time")
    require_dense(len(counts) * len(distinct), len(pairs), place)
    grid = np.full((len(counts), len(distinct)), np.nan, np.float32)
    grid[channels, steps] = values
    return list(grid)
