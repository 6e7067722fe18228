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
from tcn_model.data.formats.signals import even_clock, reading_with
from tcn_model.data.guide import Guide
from tcn_model.data.source import Source
from tcn_model.data.tables.long import read_table
from tcn_model.data.tables.table import InMemoryTable, listed
from tcn_model.errors import DataError

_NUMBERS = {b"double", b"single", b"logical"} | {
    b"%sint%d" % (sign, bits) for sign in (b"", b"u") for bits in (8, 16, 32, 64)
}


def read_matlab(source: Source, guide: Guide) -> Dataset:
    variables = dict(_hdf5(source) if source.starts_with(b"MATLAB 7.3") else _classic(source))
    scalars = {name: values.item() for name, values in variables.items() if values.size == 1}
    rates = {rate for name, value in scalars.items() if (rate := names.rate_in(name, value))}
    if guide.array or holds_sequences(variables):
        stored = {name: partial(np.asarray, values) for name, values in variables.items()}
        dataset = read_arrays(stored, source.name, guide)
    else:
        dataset = _read_as_table(dict(_columns(variables)), source.name, guide)
    if len(rates) != 1 or (dataset.clocks and dataset.clocks[0].scale != "unknown"):
        return dataset
    return replace(dataset, clocks=[even_clock(rates.pop(), source.name)] * len(dataset.ids))


def _read_as_table(columns: dict[str, Array], file: str, guide: Guide) -> Dataset:
    """Read the chosen vectors, and any others as long, which may be their time or label."""
    patterns = guide.chosen.channels or guide.known.patterns
    wanted = names.choose_channels(list(columns), patterns, file) if patterns else {}
    known = filter(None, map(names.finder(columns), guide.known.channels))
    needed = [*wanted.values()] or [*known] or columns.keys() - guide.ignored_among(columns)
    if len(lengths := {len(columns[name]) for name in needed}) != 1:
        sizes = listed(f"{name} ({len(columns[name]):,})" for name in needed) or "no vectors"
        raise DataError(f"{file}: expected signals of one length, got {sizes}; see --channels")
    renamed = {own: name for name, own in wanted.items()}
    kept = {
        renamed.get(name, name): values
        for name, values in columns.items()
        if {len(values)} == lengths and (name in needed or _may_have_a_role(name, guide))
    }
    table = InMemoryTable(file, pa.record_batch(kept), lambda row: f"{file}, step {row + 1}")
    table.has_every_column = False
    chosen = guide.chosen.model_copy(update={"channels": tuple(wanted)})
    dataset = read_table(table, replace(guide, chosen=chosen, is_recording=True))
    remembered = {"patterns": patterns if "*" in "".join(patterns or ()) else None}
    return replace(dataset, reading=dataset.reading.model_copy(update=remembered))


def _may_have_a_role(name: str, guide: Guide) -> bool:
    is_timed = names.as_time(name) == names.Fit.CERTAIN or name == "t"
    return bool(is_timed or names.as_label(name) or name in guide.stated_names())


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
