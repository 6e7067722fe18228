"""Side-by-side timing, and the tables that report it."""

import os
import statistics
import time
from collections.abc import Callable, Iterable, Sequence


def use_one_core() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def compare(*rivals: Callable[[], object], rounds: int = 5, seconds: float = 0.15) -> list[float]:
    """Each rival's seconds a call: the median of rounds in which they take turns."""
    timings: list[list[float]] = [[] for _ in rivals]
    for _ in range(rounds):
        for rival, taken in zip(rivals, timings, strict=True):
            rival()
            calls, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                rival()
                calls += 1
            taken.append(elapsed / calls)
    return [statistics.median(taken) for taken in timings]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(row) + " |")
    print(flush=True)
