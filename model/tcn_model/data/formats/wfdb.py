"""Reads a WFDB record in physical units, with the symbols of its `.atr` file as labels."""

from datetime import UTC
from pathlib import Path

import numpy as np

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
from tcn_model.errors import DataError

HEADER = ".hea"


def read_wfdb(source: Source, guide: Guide) -> Dataset:
    """Read the record whose header this is."""
    if source.path is None or source.path.suffix != HEADER:
        raise DataError(
            f"{source.name}: it is the header of a WFDB record, which is read only as a file named "
            f"{HEADER} beside its signals; or convert the record to EDF"
        )
    stem = source.path.absolute().with_suffix("")
    with reading_with("wfdb", "WFDB", source) as wfdb:
        given = [one.name or "" for one in wfdb.read_channel_header(stem).signals]
        wanted = wanted_channels(given, guide, source.name)
        record = wfdb.read_record(
            stem, layout="uniform", channels=[*wanted.values()], resolution=32
        )
        has_labels = guide.takes_annotations and Path(f"{stem}.atr").exists()
        notes = wfdb.read_annotations(stem, annotator="atr") if has_labels else None
    facts = record.metadata
    start = facts.base_datetime and facts.base_datetime.replace(tzinfo=UTC).timestamp()
    track = Track(list(wanted), record.signals.values, even_clock(facts.fs, source.name, start))
    dataset = recording(source, "WFDB", [track], [one.units for one in facts.signals], guide)
    if notes is None:
        return dataset
    steps = np.rint(notes.sample * (facts.fs / (notes.fs or facts.fs))).astype(np.int64)
    return annotated(dataset, list(map(str, notes.symbol)), steps, steps, guide)
