"""Plays a recorded sequence through a stream, for its answers along the way or its events."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.engine import Engine
from tcn_model.inputs import overflow_error
from tcn_model.streams.append import Append, ChunkHeader
from tcn_model.streams.detector import Detector
from tcn_model.streams.events import Event
from tcn_model.streams.options import LARGEST_OFFSET, StreamOptions
from tcn_model.streams.table import StreamTable

_CHUNK_STEPS = 2048
_STREAM_STEPS = 64  # that take about as long as opening and closing a stream


def play(
    table: StreamTable,
    engine: Engine,
    steps: Steps,
    window: int,
    every: int,
    also: Iterable[int] = (),
    locate: Callable[[int], str] = "step {}".format,
) -> Iterator[Floats]:
    """What a new stream answers at each multiple of `every`, and `also` at some other offsets.

    The answers come in order, in pieces of [offsets, classes].
    """
    if table.spec.readout == "pooled":
        window = min(window, max(len(steps), table.spec.stride))
    row = table.add(table.begin(StreamOptions(window=window, hop=LARGEST_OFFSET, events=False)))
    others = {offset for offset in also if offset % every}
    edges = sorted({*range(0, len(steps), _CHUNK_STEPS), *others, len(steps)})
    try:
        for start, end in pairwise(edges):
            chunk = ChunkHeader(row, end - start, every=every, is_insistent=end in others)
            append = Append(table, engine, np.array([chunk]), steps[start:end])
            append.run()
            append.apply()
            offsets, answers = append.answers_at(0)
            if append.refused:
                raise overflow_error(locate(offsets[np.isfinite(answers).all(axis=1).argmin()] - 1))
            yield answers if chunk.is_insistent else answers[offsets % every == 0]
    finally:
        table.remove(row, engine)


@dataclass(frozen=True)
class EventSearch:
    """Finds in whole sequences the events that a stream of each would report."""

    detector: Detector
    table: StreamTable
    engine: Engine
    window: int

    def points(self, sequences: Sequence[Steps]) -> int:
        """How many answers the detector will look at."""
        return sum(len(steps) // self.detector.hop for steps in sequences)

    def replayed_steps(self, sequences: Sequence[Steps]) -> int:
        """About how many steps the model must run, beyond those of the batch answer."""
        readout = self.table.spec.readout
        if readout == "per_step":
            return 0
        rerun = [one for one in sequences if readout == "pooled" and len(one) > self.window]
        played = sum(map(len, sequences)) + _STREAM_STEPS * len(sequences)
        return played + self.points(rerun) * self.window

    def find(self, steps: Steps, answer: Floats, most: int | None = None) -> list[Event]:
        """`answer` is the batch answer to these steps. More than `most` are an InputError."""
        if answer.ndim == 1:  # only a per-step model's answer tells how it got there
            pieces = play(self.table, self.engine, steps, self.window, self.detector.hop)
            answer = np.concatenate(list(pieces))
        return list(self.detector.events(answer, most))
