"""The metrics of every worker, in Prometheus's text format.

Each worker writes its counts into a shared folder at intervals, and whichever is scraped adds up
the files. A file outlives its worker, so no total ever falls.
"""

import logging
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

import numpy as np
import orjson
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from tcn_service.telemetry.metrics import (
    ALL,
    Counter,
    Gauge,
    Histogram,
    Labels,
    Metric,
    SharedGauge,
)

Snapshot = dict[str, list[tuple[Labels, list[float]]]]

_SILENCE = 5  # seconds without a file, after which a worker's gauges no longer count
_OF_THE_PROCESS = [
    Counter("process_cpu_seconds_total", "User and system time of all workers."),
    Gauge("process_resident_memory_bytes", "Resident memory of all workers."),
]

_log = logging.getLogger(__name__)


class Exposition(Collector):
    def __init__(self, folder: Path | None = None) -> None:
        """A lone worker needs no folder."""
        self._file = folder and folder / f"{os.getpid()}-{secrets.token_hex(4)}.json"
        self._is_failing = False
        self._process = ProcessCollector(registry=None)
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def publish(self) -> None:
        if not self._file:
            return
        partial = self._file.with_suffix(".partial")
        try:
            partial.write_bytes(orjson.dumps(self._snapshot()))
            partial.replace(self._file)
        except OSError as error:  # a full disk is no reason to stop serving
            if not self._is_failing:
                _log.error("Can't share this worker's metrics with the others: %s", error)
            self._is_failing = True
        else:
            self._is_failing = False

    def collect(self) -> Iterator[Family]:
        rows: dict[str, dict[Labels, list[list[float]]]] = {name: defaultdict(list) for name in ALL}
        for snapshot, is_live in self._snapshots():
            for name, series in snapshot.items():
                for labels, row in series if is_live or not isinstance(ALL[name], Gauge) else ():
                    rows[name][tuple(labels)].append(row)
        for name, metric in ALL.items():
            merge = np.max if isinstance(metric, SharedGauge) else np.sum
            totals = {labels: merge(each, axis=0).tolist() for labels, each in rows[name].items()}
            yield _family(metric, totals)

    def _snapshots(self) -> Iterator[tuple[Snapshot, bool]]:
        yield self._snapshot(), True
        if not self._file:
            return
        self.publish()  # or the next scrape, through another worker, could see less
        for file in set(self._file.parent.glob("*.json")) - {self._file}:
            yield orjson.loads(file.read_bytes()), time.time() - file.stat().st_mtime < _SILENCE

    def _snapshot(self) -> Snapshot:
        families = self._process.collect()
        read = {sample.name: sample.value for family in families for sample in family.samples}
        for metric in _OF_THE_PROCESS:
            metric.values[()] = read.get(metric.name, 0)
        return {name: list(metric.series()) for name, metric in ALL.items()}


def _family(metric: Metric, totals: dict[Labels, list[float]]) -> Family:
    if isinstance(metric, Histogram):
        histogram = HistogramMetricFamily(metric.name, metric.meaning, labels=metric.labels)
        bounds = [*map(floatToGoString, metric.bounds), "+Inf"]
        for labels, (*counts, total) in totals.items():
            histogram.add_metric(labels, list(zip(bounds, accumulate(counts), strict=True)), total)
        return histogram
    kind = GaugeMetricFamily if isinstance(metric, Gauge) else CounterMetricFamily
    family = kind(metric.name, metric.meaning, labels=metric.labels)
    for labels, [value] in totals.items():
        family.add_metric(labels, value)
    return family
