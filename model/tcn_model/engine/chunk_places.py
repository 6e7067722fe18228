"""Tells the chunk plan which rows to read and to write."""

from itertools import accumulate, pairwise

import numpy as np

from tcn_model.arrays import Array, Indices
from tcn_model.plans.stream_plans import taps_name
from tcn_model.plans.stream_state import Places, StreamLayout


class ChunkPlaces:
    """For chunks of at most `steps` steps. What varies by stream has the streams innermost."""

    def __init__(self, layout: StreamLayout, steps: int) -> None:
        self._steps, self._banks = steps, layout.banks
        places, lengths = layout.places(steps)
        self._places = Places(*(column[:, None] for column in places))
        self._read_lengths = list(map(np.array, lengths[: len(self._banks)]))
        self._first_write = sum(map(sum, lengths[: len(self._banks)]))
        # Where each written row's ring starts among its bank's new rows, in steps.
        self._ring_starts = [
            np.repeat(steps * np.arange(len(rings)), rings)[:, None]
            for rings in lengths[len(self._banks) :]
        ]
        parts = [slice(*ends) for ends in pairwise(accumulate(map(sum, lengths), initial=0))]
        self._reads, self._writes = parts[: len(self._banks)], parts[len(self._banks) :]

    def by_shape(self, streams: int) -> dict[str, Array]:
        """The inputs that are the same for any full chunks of so many streams."""
        rows = np.arange(self._steps * streams)[:, None]
        layers = {taps_name(layer): layer for bank in self._banks for layer in bank.layers}
        feed = {
            name: rows + np.arange(layer.kernel) * (min(layer.dilation, self._steps) * streams)
            for name, layer in layers.items()
        }
        for bank, lengths in zip(self._banks, self._read_lengths, strict=True):
            feed[f"{bank.state.name}_sizes"] = lengths * streams
        return feed | self._kept(self._places.step, streams)

    def by_stream(self, slots: Indices, offsets: Indices, counts: Indices) -> dict[str, Array]:
        """The other inputs, for chunks that come longest first."""
        listed, feed = self._places, {}
        if counts[-1] < self._steps:
            # A shorter chunk keeps earlier rows, and writes its first one again, harmlessly.
            step = np.repeat(listed.step, len(counts), axis=1)
            written = step[self._first_write :]
            np.maximum(written + (counts - self._steps), 0, out=written)
            listed, feed = listed._replace(step=step), self._kept(step, len(counts))
        places = listed.locate(slots, offsets)
        for bank, reads, writes in zip(self._banks, self._reads, self._writes, strict=True):
            feed[f"{bank.state.name}_reads"] = places[reads].ravel()
            feed[f"{bank.state.name}_writes"] = places[writes].reshape(-1, 1)
        return feed

    def _kept(self, step: Indices, streams: int) -> dict[str, Array]:
        each = np.arange(streams)
        return {
            f"{bank.state.name}_kept": ((starts + step[writes]) * streams + each).ravel()
            for bank, starts, writes in zip(
                self._banks, self._ring_starts, self._writes, strict=True
            )
        }
