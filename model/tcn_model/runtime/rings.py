"""The past activations of every cached stream, and their moves to and from the stream plans."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Floats, Indices
from tcn_model.graph.stream_plans import Ring


class _Rows(NamedTuple):
    """A list of the rows of one slot, each named by its ring and its age, as [rows, 1]."""

    ring: Indices
    start: Indices  # where that ring starts within a slot
    size: Indices
    lag: Indices  # steps back from the stream's offset


class RingBank:
    """Rings of one width and kernel, in one array, which takes one gather and one scatter.

    A stream has a slot, and its step `t` lies at row `t % size` of each ring in that slot.
    """

    def __init__(self, rings: list[Ring], slots: int) -> None:
        width = rings[0].layer.sources[0].width
        self._rings = rings
        self._names = [ring.name for ring in rings]
        self._slot_rows = sum(ring.layer.reach for ring in rings)
        # The system backs these pages only as slots come into use.
        self._values = np.zeros((slots * self._slot_rows, width), np.float32)
        self._whole_rows = self._values.view(f"V{4 * width}").ravel()  # copied faster than floats
        # Not methods: a cycle through them would keep the values after the bank is dropped.
        self._reads = lru_cache(64)(partial(_list_reads, rings))
        self._writes = lru_cache(64)(partial(_list_writes, rings))
        self._step_reads, _ = self._reads(1)

    def clear(self, slot: int) -> None:
        self._values[slot * self._slot_rows : (slot + 1) * self._slot_rows] = 0

    def step_places(self, slots: Indices, offsets: Indices) -> Indices:
        """Where the rows are that the next step reads, [rings, streams, kernel - 1]."""
        places = self._places(self._step_reads, slots, offsets)
        return places.reshape(len(self._rings), -1, len(slots)).swapaxes(1, 2)

    def gather_step(self, places: Indices) -> Iterable[tuple[str, Floats]]:
        past = self._values.take(places, axis=0).reshape(*places.shape[:2], -1)
        return zip(self._names, past, strict=True)

    def scatter_step(self, places: Indices, new: Floats) -> None:
        """Each ring's new row takes the place of the oldest one, which this step has just read."""
        self._whole_rows[places[:, :, 0].ravel()] = new.view(self._whole_rows.dtype).ravel()

    def gather_chunk(self, slots: Indices, offsets: Indices, steps: int) -> dict[str, Floats]:
        """For each ring, the rows that `steps` new steps read: [past steps * streams, width]."""
        rows, bounds = self._reads(steps)
        past = self._values.take(self._places(rows, slots, offsets).ravel(), axis=0)
        streams = len(slots)
        return {name: past[start * streams : end * streams] for name, start, end in bounds}

    def scatter_chunk(self, slots: Indices, offsets: Indices, counts: Indices, new: Floats) -> None:
        """Keep the newest real rows of `new`, which is [rings * steps * streams, width]."""
        streams = len(slots)
        steps = len(new) // (len(self._rings) * streams)
        ring, start, size, lag = self._writes(steps)
        lag = np.minimum(lag, counts)  # a shorter chunk writes its first row again, harmlessly
        sources = (ring * steps + counts - lag) * streams + np.arange(streams)
        places = self._places(_Rows(ring, start, size, lag), slots, offsets + counts)
        self._whole_rows[places] = new.view(self._whole_rows.dtype).take(sources)

    def _places(self, rows: _Rows, slots: Indices, offsets: Indices) -> Indices:
        places: Indices = offsets - rows.lag  # [rows, streams]
        places %= rows.size
        places += rows.start
        places += slots * self._slot_rows
        return places


def _list_reads(rings: list[Ring], steps: int) -> tuple[_Rows, list[tuple[str, int, int]]]:
    lags = []
    for ring in rings:
        taps = np.arange(ring.layer.reach, 0, -ring.layer.dilation)
        lags.append((taps[:, None] - np.arange(min(ring.layer.dilation, steps))).ravel())
    names, ends = [ring.name for ring in rings], np.cumsum([len(lag) for lag in lags]).tolist()
    return _list(rings, lags), list(zip(names, [0, *ends], ends, strict=False))


def _list_writes(rings: list[Ring], steps: int) -> _Rows:
    return _list(rings, [np.arange(min(ring.layer.reach, steps), 0, -1) for ring in rings])


def _list(rings: list[Ring], lags: list[Indices]) -> _Rows:
    sizes = np.array([ring.layer.reach for ring in rings])
    ring = np.repeat(np.arange(len(lags)), [len(lag) for lag in lags])[:, None]
    starts = np.cumsum(sizes) - sizes
    return _Rows(ring, starts[ring], sizes[ring], np.concatenate(lags)[:, None])
