"""Reads a MATLAB file's variables: as the signals of one recording, or as arrays of sequences."""

import io
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tcn_model.arrays import Array
from tcn_model.data import names
from tcn_model.data.dataset import Dataset
from tcn_model.data.formats.numpy import holds_sequences, read_arrays
from tcn_model.data.formats.signals import even_clock, reading_with, recording, wanted_channels
from tcn_model.data.guide import Guide
from tcn_model.data.recordings import Track
from tcn_model.data.source import Source
from tcn_model.data.tables.long import read_table
from tcn_model.data.tables.table import InMemoryTable, listed
from tcn_model.errors import DataError

_NUMBERS = {b"double", b"single", b"logical"} | {
    b"%sint%d" % (sign, bits) for sign in (b"", b"u") for bits in (8, 16, 32, 64)
}


def read_matlab(source: Source, guide: Guide) -> Dataset:
    variables = dict(_hdf5(source) if source.starts_with(b"MATLAB 7.3") else _classic(source))
    if guide.array or holds_sequences(variables):
        stored = {name: partial(np.asarray, values) for name, values in variables.items()}
        return read_arrays(stored, source.name, guide)
    rates = [
        rate
        for name, values in variables.items()
        if values.size == 1 and (rate := names.rate_in(name, values.item()))
    ]
    clock = even_clock(rates[0], source.name) if len(set(rates)) == 1 else None
    columns = dict(_columns(variables))
    with_roles = [name for name in columns if _has_a_role(name, guide)]
    signals = [name for name in columns if name not in with_roles]
    wanted = wanted_channels(signals, guide, source.name)
    chosen = {name: columns[signals[at]] for name, at in wanted.items()}
    if len(lengths := set(map(len, chosen.values()))) > 1:
        sizes = listed(f"{name} ({len(values):,})" for name, values in chosen.items())
        raise DataError(f"{source.name}: {sizes} differ in length; choose some with --channels")

    with np.errstate(over="ignore"):  # what overflows is refused as infinite
        steps = np.stack(list(chosen.values()), axis=1, dtype=np.float32)
    dataset = recording(source, "MATLAB", [Track(list(chosen), steps, clock)], (), guide)
    others = {name: columns[name] for name in with_roles if {len(columns[name])} == lengths}
    if not others:
        return dataset
    block = pa.record_batch(others | chosen)
    table = InMemoryTable(source.name, block, lambda row: f"{source.name}, step {row + 1}")
    is_named = bool(guide.chosen.channels)
    stated = guide.chosen.model_copy(update={"channels": tuple(chosen) * is_named})
    found = read_table(table, replace(guide, chosen=stated, is_recording=True))
    reading = found.reading.model_copy(update={"patterns": dataset.reading.patterns})
    clocks = [clock] * len(found.sequences) if clock else found.clocks
    return replace(found, reading=reading, clocks=clocks)


def _has_a_role(name: str, guide: Guide) -> bool:
    """Whether a variable is the time, the label or an id, so that the file is read as a table."""
    chosen, known = guide.chosen, guide.known
    stated = {*chosen.time, *chosen.id, chosen.label, *known.time, *known.id, known.label}
    return name in stated or name == "t" or names.names_a_role(name)


def _columns(variables: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    """Yield each vector, and each column of a matrix, whose longer side is taken for time."""
    for name, values in variables.items():
        if values.dtype.kind in "fiub" and values.ndim == 1 and len(values) > 1:
            yield name, values
        elif values.dtype.kind in "fiub" and values.ndim == 2:
            rows = values if len(values) < values.shape[1] else values.T
            yield from ((f"{name}_{at}", row) for at, row in enumerate(rows))


def _classic(source: Source) -> list[tuple[str, Array]]:
    with reading_with("scipy.io", "MATLAB", source) as scipy_io:
        content = scipy_io.loadmat(source.path or io.BytesIO(source.content()), simplify_cells=True)
    variables = list(_flattened(content))
    source.require_within_limit(sum(values.nbytes for _, values in variables))
    return variables


def _flattened(struct: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Array]]:
    for name, value in struct.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{name}_")
        elif isinstance(value, np.ndarray | np.number | int | float) and not name.startswith("__"):
            values = np.asarray(value)
            is_text = values.dtype == object and all(isinstance(one, str) for one in values.flat)
            if values.size and (is_text or values.dtype.kind in "fiubU"):
                yield prefix + name, values.astype(str) if is_text else values


def _hdf5(source: Source) -> list[tuple[str, Array]]:
    """Read the numbers in a file of version 7.3, and none that it says lie in other files."""
    found: dict[str, Any] = {}
    with (
        reading_with("h5py", "MATLAB", source) as h5py,
        h5py.File(source.path or io.BytesIO(source.content())) as file,
    ):
        file.visititems(found.__setitem__)
        arrays = {
            name.replace("/", "_"): one
            for name, one in found.items()
            if isinstance(one, h5py.Dataset)
            and one.attrs.get("MATLAB_class") in _NUMBERS
            and not (name.startswith("#") or "MATLAB_empty" in one.attrs)
            and not (one.external or one.is_virtual)
        }
        source.require_within_limit(sum(one.nbytes for one in arrays.values()))
        return [(name, one[()].T.squeeze()) for name, one in arrays.items()]
