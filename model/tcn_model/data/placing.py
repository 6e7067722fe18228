"""Says where a sequence, and each thing that is found in it, lies in its recording."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tcn_model.arrays import Indices
from tcn_model.data.dataset import Dataset
from tcn_model.data.time.clock import Clock

_DECIMALS = 6  # float64 holds no more of a Unix time


@dataclass(frozen=True, slots=True)
class Placing:
    """Steps count from the recording's start. An end is exclusive, and so is its time."""

    length: int
    first_step: int | None  # if the sequence was cut from its recording
    clock: Clock | None

    def steps(self) -> dict[str, int]:
        first = self.first_step
        return {} if first is None else {"start": first, "end": first + self.length}

    def span(self) -> dict[str, float | None]:
        return self._times_of(0, self.length)

    def times(self, kept: slice) -> list[float]:
        """Give these steps' times, if they have any."""
        return self._at(np.arange(*kept.indices(self.length)))

    def event(self, event: Mapping[str, Any]) -> dict[str, Any]:
        steps = {
            name: event[name] for name in ("start", "end", "offset") if event[name] is not None
        }
        moved = {name: step + (self.first_step or 0) for name, step in steps.items()}
        return {**event, **moved, **self._times_of(event["start"], event["end"])}

    def _times_of(self, start: int, end: int | None) -> dict[str, float | None]:
        if self.clock is None:
            return {}
        first, last = self._at(np.array([start, end or 0]))
        return {"start_time": first, "end_time": None if end is None else last}

    def _at(self, steps: Indices) -> list[float]:
        return [] if self.clock is None else list(self.clock.at(steps).round(_DECIMALS).tolist())


def placings(dataset: Dataset) -> list[Placing] | None:
    """Place each sequence, unless none was cut and none has times."""
    if dataset.first_steps is None and not dataset.tells_times:
        return None
    nothing = [None] * len(dataset.sequences)
    firsts = nothing if dataset.first_steps is None else dataset.first_steps.tolist()
    clocks = dataset.clocks if dataset.clocks and dataset.tells_times else nothing
    return list(map(Placing, dataset.lengths(), firsts, clocks, strict=True))
