"""The arrays in a NumPy file, and what each is for. Pickles are never loaded."""

import io
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from tcn_model.arrays import Array
from tcn_model.data.guide import Guide
from tcn_model.data.source import Source
from tcn_model.errors import DataError

Stored = Mapping[str, Callable[[], Array]]  # an array is loaded only if it is needed

_ROLES = {
    "sequences": re.compile(r"x|sequences?|data|frames|signals?|steps|series|values|features"),
    "labels": re.compile(r"y|labels?|targets?"),
    "lengths": re.compile(r"lengths?|lens"),
    "channels": re.compile(r"channels"),
    "groups": re.compile(r"groups?"),
    "ids": re.compile(r"ids?"),
}
_DAMAGE = (zipfile.BadZipFile, zlib.error, tokenize.TokenError, RuntimeError)


def open_arrays(source: Source) -> Stored:
    """The one array of a `.npy` file is named ""."""

    def guarded(load: Callable[[], Array]) -> Array:
        try:
            return load()
        except (ValueError, TypeError, SyntaxError, MemoryError, OverflowError, *_DAMAGE) as error:
            if "pickle" in str(error):
                raise DataError(
                    f"{source.name}: it holds Python objects, which could run code if loaded; "
                    "save padded numbers, with an array of `lengths`"
                ) from None
            raise DataError(f"{source.name}: it is not a whole NumPy file: {error}") from None

    with source.open() as file:
        loaded = guarded(lambda: np.load(io.BytesIO(file.read()), allow_pickle=False))
    if not isinstance(loaded, np.lib.npyio.NpzFile):
        return {"": lambda: loaded}
    assert loaded.zip is not None
    source.require_within_limit(sum(member.file_size for member in loaded.zip.infolist()))
    return {name: partial(guarded, partial(_member, loaded, name)) for name in loaded}


def _member(archive: Mapping[str, Array], name: str) -> Array:
    return np.asarray(archive[name])


def load_label_file(path: str, name: str) -> Array:
    if not Path(path).is_file():
        raise DataError(f"{name}: --label {path!r} is neither one of its arrays nor a .npy file")
    arrays = open_arrays(Source.of_file(Path(path), "utf-8"))
    if "" not in arrays:
        raise DataError(f"{path}: expected one array of labels, in a .npy file")
    return arrays[""]()


def as_texts(values: Array) -> list[str]:
    """NumPy itself would take bytes, as HDF5 gives them, for ASCII."""
    texts = np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)
    return list(texts.ravel().tolist())


def assign_roles(stored: Stored, name: str, guide: Guide) -> dict[str, str]:
    """The sequences, and the arrays that go with them: `X_train` has `y_train`, not `y_test`."""
    parts = {key: _role_and_split(key) for key in stored}
    sequences = _find_sequences(parts, name, guide)
    _, split = parts[sequences]
    companions = {key: role for key, (role, its) in parts.items() if role and its in (split, "")}
    keys = {role: key for key, role in companions.items()} | {"sequences": sequences}

    # Where there are splits, a model's label array could be that of another one.
    remembered = guide.known.label if guide.known.label in stored and not split else None
    if label := guide.chosen.label or remembered:
        keys.pop("labels", None)
        if label in stored:
            keys["labels"] = label
    elif len(labels := [key for key, role in companions.items() if role == "labels"]) > 1:
        raise DataError(
            f"{name}: the label could be any of {', '.join(labels)}; choose with --label"
        )

    group = guide.chosen.group or guide.known.group
    if group and group in stored:
        keys["groups"] = group
    elif guide.has_model:
        keys.pop("groups", None)
    elif guide.chosen.group:
        raise DataError(
            f"{name}: the array {group!r} (--group) is missing; it has {', '.join(stored):.300}"
        )
    return keys


def _find_sequences(parts: dict[str, tuple[str | None, str]], name: str, guide: Guide) -> str:
    chosen, known = guide.chosen, guide.known
    taken = {"classes", chosen.label or known.label, chosen.group or known.group}
    named = [key for key, (role, _) in parts.items() if role == "sequences"]
    if named and known.array in parts:  # it may be meant again, or be another split's
        named.append(known.array)
    candidates = named or [key for key, (role, _) in parts.items() if not role and key not in taken]
    if guide.array and "" not in parts:
        candidates = [key for key in parts if key == guide.array]
    if len(candidates) != 1:
        raise DataError(
            f"{name}: choose the array of sequences with --array; it has {', '.join(parts):.300}"
        )
    if {"x", "y", "z"} <= set(parts) and not guide.array:
        raise DataError(f"{name}: x, y and z look like channels; stack them as [..., time, 3]")
    return candidates[0]


def is_oddly_named(sequences: str) -> bool:
    return _role_and_split(sequences)[0] != "sequences"


def _role_and_split(key: str) -> tuple[str | None, str]:
    words = key.lower().split("_")
    for role, pattern in _ROLES.items():
        if any(map(pattern.fullmatch, words)):
            return role, "_".join(word for word in words if not pattern.fullmatch(word))
    return None, ""
