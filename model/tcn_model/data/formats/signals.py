"""What the readers of signal formats share: their libraries, channels and result."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from tcn_model.arrays import LARGEST_VALUE, Array
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import Labels
from tcn_model.data.labels.marks import Marks, with_marks
from tcn_model.data.names import are_unnamed, choose_channels
from tcn_model.data.recordings import Track, side_by_side
from tcn_model.data.source import Source
from tcn_model.data.time.clock import Clock
from tcn_model.errors import DataError, TCNError
from tcn_model.spec import Reading


@contextmanager
def reading_with(module: str, kind: str, source: Source) -> Iterator[Any]:
    """Import a format's library, and word whatever it raises as a fault of the file."""
    try:
        library = import_module(module)
    except ImportError:
        raise DataError(
            f"{source.name}: reading {kind} needs the `signals` extra, tcn-service[signals]; in a "
            "checkout, run: pip install '.[signals]'"
        ) from None
    try:
        yield library
    except TCNError, MemoryError:
        raise
    except Exception as error:  # for a damaged file, these libraries raise errors of every kind
        raise DataError(f"can't read {source.name} as {kind}: {error!s:.300}") from None


def wanted_channels(given: Sequence[str], guide: Guide, file: str) -> dict[str, int]:
    """Choose the signals to read, and give the name of each with its place in the file."""
    seen = Counter[str]()
    distinct = []
    for name in (" ".join(name.split()) or "signal" for name in given):
        seen[name] += 1
        distinct.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    wanted = guide.chosen.channels or guide.known.patterns
    if not wanted and guide.known.channels and not are_unnamed(distinct):
        wanted = guide.known.channels
    ignored = guide.ignored_among(distinct)
    chosen = choose_channels(distinct, wanted, file) if wanted else {one: one for one in distinct}
    kept = {name: distinct.index(own) for name, own in chosen.items() if own not in ignored}
    if not kept:
        raise DataError(f"{file}: it has no signals")
    return kept


def even_clock(rate: float, file: str, unix_start: float | None = None) -> Clock:
    if not 0 < rate < np.inf:
        raise DataError(f"{file}: expected a sample rate above 0, got {rate}")
    return Clock("seconds" if unix_start is None else "unix", 1 / rate, unix_start or 0)


def recording(
    source: Source, kind: str, tracks: Sequence[Track], units: Sequence[str], guide: Guide
) -> Dataset:
    """Make a dataset of one recording. `units` are those of the tracks' channels, or empty."""
    name = source.name
    if not all(len(track.readings) for track in tracks):
        raise DataError(f"{name}: it has no samples")
    (channels, steps, clock), intervals = side_by_side(tracks, name)
    if np.fmax.reduce(np.abs(steps), None, initial=0) > LARGEST_VALUE:
        step = int((np.abs(steps) > LARGEST_VALUE).any(axis=1).argmax())
        raise DataError(f"{name}, step {step + 1}: expected numbers within ±{LARGEST_VALUE:g}")
    stated = tuple(pair for pair in zip(channels, units, strict=False) if pair[1])
    return Dataset(
        name=name,
        sequences=[steps],
        ids=[name],
        locate=lambda _, step: f"{name}, step {step + 1}",
        channels=tuple(channels),
        clocks=[clock] if clock else None,
        why_unlabelled="it has no labels; see --file-names and --label-file",
        reading=_reading(
            guide.chosen.ignore, guide.chosen.channels, stated, tuple(intervals.items())
        ),
        notes=(f"Read {name} as {kind}, with channels {', '.join(channels):.200}.",),
    )


@lru_cache(maxsize=16)  # a folder may hold thousands of short files, which are all read alike
def _reading(
    ignore: tuple[str, ...],
    channels: tuple[str, ...],
    units: tuple[tuple[str, str], ...],
    intervals: tuple[tuple[str, float], ...],
) -> Reading:
    return Reading(
        ignore=ignore,
        patterns=channels if "*" in "".join(channels) else None,
        units=dict(units) or None,
        intervals=dict(intervals) or None,
    )


def annotated(
    dataset: Dataset, texts: Sequence[str], starts: Array, ends: Array, guide: Guide
) -> Dataset:
    """Label a recording's steps with its own annotations."""
    if not len(texts):
        return dataset
    marks = Marks(
        Labels.of(texts),
        np.zeros(len(texts), np.int64),
        starts,
        np.maximum(ends, starts + 1),
        at_instants=bool((ends <= starts).all()),
        locate=lambda at: f"{dataset.name}, annotation {at + 1}",
    )
    return with_marks(dataset, marks, guide)
