"""Finds in whole sequences the events that a stream of each would report."""

from collections.abc import Sequence
from dataclasses import dataclass

from tcn_model.arrays import Floats, Steps
from tcn_model.engine.engine import Engine
from tcn_model.spec import Readout
from tcn_model.streams.detector import Detector
from tcn_model.streams.events import Event
from tcn_model.streams.playback import sequence_events

_STREAM_STEPS = 64  # that take about as long as opening and closing a stream


@dataclass(frozen=True)
class EventSearch:
    detector: Detector
    engine: Engine
    readout: Readout
    window: int

    def points(self, sequences: Sequence[Steps]) -> int:
        """How many answers the detector will look at."""
        return sum(len(steps) // self.detector.hop for steps in sequences)

    def replayed_steps(self, sequences: Sequence[Steps]) -> int:
        """About how many steps the model must run, beyond those of the batch answer."""
        if self.readout == "per_step":
            return 0
        rerun = [one for one in sequences if self.readout == "pooled" and len(one) > self.window]
        played = sum(map(len, sequences)) + _STREAM_STEPS * len(sequences)
        return played + self.points(rerun) * self.window

    def find(self, steps: Steps, answer: Floats, most: int | None = None) -> list[Event]:
        """`answer` is the batch answer to these steps. More than `most` are an InputError."""
        return list(sequence_events(self.detector, self.engine, steps, answer, self.window, most))
