"""The service at its default settings on one core, loaded from another over loopback.

Run with `python -m benchmarks.over_http`. Each rate comes with the share of its core that the
server used: well under 100% means that the load generator was the limit.
"""

import asyncio
import io
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import uvloop
from websockets.asyncio.client import ClientConnection, connect

from benchmarks.commands import TCN
from benchmarks.reference import REFERENCES, Reference
from benchmarks.timing import print_table

SECONDS = 2.0
STREAMS = 256
TENSOR_KINDS = {"binary": True, "JSON": False}
Call = Callable[[], Awaitable[object]]


@dataclass
class Server:
    pid: int
    port: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    async def caller(
        self,
        method: str,
        path: str,
        body: object = None,
        kind: str = "application/json",
        json_length: int | None = None,
    ) -> Call:
        """Repeats one request on its own connection, at far less cost than a full client."""
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        content = body if isinstance(body, bytes) else json.dumps(body or {}).encode()
        head = f"{method} {path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {len(content)}"
        if json_length:
            head += f"\r\ninference-header-content-length: {json_length}"
        request = f"{head}\r\ncontent-type: {kind}\r\n\r\n".encode() + content

        async def call() -> None:
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            [length] = re.findall(rb"\ncontent-length: (\d+)", headers)
            reply = await reader.readexactly(int(length))
            assert headers.startswith(b"HTTP/1.1 2"), reply[:500]
            assert b'"detail"' not in reply, reply[:500]

        return call

    async def inferrer(self, model: str, steps: list, binary: bool, **parameters: object) -> Call:
        """A /v2 request as tritonclient writes it, with binary or JSON tensors both ways."""
        tensor = {"name": "sequences", "shape": [1, *np.shape(steps)], "datatype": "FP32"}
        body = {"inputs": [tensor], "parameters": {"binary_data_output": binary, **parameters}}
        path = f"/v2/models/{model}/infer"
        if not binary:
            tensor["data"] = np.ravel(steps).tolist()
            return await self.caller("POST", path, body)
        values = np.float32(steps).tobytes()
        tensor["parameters"] = {"binary_data_size": len(values)}
        text = json.dumps(body).encode()
        return await self.caller("POST", path, text + values, "application/octet-stream", len(text))

    async def rate(self, calls: Sequence[Call], each: int = 1) -> str:
        await asyncio.gather(*(call() for call in calls))
        start, used = time.perf_counter(), self.cpu_seconds()
        counts = [len(one) for one in await asyncio.gather(*map(latencies, calls))]
        elapsed = time.perf_counter() - start
        return f"{sum(counts) * each / elapsed:,.0f} ({(self.cpu_seconds() - used) / elapsed:.0%})"


async def latencies(call: Call) -> list[float]:
    taken, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        await call()
        taken.append(time.perf_counter() - start)
    return taken


@contextmanager
def serving(folder: Path, core: int) -> Iterator[Server]:
    command = [TCN, "serve", folder, "--port", "0"]
    pin = partial(os.sched_setaffinity, 0, {core})
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=pin) as process:
        try:
            line = next(line for line in process.stderr if line.startswith("Serving"))
            yield Server(process.pid, int(re.findall(r":(\d+),", line)[0]))
        finally:
            process.terminate()


async def measure(server: Server, reference: Reference) -> AsyncIterator[tuple[str, str]]:
    def noise(length: int) -> list[list[float]]:
        shape = length, reference.channels
        return np.random.default_rng(0).standard_normal(shape).round(6).tolist()

    async def exchange(socket: ClientConnection, frame: bytes) -> None:
        await socket.send(frame)
        assert '"label"' in await socket.recv()

    batch_model, stream_model = (
        f"{reference.name}-{readout}" for readout in (reference.batch_readout, "last")
    )
    predict = f"/v1/models/{batch_model}/predict"
    body = {"sequences": [noise(reference.length)]}
    clients = [await server.caller("POST", predict, body) for _ in range(32)]
    yield "Batch route, 32 clients, JSON: requests a second", await server.rate(clients)
    lone = statistics.median(await latencies(clients[0]))
    yield "A lone JSON request: median ms", f"{lone * 1e3:.2f}"

    steps, array, text = np.float32(body["sequences"]), io.BytesIO(), io.BytesIO()
    np.save(array, steps)
    names = ",".join(f"channel{index}" for index in range(reference.channels))
    np.savetxt(text, steps[0], "%.6f", ",", header=names, comments="")
    for kind, file in [("application/x-npy", array), ("text/csv", text)]:
        clients = [await server.caller("POST", predict, file.getvalue(), kind) for _ in range(32)]
        yield f"Batch route, 32 clients, `{kind}`", await server.rate(clients)

    for kind, binary in TENSOR_KINDS.items():
        clients = [
            await server.inferrer(batch_model, *body["sequences"], binary) for _ in range(32)
        ]
        yield f"`/v2`, 32 clients, {kind} tensors", await server.rate(clients)

    streams = f"/v1/models/{stream_model}/streams"
    paths, step = [f"{streams}/{index}" for index in range(STREAMS)], noise(1)
    for path in paths:
        await (await server.caller("PUT", path))()
    clients = [await server.caller("POST", path, {"steps": step}) for path in paths]
    yield "256 streams, a step a request: steps a second", await server.rate(clients)

    for kind, binary in TENSOR_KINDS.items():
        clients = [
            await server.inferrer(stream_model, step, binary, sequence_id=str(index))
            for index in range(STREAMS)
        ]
        yield f"256 streams, a step a `/v2` request, {kind}", await server.rate(clients)

    sockets = [await connect(f"ws://127.0.0.1:{server.port}{path}/ws") for path in paths]
    for socket in sockets:
        await socket.recv()
    frames = [partial(exchange, socket, np.float32(step).tobytes()) for socket in sockets]
    yield "256 streams, a step a WebSocket frame", await server.rate(frames)
    await asyncio.gather(*(socket.close() for socket in sockets))

    for size in (1, 50):
        chunks = [{"stream": str(index), "steps": noise(size)} for index in range(STREAMS)]
        clients = [await server.caller("POST", streams, {"chunks": chunks}) for _ in range(2)]
        rate = await server.rate(clients, STREAMS * size)
        yield f"256 streams in one request, {size} step{'s' * (size > 1)} each", rate

    large = await server.caller("POST", predict, {"sequences": [noise(reference.length)] * 100})
    stream = await server.caller("POST", paths[0], {"steps": step})
    _, waits = await asyncio.gather(latencies(large), latencies(stream))
    yield (
        "A step beside batches of 100: 99th percentile ms",
        f"{np.quantile(waits, 0.99) * 1e3:.1f}",
    )


async def main() -> None:
    server_core, client_core = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, {client_core})
    cells = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for reference in REFERENCES:
            for readout in {reference.batch_readout, "last"}:
                reference.model_file(readout, Path(folder))
        with serving(Path(folder), server_core) as server:
            for reference in REFERENCES:
                async for work, cell in measure(server, reference):
                    cells[work].append(cell)
    header = ["Work (and the server's use of its core)", *(one.name for one in REFERENCES)]
    print_table(header, [[work, *row] for work, row in cells.items()])


if __name__ == "__main__":
    uvloop.run(main())
