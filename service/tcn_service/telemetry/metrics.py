"""What this process counts. Counting is a dictionary update, and belongs on the event loop.

prometheus-client's own instruments take a lock and check their labels at every call, which would
cost a hot route several times as much. `exposition.py` hands these to it when they are scraped.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable

Labels = tuple[str, ...]

MOST_CLASS_LABELS = 100  # for each model
OTHER_CLASSES = "(other)"
_SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30]

ALL: dict[str, "Metric"] = {}


class Metric:
    """No label's value may be a client's choice."""

    def __init__(self, name: str, meaning: str, *labels: str) -> None:
        self.name, self.meaning, self.labels = name, meaning, labels
        self.values: defaultdict[Labels, float] = defaultdict(float, {} if labels else {(): 0})
        ALL[name] = self

    def series(self) -> Iterable[tuple[Labels, list[float]]]:
        return [(labels, [value]) for labels, value in self.values.items()]


class Counter(Metric):
    def add(self, amount: float = 1) -> None:
        self.values[()] += amount


class Gauge(Metric):
    """Workers' values add up."""

    def set(self, value: float) -> None:
        self.values[()] = value


class SharedGauge(Gauge):
    """Every worker reads the same thing, so their values don't add up."""


class Histogram(Metric):
    def __init__(self, name: str, meaning: str, *labels: str, bounds: list[float]) -> None:
        super().__init__(name, meaning, *labels)
        self.bounds = [float(bound) for bound in bounds]
        # A count for each bound, a count for what is past them all, and the sum.
        self._rows: defaultdict[Labels, list[float]] = defaultdict(lambda: [0] * (len(bounds) + 2))

    def observe(self, labels: Labels, value: float) -> None:
        row = self._rows[labels]
        row[bisect_left(self.bounds, value)] += 1
        row[-1] += value

    def series(self) -> Iterable[tuple[Labels, list[float]]]:
        return self._rows.items()


class ClassCounter(Counter):
    """A model may have 20,000 classes, so only the first that it predicts get their own series."""

    def __init__(self, name: str, meaning: str) -> None:
        super().__init__(name, meaning, "model", "class")
        self._counts: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def count(self, model: str, label: str, times: int = 1) -> None:
        counts = self._counts[model]
        if label not in counts and len(counts) >= MOST_CLASS_LABELS:
            label = OTHER_CLASSES
        counts[label] = counts.get(label, 0) + times

    def series(self) -> Iterable[tuple[Labels, list[float]]]:
        return [
            ((model, label), [count])
            for model, counts in self._counts.items()
            for label, count in counts.items()
        ]


REQUESTS = Counter("tcn_requests_total", "Requests and sockets that ended.", "route", "status")
LATENCY = Histogram(
    "tcn_request_seconds",
    "From a successful request's headers to its reply.",
    "route",
    "model",
    bounds=_SECONDS,
)
FRAMES = Counter("tcn_socket_frames_total", "WebSocket frames that were answered.")
QUEUE_TIME = Histogram(
    "tcn_queue_seconds", "How long a job waited for its batch.", "work", bounds=_SECONDS
)
BATCH_SIZE = Histogram(
    "tcn_batch_size",
    "Sequences or chunks in one run of a model.",
    "work",
    bounds=[2**power for power in range(13)],
)
QUEUED_JOBS = Gauge("tcn_queued_jobs", "Jobs that are waiting for a batch.")
PREDICTIONS = ClassCounter("tcn_predictions_total", "Labels that were answered.")
WITHHELD = Counter("tcn_withheld_labels_total", "Labels that fell below min_confidence.", "model")
WARNINGS = Counter("tcn_warnings_total", "Answers that carried a warning.", "model", "cause")
EVENTS = ClassCounter("tcn_events_total", "Events that started.")
OPEN_STREAMS = SharedGauge("tcn_open_streams", "Streams in the store.")
EXPIRED_STREAMS = Counter("tcn_expired_streams_total", "Streams that were left until they expired.")
CONNECTIONS = Gauge("tcn_connections", "Open connections, with WebSockets.")
STALLED = Counter("tcn_stalled_connections_total", "Connections dropped for a client's slowness.")
PENDING_BYTES = Gauge("tcn_pending_bytes", "Bytes of bodies, frames and replies being held.")
WORKERS = Gauge("tcn_workers", "Processes that are serving.")
