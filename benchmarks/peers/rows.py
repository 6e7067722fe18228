"""What is compared, and the target for each row."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from benchmarks.peers.contest import Entrant, Measure
from benchmarks.peers.stage import LARGE_BATCH, Stage
from benchmarks.workloads import CLIENTS, STREAMS


@dataclass(frozen=True)
class Row:
    title: str
    entrants: Callable[[Stage], Iterable[Entrant]]  # the first is measured against the others
    measure: Measure = "rate"
    least_mean: float = 0  # for the geometric mean of the models' ratios
    least: float = 0  # for each model's ratio
    most_seconds: float | None = None  # for a row that has a time and no ratio
    length: float = 1  # of a round, against the usual

    def by_cpu_time(self) -> Row:
        """Which holds up on a busy machine, but means nothing for a row that has no peer."""
        if not self.least_mean:
            return self
        return replace(self, title=f"{self.title}, by CPU time", measure="cost")


ROWS = {
    "batch": Row(
        f"Batch route, one JSON sequence a request, {CLIENTS} clients",
        lambda stage: stage.batches(CLIENTS),
        least_mean=2.3,
        least=1.25,
    ),
    "lone": Row(
        "Batch route, median latency of a lone request",
        lambda stage: stage.batches(1),
        "median",
        least_mean=2,
        least=1.2,
        length=0.4,
    ),
    "requests": Row(
        f"{STREAMS} streams, one step a request",
        lambda stage: stage.streams("JSON"),
        least_mean=2.5,
        least=1.5,
    ),
    "frames": Row(
        f"{STREAMS} streams, one step a WebSocket message",
        lambda stage: stage.streams("binary frames"),
        least_mean=5,
        least=3,
    ),
    "together": Row(
        f"{STREAMS} streams in one request", Stage.streams_together, least_mean=15, least=10
    ),
    "arrow": Row(
        f"{STREAMS} streams in one request, as Arrow",
        lambda stage: stage.streams_together(arrow=True),
        least_mean=25,
        least=18,
    ),
    "step": Row(
        "One stream, one step, in process", Stage.lone_stream, least_mean=2, least=1.5, length=0.4
    ),
    "windows": Row(
        "Pooled streams, windows full, answered each quarter window",
        Stage.full_windows,
        least_mean=1.5,
        least=1.25,
    ),
    "tail": Row(
        f"A step's 99th percentile, at half the top rate, beside batches of {LARGE_BATCH}",
        Stage.streams_beside_batches,
        "p99",
        most_seconds=0.01,
        length=1.5,
    ),
    "cores": Row("Batch route, two cores against one", Stage.two_cores, least=1.7),
    "workers": Row(
        "Batch route, two cores with `--workers 2`, against one",
        lambda stage: stage.two_cores(workers=2),
        least=1.7,
    ),
    "cores-large": Row(
        f"Batch route, {LARGE_BATCH} sequences a request as npy, two cores against one",
        lambda stage: stage.two_cores(large=True),
        least=1.7,
        length=0.5,
    ),
    "ready": Row("Time until ready", Stage.start_up, "median", most_seconds=2),
}
