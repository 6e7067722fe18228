"""Ten times the load that a server can take, under a cap on its memory.

Run with `python -m benchmarks.overload --seconds 60`, on Linux. Requests leave on a schedule,
whether or not earlier ones were answered. Options that it doesn't know go to `tcn serve`.
"""

import argparse
import asyncio
import json
import re
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, cycle
from pathlib import Path

import numpy as np
import uvloop

from benchmarks.servers import Service
from benchmarks.timing import print_table
from benchmarks.wire import request

OVERLOAD = 10
STEPS = 1000  # in a sequence
STREAMS = 16  # that are appended to
MAX_STREAMS = 24
CACHE_BYTES = 2**26  # the cap counts memory that is only reserved, as all of this is


class Client:
    """Opens a connection whenever none is free, so that it never waits for the server."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._free: list[tuple[asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def call(self, request: bytes) -> tuple[int, bytes]:
        link = self._free.pop() if self._free else None
        reader, writer = link = link or await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(re.findall(rb"content-length: (\d+)", head)[0]))
        status = int(head[9:12])
        assert (b"retry-after" in head) == (status in (429, 503)), head
        await writer.drain()  # a refusal can come before the body has left
        self._free.append(link)
        return status, body

    def close(self) -> None:
        while self._free:
            self._free.pop()[1].close()


@dataclass
class Outcome:
    capacity: float  # requests a second, before
    recovered: float = 0  # and after
    offered: float = 0
    statuses: Counter[int] = field(default_factory=Counter)
    slowest_answer: float = 0  # seconds
    slowest_health: float = 0
    peak_megabytes: int = 0


async def capacity(client: Client, requests: Iterator[bytes], seconds: float) -> float:
    """Requests a second, from two callers that wait for their answers.

    On a busy machine one may be refused while the other's runs, but never a request that is alone.
    """

    async def caller() -> int:
        served = 0
        while time.perf_counter() - start < seconds:
            status, body = await client.call(next(requests))
            assert status in (200, 201, 429, 503), body
            served += status != 503
        return served

    status, body = await client.call(next(requests))
    assert status in (200, 201, 429), body
    start = time.perf_counter()
    return sum(await asyncio.gather(caller(), caller())) / (time.perf_counter() - start)


async def flood(client: Client, requests: Iterator[bytes], seconds: float) -> Outcome:
    async def send(one: bytes) -> None:
        sent = time.perf_counter()
        status, _ = await client.call(one)
        outcome.statuses[200 if status == 201 else status] += 1
        outcome.slowest_answer = max(outcome.slowest_answer, time.perf_counter() - sent)

    async def watch_health() -> None:
        while time.perf_counter() - start < seconds:
            sent = time.perf_counter()
            assert (await client.call(request("GET", "/healthz")))[0] == 200
            outcome.slowest_health = max(outcome.slowest_health, time.perf_counter() - sent)
            await asyncio.sleep(0.1)

    outcome = Outcome(await capacity(client, requests, seconds / 5))
    start, sent = time.perf_counter(), 0
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(watch_health())
        while (elapsed := time.perf_counter() - start) < seconds:
            while sent < elapsed * OVERLOAD * outcome.capacity:
                tasks.create_task(send(next(requests)))
                sent += 1
            await asyncio.sleep(0.005)
    outcome.offered = sent / seconds
    outcome.recovered = await capacity(client, requests, seconds / 5)
    client.close()
    return outcome


async def loads(client: Client, name: str, body_megabytes: float) -> dict[str, Iterator[bytes]]:
    base = f"/v1/models/{name}"
    channels = len(json.loads((await client.call(request("GET", base)))[1])["channels"])
    steps = np.random.default_rng(0).standard_normal((STEPS, channels)).round(6).tolist()
    one = request("POST", f"{base}/predict", {"sequences": [steps]})
    many = max(1, round(body_megabytes * 2**20 / len(one)))
    large = request("POST", f"{base}/predict", {"sequences": [steps] * many})
    for stream in range(STREAMS):
        await client.call(request("PUT", f"{base}/streams/{stream}"))

    def mixed() -> Iterator[bytes]:
        for turn in count():
            yield from [one] * 4
            yield request("POST", f"{base}/streams/{turn % STREAMS}", {"steps": steps[:10]})
            yield request("PUT", f"{base}/streams/new-{turn}")

    return {
        "Batches, appends and opens": mixed(),
        f"Bodies of {len(large) / 2**20:.1f} MiB": cycle([large]),
    }


def measure(
    model: Path, seconds: float, body_megabytes: float, cap_megabytes: int, options: list[str]
) -> dict[str, Outcome]:
    async def run(server: Service) -> dict[str, Outcome]:
        client, outcomes = Client(server.port), {}
        for kind, requests in (await loads(client, model.stem, body_megabytes)).items():
            outcomes[kind] = await flood(client, requests, seconds)
            outcomes[kind].peak_megabytes = int(server.megabytes("VmHWM") * 1e6 / 2**20)
        return outcomes

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    limits = ["--threads", 1, "--max-streams", MAX_STREAMS, "--cache-bytes", CACHE_BYTES]
    with (
        tempfile.TemporaryDirectory() as folder,
        Service(Path(folder), model, *limits, *options) as server,
    ):
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (cap_megabytes * 2**20,) * 2)
        return uvloop.run(run(server.ready()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--seconds", type=float, default=60, help="of each overload")
    parser.add_argument("--body-megabytes", type=float, default=8)
    parser.add_argument("--cap-megabytes", type=int, default=1024)
    parser.add_argument("--model", type=Path, help="default: the reference model `long`")
    given, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        if given.model is None:
            from benchmarks.reference import REFERENCES  # and so PyTorch

            given.model = REFERENCES[-1].model_file("mean", Path(folder))
        outcomes = measure(
            given.model, given.seconds, given.body_megabytes, given.cap_megabytes, options
        )
    header = ["Load", "Served a second", "Offered", "Statuses", "Slowest answer, s"]
    header += ["Slowest /healthz, ms", "Peak MiB", "Served a second afterwards"]
    print_table(
        header,
        [
            [
                kind,
                f"{one.capacity:.1f}",
                f"{one.offered:.1f}",
                ", ".join(f"{status}: {n:,}" for status, n in sorted(one.statuses.items())),
                f"{one.slowest_answer:.1f}",
                f"{one.slowest_health * 1e3:.0f}",
                f"{one.peak_megabytes}",
                f"{one.recovered:.1f}",
            ]
            for kind, one in outcomes.items()
        ],
    )
    if unexpected := {s for one in outcomes.values() for s in one.statuses} - {200, 429, 503}:
        raise SystemExit(f"expected only 200, 429 and 503, got {sorted(unexpected)}")


if __name__ == "__main__":
    main()
