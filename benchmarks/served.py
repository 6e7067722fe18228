"""Batches and streams through each of the service's interfaces."""

import io
import json
from collections.abc import Sequence
from itertools import count
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from benchmarks.load import Client, SocketClient, ask
from benchmarks.servers import Program
from benchmarks.wire import frame, inference, request
from benchmarks.workloads import Workload, batches, window_of

Body = Literal["JSON", "npy", "CSV", "/v2 JSON", "/v2 binary"]
Carrier = Literal["JSON", "/v2 JSON", "/v2 binary", "JSON frames", "binary frames"]
ARROW = "application/vnd.apache.arrow.stream"
_ids = map(str, count())


def as_npy(sequences: Sequence[np.ndarray]) -> bytes:
    np.save(file := io.BytesIO(), np.float32(sequences))
    return file.getvalue()


def as_csv(sequences: Sequence[np.ndarray], channels: Sequence[str]) -> bytes:
    ids = np.repeat(range(len(sequences)), [len(steps) for steps in sequences])
    table, header = np.column_stack([ids, np.concatenate(sequences)]), ",".join(["id", *channels])
    formats = ["%d", *["%.6f"] * len(channels)]
    np.savetxt(file := io.BytesIO(), table, formats, ",", header=header, comments="")
    return file.getvalue()


def as_arrow(ids: Sequence[str], chunks: np.ndarray, channels: Sequence[str]) -> bytes:
    values = np.float32(np.concatenate(chunks).T)
    columns = {
        "stream": np.repeat(ids, chunks.shape[1]),
        **dict(zip(channels, values, strict=True)),
    }
    batch = pa.record_batch(columns)
    with pa.ipc.new_stream(file := io.BytesIO(), batch.schema) as writer:
        writer.write_batch(batch)
    return file.getvalue()


class Served:
    """One model on a running service."""

    def __init__(self, server: Program, file: Path) -> None:
        self.server, self.file, self.name = server, file, file.stem
        self.route = f"/v1/models/{self.name}"
        described = json.loads(ask(server, request("GET", self.route))[0])
        self.channels, self.classes = described["channels"], described["classes"]
        self.window = described["window"]

    def batches(
        self, groups: Sequence[Sequence[np.ndarray]], body: Body = "JSON", **options: object
    ) -> Workload:
        """A client for each group of sequences."""

        def write(group: Sequence[np.ndarray]) -> bytes:
            path = f"{self.route}/predict"
            if body == "npy":
                return request("POST", path, as_npy(group), content_type="application/x-npy")
            if body == "CSV":
                return request("POST", path, as_csv(group, self.channels), content_type="text/csv")
            if body == "JSON":
                return request("POST", path, {"sequences": group, **options})
            return inference(self.name, "sequences", np.array(group), body == "/v2 binary")

        return batches(self.server, self.file, groups, write, self._reader(body))

    def streams(
        self,
        signals: np.ndarray,
        carrier: Carrier = "JSON",
        full: bool = False,
        every: int | None = None,
        **options: object,
    ) -> Workload:
        """A client for each signal, [chunks, steps, channels]. `full` opens with a full window."""
        ids, before = self._open(signals, full, options)
        extra = {"every": every} if every else {}
        clients = [self._appender(*pair, carrier, extra) for pair in zip(ids, signals, strict=True)]

        def subject(number: int) -> np.ndarray:
            return window_of(signals[number], clients[number].sent, self.window, before)

        read = self._reader(carrier)
        return Workload(self.server, self.file, clients, subject, read, signals.shape[2])

    def streams_together(
        self, signals: np.ndarray, full: bool = False, arrow: bool = False
    ) -> Workload:
        """One client, each of whose requests has a chunk for every stream."""
        ids, before = self._open(signals, full, {})

        def write(chunks: np.ndarray) -> bytes:
            path = f"{self.route}/streams"
            if arrow:
                return request(
                    "POST", path, as_arrow(ids, chunks, self.channels), content_type=ARROW
                )
            listed = [{"stream": s, "steps": x} for s, x in zip(ids, chunks, strict=True)]
            return request("POST", path, {"chunks": listed})

        client = Client(list(map(write, signals.swapaxes(0, 1))))

        def subject(_: int) -> np.ndarray:
            return window_of(signals[-1], client.sent, self.window, before)

        steps = len(signals) * signals.shape[2]
        read = self._reader("Arrow" if arrow else "JSON")
        return Workload(self.server, self.file, [client], subject, read, steps)

    def _open(self, signals: np.ndarray, full: bool, options: dict) -> tuple[list[str], int]:
        ids, before, requests = [next(_ids) for _ in signals], self.window * full, []
        for stream, chunks in zip(ids, signals, strict=True):
            past = {"offset": before, "history": window_of(chunks, 0, before, before)}
            body = options | past if full else options
            requests.append(request("PUT", f"{self.route}/streams/{stream}", body))
        ask(self.server, *requests)
        return ids, before

    def _appender(self, stream: str, chunks: np.ndarray, carrier: Carrier, extra: dict) -> Client:
        path = f"{self.route}/streams/{stream}"
        bodies = ({"steps": steps} | extra for steps in chunks)
        if carrier == "JSON":
            return Client([request("POST", path, body) for body in bodies])
        if carrier == "JSON frames":
            return SocketClient(f"{path}/ws", list(map(frame, bodies)))
        if carrier == "binary frames":
            return SocketClient(f"{path}/ws", [frame(x.astype("<f4").tobytes()) for x in chunks])
        binary = carrier == "/v2 binary"
        return Client(
            [inference(self.name, "sequences", x[None], binary, sequence_id=stream) for x in chunks]
        )

    def _reader(self, kind: Body | Carrier | Literal["Arrow"]) -> Any:
        classes = len(self.classes)

        def read(reply: bytes) -> Any:
            if kind == "/v2 binary":
                return np.frombuffer(reply[-4 * classes :], "<f4")
            if kind == "Arrow":
                answer = {"results": pa.ipc.open_stream(reply).read_all().to_pylist()}
            else:
                answer = json.loads(reply)
            if kind == "/v2 JSON":
                return answer["outputs"][0]["data"][-classes:]
            *_, last = answer.get("predictions") or answer.get("results") or [answer]
            return [last["probabilities"][name] for name in self.classes]

        return read
