"""The past activations of every cached stream, and the moves to and from the stream plan."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tcn_model.arrays import Array, Floats, Indices
from tcn_model.graph.stream_plan import Ring


@dataclass(frozen=True)
class _Rows:
    """A list of ring rows, as columns that broadcast against the streams."""

    ring: Indices  # [rows, 1]
    start: Indices  # where that ring starts within a slot
    size: Indices
    lag: Indices  # steps back from an offset

    def places(self, offsets: Indices, bases: Indices) -> Indices:
        places: Indices = (offsets - self.lag) % self.size
        places += self.start
        places += bases
        return places  # [rows, streams]


class RingBank:
    """All the rings of one width, in one array, so that a run needs one gather and one scatter.

    A stream has a slot, and its step `t` lies at row `t % size` of each ring in that slot.
    """

    def __init__(self, rings: list[Ring], width: int, slots: int) -> None:
        self._rings = rings
        self._sizes = np.array([ring.size for ring in rings])
        self._slot_rows = int(self._sizes.sum())
        # The system backs these pages only as slots come into use.
        self._values = np.zeros((slots * self._slot_rows, width), np.float32)
        self._reads = lru_cache(64)(self._list_reads)
        self._writes = lru_cache(64)(self._list_writes)

    def clear(self, slot: int) -> None:
        self._values[slot * self._slot_rows : (slot + 1) * self._slot_rows] = 0

    def gather(self, slots: Indices, offsets: Indices, steps: int) -> dict[str, Array]:
        """The past rows that the next `steps` steps read, as the plan's inputs."""
        rows, bounds = self._reads(steps)
        places = rows.places(offsets, slots * self._slot_rows)
        past = self._values.take(places.ravel(), axis=0)
        streams = len(slots)
        return {name: past[start * streams : end * streams] for name, start, end in bounds}

    def scatter(self, slots: Indices, offsets: Indices, counts: Indices, new: Floats) -> None:
        """Keep the newest rows of `new`, which is [rings * steps * streams, width]."""
        streams = len(slots)
        steps = len(new) // (len(self._rings) * streams)
        rows = self._writes(steps)
        if steps == 1:
            places = rows.places(offsets + 1, slots * self._slot_rows)
        else:
            # A stream with a shorter chunk writes its oldest new row more than once, harmlessly.
            lag = np.minimum(rows.lag, counts)
            rows = _Rows(rows.ring, rows.start, rows.size, lag)
            places = rows.places(offsets + counts, slots * self._slot_rows)
            sources = (rows.ring * steps + counts - lag) * streams + np.arange(streams)
            new = new.take(sources.ravel(), axis=0)
        self._values[places.ravel()] = new

    def _list_reads(self, steps: int) -> tuple[_Rows, list[tuple[str, int, int]]]:
        lags = []
        for ring in self._rings:
            taps = np.arange(ring.size, 0, -ring.dilation)
            lags.append((taps[:, None] - np.arange(min(ring.dilation, steps))).ravel())
        ends = np.cumsum([len(lag) for lag in lags]).tolist()
        names = [ring.name for ring in self._rings]
        return self._list(lags), list(zip(names, [0, *ends], ends, strict=False))

    def _list_writes(self, steps: int) -> _Rows:
        return self._list([np.arange(min(ring.size, steps), 0, -1) for ring in self._rings])

    def _list(self, lags: list[Indices]) -> _Rows:
        ring = np.repeat(np.arange(len(lags)), [len(lag) for lag in lags])[:, None]
        starts = np.cumsum(self._sizes) - self._sizes
        return _Rows(ring, starts[ring], self._sizes[ring], np.concatenate(lags)[:, None])
