"""Reads NumPy's `.npy` and `.npz` as sequences. Pickles are never loaded."""

import io
import re
import tokenize
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tcn_model.arrays import LARGEST_VALUE, Array, Steps
from tcn_model.data.dataset import Dataset, one_for_each_place
from tcn_model.data.guide import Guide
from tcn_model.data.labels.arrays import as_texts, with_groups, with_labels
from tcn_model.data.source import Source
from tcn_model.data.values import has_channels_first, without_padding
from tcn_model.errors import DataError
from tcn_model.spec import Reading

_FEWEST_STEPS_IN_A_ROW = 8  # fewer columns than this might as well be channels
_MOST_CHANNELS = 64  # and so might this many, in a very tall array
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


def read_numpy(source: Source, guide: Guide) -> Dataset:
    return read_arrays(_open_arrays(source), source.name, guide)


def holds_sequences(arrays: Mapping[str, Array]) -> bool:
    """Whether these are cut sequences, as a 3-D array is, or a matrix with a label for each row."""
    roles = {_role_and_split(key)[0]: values for key, values in arrays.items()}
    rows, labels = roles.get("sequences", np.zeros(0)), roles.get("labels", np.zeros(()))
    is_labelled = rows.ndim == 2 and labels.shape == rows.shape[:1]
    return is_labelled or any(values.ndim == 3 for values in arrays.values())


def read_arrays(stored: Stored, name: str, guide: Guide) -> Dataset:
    keys = _assign_roles(stored, name, guide)
    arrays = {role: stored[key]() for role, key in keys.items()}
    if guide.chosen.label and "labels" not in arrays:
        arrays["labels"] = _load_label_file(guide.chosen.label, name)
    values = arrays["sequences"]
    if values.dtype.kind not in "fiub" or not 1 <= values.ndim <= 3 or not values.size:
        raise DataError(
            f"{name}: expected numbers as [sequences, time, channels], "
            f"got {values.dtype} with shape {values.shape}"
        )

    turned = values.ndim == 3 and has_channels_first(values.shape[1], values.shape[2], name, guide)
    values = values.swapaxes(1, 2) if turned else values
    sequences = _cut(values, arrays.get("lengths"), name, guide)
    places = [f"{name}, sequence {index}" for index in range(len(sequences))]
    sequences = list(map(_checked, sequences, places, strict=True))
    if "lengths" not in arrays:  # with them, missing steps at the end are gaps
        sequences = list(map(without_padding, sequences, places, strict=True))
    dataset = one_for_each_place(name, sequences, places, None)
    if "labels" in arrays and guide.with_labels:
        padded = values.shape[1] if len(values) == len(sequences) and values.ndim > 1 else 0
        dataset = with_labels(dataset, arrays["labels"], stored.get("classes"), padded, guide)
    dataset = replace(
        dataset,
        channels=tuple(_names(arrays, "channels", dataset.channels, name)),
        ids=_names(arrays, "ids", dataset.ids, name),
        reading=Reading(
            label=guide.chosen.label if guide.chosen.label in stored else None,
            group=keys.get("groups"),
            array=keys["sequences"] if guide.array and _is_oddly_named(keys["sequences"]) else None,
            axes="channels-time" if turned else None,
        ),
        notes=(f"Read {name} as {len(sequences)} x [time, {len(dataset.channels)}].",),
        why_unlabelled="it has no array named y or labels; --label names an array or a .npy file",
    )
    return with_groups(dataset, arrays["groups"], guide) if "groups" in arrays else dataset


def _cut(values: Array, lengths: Array | None, name: str, guide: Guide) -> list[Array]:
    if lengths is None:
        whole = values.ndim == 1 or (values.ndim == 2 and _is_one_sequence(values, name, guide))
        return [values] if whole else list(values)
    if lengths.ndim == 1 and lengths.dtype.kind in "iu" and len(lengths) and lengths.min() > 0:
        if values.ndim < 3 and lengths.sum() == len(values):  # the sequences lie end to end
            return np.split(values, np.cumsum(lengths)[:-1])
        if values.ndim > 1 and len(lengths) == len(values) and lengths.max() <= values.shape[1]:
            return [steps[:length] for steps, length in zip(values, lengths, strict=True)]
    raise DataError(f"{name}: its lengths don't fit its sequences, of shape {values.shape}")


def _is_one_sequence(values: Array, name: str, guide: Guide) -> bool:
    if guide.chosen.shape:
        return guide.chosen.shape != "wide"
    if guide.is_recording and len(values) == 1:
        return False
    if guide.is_recording or values.shape[1] == 1 or guide.width:
        return guide.width != 1 or values.shape[1] == 1
    rows, columns = values.shape
    if columns < _FEWEST_STEPS_IN_A_ROW or (columns < _MOST_CHANNELS and rows > 20 * columns):
        raise DataError(
            f"{name}: in shape {values.shape}, a row may be a sequence or a step; "
            "say which with --shape wide or --shape continuous"
        )
    return False


def _checked(values: Array, place: str) -> Steps:
    steps = values.reshape(len(values), -1)
    if steps.dtype.kind == "f":
        steps = steps if steps.itemsize >= 4 else steps.astype(np.float32)
        for step, channel in np.argwhere(np.abs(steps) > LARGEST_VALUE)[:1]:
            raise DataError(
                f"{place}, step {step + 1}, channel {channel + 1}: expected a finite number "
                f"within ±{LARGEST_VALUE:g}, got {steps[step, channel]}"
            )
    return steps.astype(np.float32, copy=False)


def _names(arrays: dict[str, Array], role: str, default: Sequence[str], name: str) -> list[str]:
    if role not in arrays:
        return list(default)
    names = as_texts(arrays[role])
    if len(names) != len(default) or (role == "channels" and len(set(names)) < len(names)):
        raise DataError(f"{name}: expected {len(default)} different {role}, got {len(set(names))}")
    return names


def _open_arrays(source: Source) -> Stored:
    """Open a file's arrays by name. The one array of a `.npy` file has the empty name."""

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

    loaded = guarded(lambda: np.load(io.BytesIO(source.content()), allow_pickle=False))
    if not isinstance(loaded, np.lib.npyio.NpzFile):
        return {"": lambda: loaded}
    assert loaded.zip is not None
    source.require_within_limit(sum(member.file_size for member in loaded.zip.infolist()))
    return {name: partial(guarded, partial(_member, loaded, name)) for name in loaded}


def _member(archive: Mapping[str, Array], name: str) -> Array:
    return np.asarray(archive[name])


def _load_label_file(path: str, name: str) -> Array:
    if not Path(path).is_file():
        raise DataError(f"{name}: --label {path!r} is neither one of its arrays nor a .npy file")
    arrays = _open_arrays(Source.of_file(Path(path), "utf-8"))
    if "" not in arrays:
        raise DataError(f"{path}: expected one array of labels, in a .npy file")
    return arrays[""]()


def _assign_roles(stored: Stored, name: str, guide: Guide) -> dict[str, str]:
    """Find the sequences, and the arrays that go with them: `X_train` has `y_train`."""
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


def _is_oddly_named(sequences: str) -> bool:
    return _role_and_split(sequences)[0] != "sequences"


def _role_and_split(key: str) -> tuple[str | None, str]:
    words = key.lower().split("_")
    for role, pattern in _ROLES.items():
        if any(map(pattern.fullmatch, words)):
            return role, "_".join(word for word in words if not pattern.fullmatch(word))
    return None, ""
