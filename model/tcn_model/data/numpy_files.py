"""NumPy's `.npy` and `.npz` as sequences."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tcn_model.arrays import LARGEST_VALUE, Array, Steps
from tcn_model.data.dataset import Dataset, one_for_each_place
from tcn_model.data.guide import Guide
from tcn_model.data.numpy_archives import (
    as_texts,
    assign_roles,
    is_oddly_named,
    load_label_file,
    open_arrays,
)
from tcn_model.data.numpy_labels import with_groups, with_labels
from tcn_model.data.source import Source
from tcn_model.data.values import has_channels_first, without_padding
from tcn_model.errors import DataError
from tcn_model.spec import Reading

_FEWEST_STEPS_IN_A_ROW = 8  # fewer columns than this might as well be channels
_MOST_CHANNELS = 64  # and so might this many, in a very tall array


def read_numpy(source: Source, guide: Guide) -> Dataset:
    name = source.name
    stored = open_arrays(source)
    keys = assign_roles(stored, name, guide)
    arrays = {role: stored[key]() for role, key in keys.items()}
    if guide.chosen.label and "labels" not in arrays:
        arrays["labels"] = load_label_file(guide.chosen.label, name)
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
    sequences = list(map(_checked, sequences, places))
    if "lengths" not in arrays:  # with them, missing steps at the end are gaps
        sequences = list(map(without_padding, sequences, places))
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
            array=keys["sequences"] if guide.array and is_oddly_named(keys["sequences"]) else None,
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
    if guide.in_class_folder and len(values) == 1:
        return False
    if guide.in_class_folder or values.shape[1] == 1 or guide.width:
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
