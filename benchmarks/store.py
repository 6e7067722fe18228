"""Appends with the shared store, beside the same in memory.

Run with `python -m benchmarks.store`, which needs redis-server. The server has one core, and the
load and the store share another. The store syncs its log before each answer, as shipped.
"""

import argparse
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks.cluster import Replica, Store
from benchmarks.load import Client, ask, drive
from benchmarks.reference import REFERENCES, Reference
from benchmarks.servers import Program
from benchmarks.timing import pinned, print_table, two_cores
from benchmarks.wire import request

SECONDS = 2
STREAMS = 256  # in a request
CLIENTS = 4  # each with streams of its own
ROUTE = "/v1/models/{}-last/streams"


def workloads(reference: Reference) -> Iterator[tuple[str, list[Client], int]]:
    """Each with its clients, and the chunks in a request."""
    route = ROUTE.format(reference.name)
    groups = np.arange(CLIENTS * STREAMS).astype(str).reshape(CLIENTS, STREAMS).tolist()

    def appending(path: str, bodies: Iterable[object]) -> Client:
        return Client([request("POST", path, body) for body in bodies])

    for size, words in [(1, "1 step"), (50, "50 steps")]:
        chunks = reference.signals(4, size)
        clients = [
            appending(route, ({"chunks": [{"stream": s, "steps": x} for s in g]} for x in chunks))
            for g in groups
        ]
        yield f"{STREAMS} streams in a request, {words} each", clients, STREAMS
    bodies = [{"steps": step} for step in reference.signals(4, 1)]
    clients = [appending(f"{route}/{stream}", bodies) for stream in groups[0]]
    yield f"{STREAMS} streams, a step a request", clients, 1


def measure(clients: list[Client], each: int, server: Program, store: Store) -> list[float]:
    """Chunks a second, and the CPU microseconds for a chunk in the server and in the store."""
    before = store.cpu_seconds()
    run = drive(server, clients, SECONDS)
    in_store = (store.cpu_seconds() - before) / len(run.latencies)
    return [run.rate * each, run.cost / each * 1e6, in_store / each * 1e6]


def compare(reference: Reference, rounds: int) -> None:
    server_core, other_core = two_cores()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = reference.model_file("last", folder)
        stack.enter_context(pinned([other_core]))
        store = stack.enter_context(Store(folder)).ready()
        servers = [
            stack.enter_context(Replica(folder, model, one).on(server_core)).ready()
            for one in (None, store)
        ]
        route, rows = ROUTE.format(reference.name), []
        for server in servers:
            ask(server, *(request("PUT", f"{route}/{n}") for n in range(CLIENTS * STREAMS)))
        for work, clients, each in workloads(reference):
            taken = [
                [measure(clients, each, server, store) for server in servers] for _ in range(rounds)
            ]
            (rate, cpu, _), (stored_rate, *stored_cpu) = np.median(taken, axis=0)
            rates = f"{rate:,.0f}", f"{stored_rate:,.0f}", f"{stored_rate / rate:.2f}"
            rows.append([work, *rates, *(f"{one:.0f}" for one in (cpu, *stored_cpu))])
    costs = ["CPU µs a chunk: in memory", "with the store", "in the store"]
    print_table(
        [f"`{reference.name}`: chunks a second", "In memory", "Store", "Ratio", *costs], rows
    )


def main() -> None:
    by_name = {reference.name: reference for reference in REFERENCES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=by_name, default=list(by_name))
    parser.add_argument("--rounds", type=int, default=3, help="the median is reported")
    options = parser.parse_args()
    for name in options.models:
        compare(by_name[name], options.rounds)


if __name__ == "__main__":
    main()
