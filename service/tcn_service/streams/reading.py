"""Reads a round's steps: all at once if it can, or else so that a bad chunk fails alone."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from tcn_model import InputError
from tcn_model.arrays import Steps
from tcn_model.streams.table import StreamTable
from tcn_service.problems import Problem
from tcn_service.streams.queue import Chunk


def read_steps(table: StreamTable, chunks: list[Chunk]) -> tuple[list[Chunk], list[int], Steps]:
    """Give the chunks that can be read, their lengths, and their steps end to end.

    The others are given their refusals. Nearly all the cost of reading a few steps is in the call.
    """
    sent = [chunk.steps for chunk in chunks]
    kinds, reader = set(map(type, sent)), table.reader
    with suppress(ValueError):
        if kinds == {np.ndarray} and not any(one.call.reader for one in chunks):
            return chunks, list(map(len, sent)), reader.read(np.concatenate(sent))
        if kinds == {list} and all(sent):
            return chunks, list(map(len, sent)), reader.read(list(chain.from_iterable(sent)))
        if kinds == {bytes} and all(sent) and len({one.call.channels for one in chunks}) == 1:
            steps, lengths = _from_bytes(table, chunks[0].call.channels, sent)
            return chunks, lengths, reader.read(steps)

    readable, read = [], [reader.no_steps]
    for chunk, steps in zip(chunks, sent, strict=True):
        try:
            if type(steps) is bytes:
                steps, _ = _from_bytes(table, chunk.call.channels, [steps])
            earlier = chunk.call.reader
            own = reader.read_from(earlier, steps, chunk.place) if earlier else None
            read.append(reader.read(steps, chunk.place) if own is None else own)
            readable.append(chunk)
        except InputError as error:
            chunk.outcome = Problem(str(error))
    return readable, list(map(len, read[1:])), np.concatenate(read) if read[2:] else read[-1]


def _from_bytes(
    table: StreamTable, names: tuple[str, ...] | None, contents: Sequence[bytes]
) -> tuple[Any, list[int]]:
    """Take steps of little-endian float32, whose columns are `names` or else the model's own."""
    channels = table.spec.channels
    if channels is None:
        raise InputError("expected tokens as text, since this model takes them, got binary values")
    if names is not None and set(names) != set(channels):
        raise InputError(
            f"expected the columns {', '.join(channels):.200}, got {', '.join(names):.200}"
        )
    width, sizes = len(channels), list(map(len, contents))
    if uneven := [size for size in set(sizes) if size % (4 * width)]:
        raise InputError(
            f"expected whole steps of {width} little-endian float32 values, {4 * width} bytes "
            f"each, got a message of {uneven[0]} bytes"
        )
    steps = np.frombuffer(bytearray().join(contents), np.float32).reshape(-1, width)
    if names not in (None, channels):
        steps = steps[:, list(map(names.index, channels))]
    return steps, [size // (4 * width) for size in sizes]
