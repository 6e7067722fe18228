"""Entrants take turns at one kind of work. One that fails drops out, and the others go on."""

import statistics
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Literal

from benchmarks.load import Run
from benchmarks.workloads import Work

Measure = Literal["rate", "median", "p99", "cost"]
_WARM_UP, _HEAT = 0.2, 0.4  # of a round's time


@dataclass
class Entrant:
    name: str
    prepare: Callable[[], Work]
    settings: str = ""
    runs: list[Run] = field(default_factory=list)
    difference: float = 0
    failure: str | None = None

    def figure(self, quantity: str) -> float:
        return statistics.median(getattr(run, quantity) for run in self.runs)

    def speed(self, measure: Measure) -> float:
        return self.figure(measure) if measure == "rate" else 1 / self.figure(measure)

    def take_turn(self, seconds: float) -> None:
        try:
            if not self.runs:
                self._work = self.prepare()
                self._work.run(seconds * _WARM_UP)
            self.runs.append(self._work.run(seconds))
            self.difference = max(self.difference, self._work.check())
        except Exception as error:
            traceback.print_exc()
            self.failure = f"{type(error).__name__}: {' '.join(str(error).split())[-300:]}"


def hold(
    entrants: Sequence[Entrant], measure: Measure, rounds: int, seconds: float
) -> list[Entrant]:
    """Those that took part or failed. Of neighbours with one name, a heat picks the fastest."""
    finalists = [
        _fastest(list(alike), measure, seconds * _HEAT)
        for _, alike in groupby(entrants, lambda entrant: entrant.name)
    ]
    for turn in range(rounds):
        for entrant in finalists[:: -1 if turn % 2 else 1]:
            if not entrant.failure:
                entrant.take_turn(seconds)
    return [entrant for entrant in entrants if entrant.runs or entrant.failure]


def _fastest(alike: list[Entrant], measure: Measure, seconds: float) -> Entrant:
    if len(alike) == 1:
        return alike[0]
    for entrant in alike:
        entrant.take_turn(seconds)
    best = max(alike, key=lambda entrant: 0 if entrant.failure else entrant.speed(measure))
    for entrant in alike:
        entrant.runs.clear()
    return best
