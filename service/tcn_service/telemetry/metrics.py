"""What the server counts, in prometheus-client's instruments.

An instrument with labels is a cached function from their values to a series, since `labels` itself
costs more than the counting. No label's value may be a client's choice.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import compress
from pathlib import Path

import numpy as np
import prometheus_client as prometheus
from prometheus_client import Counter, Gauge, Histogram
from prometheus_client.multiprocess import MultiProcessCollector

from tcn_model.answers import labels
from tcn_model.arrays import Array
from tcn_model.streams.append import Append
from tcn_model.streams.checks import InputWarning
from tcn_model.streams.events import Event

MOST_CLASS_LABELS = 100  # for each model
_SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30]
_SIZES = [2**power for power in range(13)]

_REGISTRY = prometheus.CollectorRegistry()
_PROCESS = prometheus.ProcessCollector(registry=None)
prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]


def _counter(name: str, meaning: str, *by: str) -> Counter:
    return Counter(name, meaning, by, registry=_REGISTRY)


def _gauge(name: str, meaning: str, *, is_shared: bool = False) -> Gauge:
    """Make a gauge that adds up over the live workers, unless they all read the same thing."""
    return Gauge(
        name, meaning, registry=_REGISTRY, multiprocess_mode="livemax" if is_shared else "livesum"
    )


def _histogram(name: str, meaning: str, bounds: Sequence[float], *by: str) -> Histogram:
    return Histogram(name, meaning, by, registry=_REGISTRY, buckets=bounds)


def _by_class(name: str, meaning: str) -> Callable[[str, str], Counter]:
    """Make a counter in which only a model's first classes, of perhaps 20,000, get a series."""
    series, named = _counter(name, meaning, "model", "class").labels, defaultdict[str, int](int)

    @cache
    def series_of(model: str, label: str) -> Counter:
        named[model] += 1
        return series(model, label if named[model] <= MOST_CLASS_LABELS else "(other)")

    return series_of


requests = cache(
    _counter("tcn_requests_total", "Requests and sockets that ended.", "route", "status").labels
)
latency = cache(
    _histogram(
        "tcn_request_seconds", "From a success's headers to its reply.", _SECONDS, "route", "model"
    ).labels
)
queue_time = cache(
    _histogram("tcn_queue_seconds", "How long a job waited for its batch.", _SECONDS, "work").labels
)
batch_size = cache(
    _histogram("tcn_batch_size", "Sequences or chunks in a model's run.", _SIZES, "work").labels
)
_predictions = _by_class("tcn_predictions_total", "Labels that were answered.")
_events = _by_class("tcn_events_total", "Events that started.")
_withheld = cache(
    _counter("tcn_withheld_labels_total", "Labels that fell below min_confidence.", "model").labels
)
_warnings = cache(
    _counter("tcn_warnings_total", "Answers that carried a warning.", "model", "cause").labels
)
FRAMES = _counter("tcn_socket_frames_total", "WebSocket messages that were answered.")
QUEUED_JOBS = _gauge("tcn_queued_jobs", "Jobs that are waiting for a batch.")
OPEN_STREAMS = _gauge("tcn_open_streams", "Streams in the store.", is_shared=True)
EXPIRED_STREAMS = _counter("tcn_expired_streams_total", "Streams that were left to expire.")
CONNECTIONS = _gauge("tcn_connections", "Open connections, with WebSockets.")
STALLED = _counter("tcn_stalled_connections_total", "Connections dropped for a client's slowness.")
PENDING_BYTES = _gauge("tcn_pending_bytes", "Bytes of bodies, messages and replies being held.")
WORKERS = _gauge("tcn_workers", "Processes that are serving.")
_CPU = _counter("process_cpu_seconds_total", "User and system time of all workers.")
_MEMORY = _gauge("process_resident_memory_bytes", "Resident memory of all workers.")


class Exposition:
    """Writes a scrape: of this process, or of all the workers that count in one folder."""

    def __init__(self, folder: Path | None = None) -> None:
        self._source = _REGISTRY
        self._cpu_seconds = 0.0
        if folder:
            self._source = prometheus.CollectorRegistry()
            MultiProcessCollector(self._source, folder)  # type: ignore[no-untyped-call]
            batch_size("classify")  # makes the histograms' file now, and not within a request

    def text(self) -> bytes:
        self.measure_process()
        return prometheus.generate_latest(self._source)

    def measure_process(self) -> None:
        """Put this process's use of CPU and memory into instruments, which add up over workers."""
        if read := {one.name: one.samples[0].value for one in _PROCESS.collect()}:
            _MEMORY.set(read["process_resident_memory_bytes"])
            _CPU.inc(read["process_cpu_seconds"] - self._cpu_seconds)
            self._cpu_seconds = read["process_cpu_seconds"]


def count_labels(name: str, classes: Sequence[str], chosen: Array) -> None:
    """Count what `labels.choose` has chosen."""
    indices = chosen if chosen.ndim == 1 else chosen.nonzero()[1]
    counts = np.bincount(indices - labels.WITHHELD, minlength=1).tolist()
    if counts[0]:
        _withheld(name).inc(counts[0])
    for label, count in compress(zip(classes, counts[1:], strict=False), counts[1:]):
        _predictions(name, label).inc(count)


def count_append(name: str, append: Append, chosen: Array) -> None:
    """Count what the chunks that were taken are told. A repeat's reply is not counted again."""
    work, table = append.work, append.table
    is_taken = work["status"] == 0
    count_labels(name, table.spec.classes, chosen[is_taken & work["is_answered"]])
    if len(noted := (is_taken & work["has_extras"]).nonzero()[0]):
        rates = append.rows["sample_rate"][noted]
        for cause, count in table.checks.causes(append.watches[noted], rates).items():
            _warnings(name, cause).inc(count)
    for at, events in append.events.items():
        if is_taken[at]:
            count_events(name, events)


def count_warnings(name: str, warnings: Iterable[InputWarning]) -> None:
    """Count one answer's warnings, once for each cause."""
    for cause in {warning.cause for warning in warnings}:
        _warnings(name, cause).inc()


def count_events(name: str, events: Iterable[Event]) -> None:
    for event in events:
        if event.type == "start":
            _events(name, event.label).inc()
