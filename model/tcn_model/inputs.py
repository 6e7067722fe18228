"""Turns what a user sends into checked arrays, or says what is wrong and where."""

import hashlib
import math
import reprlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from tcn_model.arrays import LARGEST_VALUE, Array, Floats, Steps
from tcn_model.errors import InputError
from tcn_model.spec import Description, ModelSpec

_LISTS = (list, tuple, np.ndarray)
_PLAIN_VALUES = {float, int, type(None)}
_FLOAT32 = np.dtype(np.float32)
_FEW_VALUES = 16  # Python is quicker over these than a call to NumPy
_NUMBERS = (float, int, np.floating, np.integer)
_MOST_FOR_BLAS = 10_000  # for more values OpenBLAS wakes its threads, which then spin on every core


class InputReader:
    """Checks sequences and chunks against one model's channels or vocabulary.

    A token that the model doesn't know is 0. With `marks_unknown_tokens` it is a negative hash of
    the token instead, by which a later version that knows the token can tell it.
    """

    def __init__(self, description: Description, marks_unknown_tokens: bool = False) -> None:
        self._marks_unknown_tokens = marks_unknown_tokens
        self._channels = description.channels or ()
        self._gaps = description.gaps
        window = description.window if isinstance(description, ModelSpec) else 1
        self._takes_one_long_channel = len(self._channels) == 1 and window > 1
        self._vocabulary = description.vocabulary
        self._token_ids = {token: id_ for id_, token in enumerate(self._vocabulary or ())}
        # The network multiplies by 1 / spread, so a channel of tiny values has less room.
        self._limits = np.full(len(self._channels), LARGEST_VALUE)
        if statistics := description.statistics:
            room = np.abs(statistics.mean) + LARGEST_VALUE * np.abs(statistics.spread)
            self._limits = np.minimum(self._limits, room)
        self._lowest_limit = float(self._limits.min(initial=LARGEST_VALUE))
        shape = (0,) if self._vocabulary else (0, len(self._channels))
        self.no_steps: Steps = np.empty(shape, np.int64 if self._vocabulary else np.float32)

    def read_sequences(self, sequences: Any) -> list[Steps]:
        """Read a batch. One sequence that was sent in place of a list of them is refused."""
        if self._takes_one_long_channel and _is_a_column(sequences):
            raise InputError(
                f"sequences: expected a list of sequences, got {len(sequences)} lists of one "
                "number, which look like the steps of one; put it in a list, or write a sequence "
                "of one step as [[0.5]]"
            )
        return self.read_chunks(sequences, "sequences")

    def read_chunks(self, sequences: Any, place: str = "chunks") -> list[Steps]:
        """Read several sequences or chunks. `place` is what the user calls their list."""
        sequences = _as_plain_array(sequences)
        if isinstance(sequences, np.ndarray) and sequences.shape[1:] == (len(self._channels),):
            raise InputError(
                f"{place}: expected a list of sequences, got shape {sequences.shape}, which looks "
                "like one; put it in a list"
            )
        if not _is_list(sequences) or not len(sequences):
            raise InputError(f"{place}: expected a list of sequences, got {_show(sequences)}")
        if self._is_ready(sequences, axes=3):
            return list(sequences)
        return [self.read(steps, f"{place}[{index}]") for index, steps in enumerate(sequences)]

    def read(self, steps: Any, place: str = "steps") -> Steps:
        """Read one sequence or chunk. `place` is what the user calls it."""
        if self._is_ready(steps, axes=2):
            return steps  # type: ignore[no-any-return]
        steps = _as_plain_array(steps)
        if not _is_list(steps):
            raise InputError(f"{place}: expected a list of steps, got {_show(steps)}")
        if not len(steps):
            raise InputError(f"{place}: expected at least one step, got an empty list")
        if self._vocabulary:
            return self._read_tokens(steps, place)

        width = len(self._channels)
        if not isinstance(steps, np.ndarray):
            values = self._read_lists(steps, place)
        elif steps.dtype.kind not in "fiu":
            values = self._read_lists(steps.tolist(), place)
        elif steps.shape[1:] == (width,):
            values = steps
        elif steps.ndim == 1 and width == 1:
            values = steps[:, None]
        else:
            values = self._read_lists(steps.tolist(), place)

        if values.dtype.kind != "f" or values.itemsize < 4:
            values = values.astype(np.float64)
        if not _within(self._lowest_limit, values):
            self._check_values(values, place)
        return values.astype(np.float32, copy=False)

    def to_wire(self, steps: Steps) -> Array | list[str]:
        """Give steps in a form that `read` takes back."""
        return [self._vocabulary[id_] for id_ in steps.clip(0)] if self._vocabulary else steps

    def read_from(self, other: InputReader, steps: Steps, place: str) -> Steps:
        """Read again the steps that another version's reader has read."""
        own = self.read(other.to_wire(steps), place)
        if self._vocabulary and (unknown := np.flatnonzero(steps < 0)).size:
            own[unknown] = [self._ids_by_mark.get(mark, mark) for mark in steps[unknown].tolist()]
        return own

    @cached_property
    def _ids_by_mark(self) -> dict[int, int]:
        return {_mark(token): id_ for token, id_ in self._token_ids.items()}

    def _is_ready(self, values: Any, axes: int) -> bool:
        """Whether this is one good [..., channels] array, which needs only one check."""
        return (
            type(values) is np.ndarray
            and values.ndim == axes
            and values.dtype is _FLOAT32
            and values.shape[-1] == len(self._channels)
            and values.size > 0
            and _within(self._lowest_limit, values)
        )

    def _read_tokens(self, tokens: Sequence[Any] | Array, place: str) -> Steps:
        for index, token in enumerate(tokens):
            if not isinstance(token, str):
                raise InputError(f"{place}[{index}]: expected a token string, got {_show(token)}")
        ids = np.array([self._token_ids.get(token, -1) for token in tokens], np.int64)
        for at in np.flatnonzero(ids < 0).tolist():
            ids[at] = _mark(tokens[at]) if self._marks_unknown_tokens else 0
        return ids

    def _read_lists(self, steps: Sequence[Any], place: str) -> Array:
        width = len(self._channels)
        kinds = set(map(type, steps))
        if width == 1 and kinds <= _PLAIN_VALUES:
            values = steps
        elif kinds == {list} and set(map(len, steps)) == {width}:
            values = list(chain.from_iterable(steps))
        else:
            values = [
                value
                for index in range(len(steps))
                for value in self._read_step(steps, index, place)
            ]
        if not set(map(type, values)) <= _PLAIN_VALUES:
            for index, value in enumerate(values):
                if isinstance(value, bool) or not (value is None or isinstance(value, _NUMBERS)):
                    where = self._locate(place, index)
                    raise InputError(f"{where}: expected a number, got {_show(value)}")
        try:
            return np.array(values, np.float64).reshape(-1, width)
        except OverflowError:
            index = next(at for at, value in enumerate(values) if abs(value or 0) > LARGEST_VALUE)
            raise self._out_of_range(place, index, "a larger one") from None

    def _read_step(self, steps: Sequence[Any], index: int, place: str) -> Sequence[Any]:
        step, width = steps[index], len(self._channels)
        if isinstance(step, Mapping):
            return self._read_named(step, f"{place}[{index}]")
        if not _is_list(step):
            if width == 1:
                return [step]
            raise InputError(
                f"{place}[{index}]: expected a step, which is a list of {width} channel values, "
                f"got {_show(step)}; {place} is a list of steps, so check the nesting"
            )
        if len(step) != width:
            message = f"{place}[{index}]: expected {width} channel values, got {len(step)}"
            if index == 0 and len(steps) == width:
                message += "; this looks like [channels, time], so transpose it to [time, channels]"
            raise InputError(message)
        return list(step)

    def _read_named(self, step: Mapping[str, Any], place: str) -> list[Any]:
        if step.keys() == set(self._channels):
            return [step[name] for name in self._channels]
        missing = [name for name in self._channels if name not in step]
        if missing:
            raise InputError(f"{place}: channel {missing[0]!r} is missing; got {_show(list(step))}")
        extra = next(name for name in step if name not in self._channels)
        raise InputError(f"{place}: {_show(extra)} is not one of {_show(list(self._channels))}")

    def _check_values(self, values: Array, place: str) -> None:
        bad = np.abs(values) > self._limits
        if not self._gaps:
            bad |= np.isnan(values)
        if not bad.any():
            return
        index = int(bad.argmax())
        if np.isnan(values.flat[index]):
            raise InputError(
                f"{self._locate(place, index)}: expected a number, got a gap (null or NaN), "
                "and this model was trained without gaps (see `tcn train --allow-gaps`)"
            )
        raise self._out_of_range(place, index, f"{values.flat[index]:g}")

    def _out_of_range(self, place: str, index: int, got: str) -> InputError:
        return InputError(
            f"{self._locate(place, index)}: expected a finite number within "
            f"±{self._limits[index % len(self._limits)]:.3g}, or the network would overflow, "
            f"got {got}"
        )

    def _locate(self, place: str, index: int) -> str:
        step, channel = divmod(index, len(self._channels))
        return f"{place}[{step}][{channel}] (channel {self._channels[channel]!r})"


def require_finite(answers: Sequence[Floats], locate: Callable[[int], str]) -> None:
    if not _within(LARGEST_VALUE, np.concatenate(answers) if len(answers) > 1 else answers[0]):
        for index, values in enumerate(answers):
            if not np.isfinite(values).all():
                raise overflow_error(locate(index))


def overflow_error(place: str) -> InputError:
    return InputError(
        f"{place}: the values overflow the network; "
        "they are far larger than those that it was trained on"
    )


def _within(limit: float, values: Array) -> bool:
    """Check quickly, in a way that passes nearly all good values, and no NaN or huge one."""
    if values.size <= _FEW_VALUES:
        return math.hypot(*values.ravel().tolist()) <= limit
    if values.size > _MOST_FOR_BLAS:
        return bool(-limit <= values.min() and values.max() <= limit)
    return float(np.vdot(values, values)) <= limit**2


def _as_plain_array(value: Any) -> Any:
    """Turn a tensor into an array, named fields into dicts, and a masked value into a gap."""
    if isinstance(value, np.ndarray) and value.dtype.names and value.ndim:  # fields go by name
        if value.ndim > 1:
            return list(value)
        return [dict(zip(value.dtype.names, row, strict=True)) for row in value.tolist()]
    if type(value) in _LISTS or not hasattr(value, "__array__"):
        return value
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(np.float64), np.nan)
    if hasattr(value, "columns"):  # a data frame's columns go by name, not by position
        return [dict(zip(value.columns, row, strict=True)) for row in np.asarray(value).tolist()]
    return np.asarray(value)


def _is_a_column(rows: Any) -> bool:
    """Whether this is several lists of one plain value each, as a one-channel sequence is."""
    if not isinstance(rows, list | tuple) or len(rows) < 2:
        return False
    return all(
        _is_list(row) and len(row) == 1 and (row[0] is None or isinstance(row[0], _NUMBERS))
        for row in rows
    )


def _mark(token: str) -> int:
    digest = hashlib.blake2b(token.encode(errors="surrogatepass"), digest_size=7).digest()
    return -1 - int.from_bytes(digest)


def _is_list(value: Any) -> bool:
    return isinstance(value, _LISTS) and getattr(value, "ndim", 1) > 0


def _show(value: Any) -> str:
    return "null" if value is None else reprlib.repr(value)
