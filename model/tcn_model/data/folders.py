"""Lists the data files in folders, with what their names and folders say about them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tcn_model.data.file_names import fields_in
from tcn_model.data.formats.wfdb import HEADER
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import class_name, in_natural_order
from tcn_model.errors import DataError

_CLUTTER = re.compile(r"\.|__macosx|thumbs\.db|desktop\.ini|readme|licenses?\b", re.IGNORECASE)
_BESIDE_RECORDS = re.compile(r"RECORDS.*|ANNOTATORS|\w+SUMS(\.txt)?")  # as PhysioNet has them


class File(NamedTuple):
    path: Path
    fields: dict[str, str]  # what its name or its folder says


def list_files(path: Path, label_files: list[Path], guide: Guide) -> Iterator[File]:
    """List the data files. Folders in a folder are classes, unless the labels are elsewhere."""
    skipped = set(map(Path.resolve, label_files))
    files = [one for one in files_in(path) if not skipped or one.resolve() not in skipped]
    pattern = guide.chosen.file_names or guide.known.file_names
    is_labelled_apart = label_files or "{label}" in (guide.chosen.file_names or "")
    below = (
        []
        if is_labelled_apart or not path.is_dir()
        else [one for one in files if one.parent != path]
    )
    if not files:
        raise DataError(f"{path}: the folder holds no data files")
    for file in below or files:
        fields = fields_in(file.name, pattern) if pattern else {}
        if fields is None and guide.chosen.file_names:
            raise DataError(f"{file}: its name doesn't fit --file-names {pattern!r}")
        fields = fields or {}
        if below and not (guide.chosen_labels or _names_a_class(fields, guide)):
            if file.parent.parent != path and guide.with_labels:
                raise DataError(
                    f"{file.parent}: expected a file, since {path} has a folder for each class"
                )
            fields["label"] = file.parent.name
        yield File(file, fields)


def _names_a_class(fields: dict[str, str], guide: Guide) -> bool:
    """Whether a remembered pattern found a label that the model knows, and not one by chance."""
    members = [one for own in guide.class_members.values() for one in own]
    return class_name(fields.get("label", "")) in (*guide.classes, *members)


def files_in(path: Path) -> list[Path]:
    """List the files in and below a folder. A WFDB record's header stands for all of its files."""
    if not path.is_dir():
        header = Path(f"{path}{HEADER}") if not path.exists() else path.with_suffix(HEADER)
        return [header if path.suffix in ("", ".dat", ".atr") and header.exists() else path]
    with os.scandir(path) as entries:
        is_folder = {one.name: one.is_dir() for one in entries if not _CLUTTER.match(one.name)}
    if records := {name.removesuffix(HEADER) for name in is_folder if name.endswith(HEADER)}:
        for name in list(is_folder):
            is_companion = name.rpartition(".")[0] in records and not name.endswith(HEADER)
            if is_companion or _BESIDE_RECORDS.fullmatch(name):
                del is_folder[name]
    return [
        file
        for name in in_natural_order(is_folder)
        for file in (files_in(path / name) if is_folder[name] else [path / name])
    ]
