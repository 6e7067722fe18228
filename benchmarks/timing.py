"""Side-by-side timing, and the tables that report it."""

import os
import statistics
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager


def use_one_core() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def two_cores() -> list[int]:
    """One for a server, and one for its load."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise SystemExit("expected two cores, one for the server and one for its load, got one")
    return cores[:2]


@contextmanager
def pinned(cores: Collection[int] | None) -> Iterator[None]:
    """Keeps this thread to these cores for a while, and for good any process that it starts."""
    if cores is None:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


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
