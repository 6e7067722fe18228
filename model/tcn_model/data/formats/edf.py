"""Reads EDF and BDF in physical units, with the annotations of EDF+ as labels."""

import warnings
from contextlib import suppress
from datetime import UTC
from typing import Any

import numpy as np
import pyarrow as pa

from tcn_model.data.dataset import Dataset
from tcn_model.data.formats.signals import (
    annotated,
    even_clock,
    reading_with,
    recording,
    wanted_channels,
)
from tcn_model.data.guide import Guide
from tcn_model.data.recordings import Track
from tcn_model.data.source import Source
from tcn_model.data.tables.table import InMemoryTable, Table
from tcn_model.errors import DataError

BDF = b"\xffBIOSEMI"


def read_annotations(source: Source) -> Table:
    """Read the annotations alone as a label file, as hypnograms are kept."""
    with reading_with("edfio", "EDF", source) as edfio:
        found = _open(edfio, source).annotations
    rows = [
        {"start": one.onset, "duration": one.duration or 0.0, "label": one.text} for one in found
    ]
    block = pa.RecordBatch.from_pylist(rows)
    return InMemoryTable(source.name, block, lambda row: f"{source.name}, annotation {row + 1}")


def read_edf(source: Source, guide: Guide) -> Dataset:
    kind = "BDF" if source.starts_with(BDF) else "EDF"
    with (
        reading_with("edfio", kind, source) as edfio,
        # It only warns of a file that is cut short, or a signal that it can't calibrate.
        warnings.catch_warnings(action="error", category=UserWarning),
    ):
        file = _open(edfio, source)
        if file.reserved.endswith("+D") and not file.is_continuous:
            raise DataError(f"{source.name}: it has breaks ({kind}+D); save each part on its own")
        start = None
        with suppress(ValueError):  # its date is withheld
            start = file.startdatetime.replace(tzinfo=UTC).timestamp()
        # BioSemi's `Status` holds the triggers, which would give the labels away.
        signals = [one for one in file.signals if (kind, one.label) != ("BDF", "Status")]
        wanted = wanted_channels([one.label for one in signals], guide, source.name)
        signals = [signals[at] for at in wanted.values()]
        tracks = [
            Track(
                [name],
                signal.data.astype(np.float32)[:, None],
                even_clock(signal.sampling_frequency, source.name, start),
            )
            for name, signal in zip(wanted, signals, strict=True)
        ]
        annotations = file.annotations if guide.takes_annotations else ()
    dataset = recording(source, kind, tracks, [one.physical_dimension for one in signals], guide)
    assert dataset.clocks
    [clock], [length] = dataset.clocks, dataset.lengths()
    onsets = np.array([one.onset for one in annotations]) + (start or 0)
    durations = np.array([one.duration or 0 for one in annotations])
    starts = np.where(durations > 0, clock.first_from(onsets), clock.nearest(onsets, length))
    ends = np.where(durations > 0, clock.first_from(onsets + durations), starts)
    return annotated(dataset, [one.text for one in annotations], starts, ends, guide)


def _open(edfio: Any, source: Source) -> Any:
    read = edfio.read_bdf if source.starts_with(BDF) else edfio.read_edf
    return read(source.path or source.content(), header_encoding="latin-1")
