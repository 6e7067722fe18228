"""The service at its default settings on one core, loaded from another over loopback.

Run with `python -m benchmarks.over_http`. Answers are checked against plain ONNX Runtime. Each rate
comes with the share of its core that the server used: well under 100% means that it was waiting.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import get_args

from benchmarks.interfaces import Body, Carrier, Served
from benchmarks.reference import SUBJECTS, Reference
from benchmarks.servers import Service
from benchmarks.timing import pinned, print_table, two_cores
from benchmarks.workloads import CLIENTS, STREAMS, Workload

Row = tuple[str, Callable[[], Workload]]
FEW = 2  # clients, where each request is large


def batches(reference: Reference, model: Served) -> Iterator[Row]:
    ones = reference.signals(CLIENTS, 1, reference.length)
    for body in get_args(Body):
        yield f"1 a request, 32 clients, {body}", partial(model.batches, ones, body)
    yield "1 a request, 1 client, JSON", partial(model.batches, ones[:1])
    many = reference.signals(FEW, 64, reference.length)
    for body in get_args(Body):
        yield f"64 a request, {body}", partial(model.batches, many, body)
    mixed = [reference.mixed_lengths(32)] * FEW
    for body in ("JSON", "CSV"):
        yield f"32 of mixed lengths a request, {body}", partial(model.batches, mixed, body)
    yield "256 of 16 steps a request, JSON", partial(model.batches, reference.signals(FEW, 256, 16))
    huge = reference.signals(1, 1, 30_000)
    yield "1 of 30,000 steps a request, npy", partial(model.batches, huge, "npy")


def streams(reference: Reference, model: Served, pooled: Served) -> Iterator[Row]:
    steps = reference.signals(STREAMS, 8, 1)
    for carrier in get_args(Carrier):
        yield f"256 streams, 1 step each, {carrier}", partial(model.streams, steps, carrier)
    yield "256 streams in one request, 1 step each", partial(model.streams_together, steps)
    fifties = reference.signals(STREAMS, 2, 50)
    yield "256 streams in one request, 50 steps each", partial(model.streams_together, fifties)
    for size in (1, 10, 100, 1000, 10_000):
        chunks = reference.signals(1, 4, size)
        for carrier in ("JSON", "binary frames"):
            yield (
                f"1 stream, chunks of {size:,}, {carrier}",
                partial(model.streams, chunks, carrier),
            )
    full = partial(pooled.streams, full=True)
    yield "32 pooled streams, windows full, 1 step each", partial(full, steps[:CLIENTS])
    hop = pooled.window // 4
    hops = reference.signals(CLIENTS, 8, hop)
    yield "The same, in hops of a quarter window", partial(full, hops, hop=hop)


def measure(workload: Workload, seconds: float) -> str:
    workload.run(seconds / 10)
    run = workload.run(seconds)
    workload.check()
    return f"{run.rate:,.{0 if run.rate > 100 else 1}f} ({run.server_share:.0%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--only", default="", help="the rows whose names hold these words")
    parser.add_argument("--seconds", type=float, default=0.6, help="for each figure")
    options, (server_core, load_core) = parser.parse_args(), two_cores()
    tables = defaultdict(lambda: defaultdict(list))
    for reference in map(SUBJECTS.get, options.models):
        with tempfile.TemporaryDirectory() as name, pinned([load_core]):
            folder = Path(name)
            files = [reference.model_file(readout, folder) for readout in reference.readouts]
            with Service(folder, folder).on(server_core) as server:
                batch, last, pooled = (Served(server.ready(), file) for file in files)
                for unit, rows in [
                    ("Sequences", batches(reference, batch)),
                    ("Steps", streams(reference, last, pooled)),
                ]:
                    for work, prepare in rows:
                        if options.only in work:
                            tables[unit][work].append(measure(prepare(), options.seconds))
    for unit, cells in tables.items():
        header = [f"{unit} a second (and the server's use of its core)", *options.models]
        print_table(header, [[work, *row] for work, row in cells.items()])


if __name__ == "__main__":
    main()
