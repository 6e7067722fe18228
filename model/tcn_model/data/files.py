"""Opens data files, and hands each to the reader for its format."""

import gzip
import zlib
from collections.abc import Sequence
from pathlib import Path

from tcn_model.data.dataset import Dataset
from tcn_model.data.ts import read_ts
from tcn_model.data.ucr import read_ucr
from tcn_model.errors import DataError

_READERS = {".ts": read_ts, ".tsv": read_ucr}


def read_files(paths: Sequence[Path]) -> Dataset:
    first, *others = datasets = [_read_file(path) for path in paths]
    if not others:
        return first
    for path, other in zip(paths[1:], others, strict=True):
        if other.channels != first.channels:
            raise DataError(
                f"{path} has {len(other.channels)} channels, and {paths[0]} {len(first.channels)}"
            )
    labelled = all(dataset.labels for dataset in datasets)
    return Dataset(
        [steps for dataset in datasets for steps in dataset.sequences],
        first.channels,
        [f"{path}:{id_}" for path, one in zip(paths, datasets, strict=True) for id_ in one.ids],
        [place for dataset in datasets for place in dataset.places],
        [label for dataset in datasets for label in dataset.labels or ()] if labelled else None,
        "not every file has labels",
    )


def _read_file(path: Path) -> Dataset:
    compressed = path.suffix.lower() == ".gz"
    suffix = (path.with_suffix("") if compressed else path).suffix.lower()
    if suffix not in _READERS:
        raise DataError(f"{path}: expected a name that ends in {' or '.join(_READERS)}")
    try:
        with (gzip.open if compressed else open)(path, "rt", encoding="utf-8-sig") as file:
            text = file.read()
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise DataError(f"can't read {path}: {getattr(error, 'strerror', None) or error}") from None
    dataset = _READERS[suffix](text, str(path))
    if not dataset.sequences:
        raise DataError(f"{path}: it holds no sequences")
    return dataset
