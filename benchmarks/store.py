"""Appends with the shared store, beside the same in memory.

Run with `python -m benchmarks.store`, which needs redis-server. The server has one core, and the
load and the store share another. The store syncs its log before each answer, as shipped.
"""

import argparse
import asyncio
import os
import statistics
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.cluster import Program, Replica, Store
from benchmarks.over_http import Call, Server, latencies
from benchmarks.reference import REFERENCES, Reference
from benchmarks.timing import print_table

STREAMS = 256  # in a request
CLIENTS = 4  # each with streams of its own
Workload = tuple[list[Call], int]  # calls to repeat side by side, and the chunks in each


async def workloads(replica: Replica, reference: Reference) -> AsyncIterator[tuple[str, Workload]]:
    """Each connects only when its turn comes, since the server closes idle connections."""
    server, route = Server(replica.process.pid, replica.port), "/v1/models/{}-last/streams"
    route = route.format(reference.name)
    groups = np.arange(CLIENTS * STREAMS).astype(str).reshape(CLIENTS, STREAMS).tolist()
    for group in groups:
        opens = [await server.caller("PUT", f"{route}/{stream}") for stream in group]
        await asyncio.gather(*(call() for call in opens))

    def noise(length: int) -> list:
        shape = length, reference.channels
        return np.random.default_rng(0).standard_normal(shape).round(6).tolist()

    for size, words in [(1, "1 step"), (50, "50 steps")]:
        bodies = [{"chunks": [{"stream": s, "steps": noise(size)} for s in g]} for g in groups]
        calls = [await server.caller("POST", route, body) for body in bodies]
        yield f"{STREAMS} streams in a request, {words} each", (calls, STREAMS)
    body = {"steps": noise(1)}
    calls = [await server.caller("POST", f"{route}/{stream}", body) for stream in groups[0]]
    yield f"{STREAMS} streams, a step a request", (calls, 1)


async def measure(calls: list[Call], each: int, *programs: Program) -> list[float]:
    """Chunks a second, and each program's CPU microseconds for a chunk."""
    await asyncio.gather(*(call() for call in calls))
    start, before = time.perf_counter(), [program.cpu_seconds() for program in programs]
    chunks = each * sum(map(len, await asyncio.gather(*map(latencies, calls))))
    used = np.array([program.cpu_seconds() for program in programs]) - before
    return [chunks / (time.perf_counter() - start), *(1e6 * used / chunks)]


async def compare(reference: Reference, rounds: int, cores: list[int]) -> None:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = reference.model_file("last", folder)
        os.sched_setaffinity(0, cores[:1])  # a process starts on its parent's cores
        store = Store(folder)
        alone, shared = (stack.enter_context(Replica(folder, model, one)) for one in (None, store))
        os.sched_setaffinity(0, cores[1:])
        stack.enter_context(store).ready()
        rows, shared_workloads = [], workloads(shared.ready(), reference)
        async for work, in_memory in workloads(alone.ready(), reference):
            _, with_store = await anext(shared_workloads)
            taken = [
                await measure(*in_memory, alone) + await measure(*with_store, shared, store)
                for _ in range(rounds)
            ]
            rate, cpu, stored_rate, *stored_cpu = map(statistics.median, zip(*taken, strict=True))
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
    options, cores = parser.parse_args(), sorted(os.sched_getaffinity(0))[:2]
    for name in options.models:
        uvloop.run(compare(by_name[name], options.rounds, cores))


if __name__ == "__main__":
    main()
