"""Live streams on two replicas, through SIGKILLs, a crash of the store and a swap of the model.

Run with `python -m benchmarks.crashes`, which needs redis-server and haproxy. It fails unless every
acknowledged step is held exactly once, and every answer is plain ONNX Runtime's on the same steps.
"""

import argparse
import json
import shutil
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from hashlib import sha256
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import numpy as np
from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from benchmarks.cluster import Balancer, Replica, Store
from benchmarks.reference import REFERENCES
from benchmarks.servers import wait_until
from benchmarks.timing import print_table
from tcn_model import load
from tcn_model.atomic import write_atomically
from tcn_model.engine.provider import CPU

PATIENCE = 120  # seconds for which a client tries one request again
RETRIED = (502, 503)


@dataclass
class Record:
    """What a client knows of one stream."""

    version: str
    window: int
    steps: np.ndarray  # all that were acknowledged
    answers: list[dict] = field(default_factory=list)


class Client:
    """Feeds a stream, and sends each request again until it is acknowledged."""

    def __init__(self, number: int, port: int, channels: int, pause: float) -> None:
        self.records: list[Record] = []
        self.acknowledged = 0
        self.retries: Counter[str] = Counter()
        self.wants_new_stream = False
        self._path = f"/v1/models/model/streams/{number}"
        self._port, self._channels, self._pause = port, channels, pause
        self._random = np.random.default_rng(number)
        self._http = HTTPConnection("127.0.0.1", port, timeout=PATIENCE)
        self._uses_socket, self._socket = number % 4 == 0, None

    def run(self, stop: threading.Event) -> None:
        with closing(self._http), ExitStack() as self._sockets:
            self._open()
            while not stop.wait(self._random.uniform(0, 2 * self._pause)):
                if self.wants_new_stream:
                    self._close()
                    self._open()
                    self.wants_new_stream = False
                self._append()
            self._close()

    def _open(self) -> None:
        state = self._insist(self._request, "PUT")
        no_steps = np.empty((0, self._channels), np.float32)
        self.records.append(Record(state["version"], state["window"], no_steps))

    def _append(self) -> None:
        record, size = self.records[-1], self._random.choice([1, 1, 1, 2, 7, 30])
        steps = self._random.standard_normal((size, self._channels), np.float32)
        body = json.dumps({"offset": len(record.steps), "steps": steps.tolist()})
        if self._uses_socket:
            answer = self._insist(self._send_frame, body)
        else:
            answer = self._insist(self._request, "POST", body)
        record.steps = np.concatenate([record.steps, steps])
        assert (answer["offset"], answer["version"]) == (len(record.steps), record.version), answer
        record.answers.append(answer)
        self.acknowledged += 1

    def _close(self) -> None:
        record, held = self.records[-1], self._insist(self._request, "GET", None, "?history=true")
        assert held["offset"] == len(record.steps)
        np.testing.assert_array_equal(np.float32(held["history"]), record.steps[-record.window :])
        self._hang_up()
        self._insist(self._request, "DELETE")

    def _insist(self, attempt, *arguments) -> dict:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            try:
                reply = attempt(*arguments)
            except OSError, HTTPException, WebSocketException:
                reply = {"status": "lost connection"}
            if "status" not in reply:
                return reply
            assert reply["status"] in (*RETRIED, "lost connection"), reply
            self.retries[str(reply["status"])] += 1
            self._hang_up()
            time.sleep(self._pause)
        raise TimeoutError(f"{self._path} got no answer in {PATIENCE} seconds")

    def _request(self, method: str, body: str | None = None, query: str = "") -> dict:
        self._http.request(method, self._path + query, body)
        response = self._http.getresponse()
        content = response.read()
        if response.status >= 300:
            return {"status": response.status, "content": content}
        return json.loads(content or "{}")

    def _send_frame(self, body: str) -> dict:
        if self._socket is None:
            url = f"ws://127.0.0.1:{self._port}{self._path}/ws"
            self._socket = self._sockets.enter_context(connect(url, proxy=None))
            self._socket.recv(PATIENCE)
        self._socket.send(body)
        return json.loads(self._socket.recv(PATIENCE))

    def _hang_up(self) -> None:
        self._http.close()
        self._sockets.close()
        self._socket = None


def survive(folder: Path, old: Path, new: Path, streams: int, rounds: int, pause: float) -> dict:
    """Serves `old` and then `new`, kills a replica in each round, and says what it saw."""
    models, stop = folder / "served", threading.Event()
    models.mkdir()
    served = Path(shutil.copy(old, models / "model.onnx"))
    with ExitStack() as stack:
        store = stack.enter_context(Store(folder)).ready()
        replicas = [stack.enter_context(Replica(folder, models, store)) for _ in range(2)]
        balancer = stack.enter_context(Balancer(folder, *(one.ready() for one in replicas))).ready()
        channels = len(load(old, "cpu").spec.channels)
        clients = [Client(number, balancer.port, channels, pause) for number in range(streams)]
        pool = stack.enter_context(ThreadPoolExecutor(streams))
        stack.callback(stop.set)
        running = [pool.submit(client.run, stop) for client in clients]

        def every_stream_goes_on() -> None:
            for client, run, before in [
                (client, run, client.acknowledged)
                for client, run in zip(clients, running, strict=True)
            ]:
                while client.acknowledged < before + 2:
                    if run.done():
                        run.result()
                    time.sleep(0.02)

        for number in range(rounds):
            every_stream_goes_on()
            if number == rounds // 3:
                write_atomically(served, new.read_bytes())
                wait_until(lambda: all(_version(new) in one.log.read_text() for one in replicas))
                for client in clients[::5]:
                    client.wants_new_stream = True
            if number == 2 * rounds // 3:
                store.kill()
                time.sleep(4 * pause)
                store.start()
            victim = replicas[number % 2]
            victim.kill()
            victim.start()
            victim.ready()
        every_stream_goes_on()
        stop.set()
        for run in running:
            run.result()
    for replica in replicas:
        assert "Traceback" not in replica.log.read_text(), replica.log.read_text()

    records = [record for client in clients for record in client.records]
    assert {client.records[0].version for client in clients} == {_version(old)}
    assert {client.records[-1].version for client in clients[::5]} == {_version(new)}
    error = max(_largest_error(file, records) for file in (old, new))
    assert error <= 1e-4, error
    return {
        "Answers checked": sum(len(record.answers) for record in records),
        "Steps acknowledged": sum(len(record.steps) for record in records),
        "Requests sent again": dict(sum((client.retries for client in clients), Counter())),
        "Largest difference from the batch answer": error,
    }


def _version(file: Path) -> str:
    return sha256(file.read_bytes()).hexdigest()[:8]


def _largest_error(file: Path, records: list[Record]) -> float:
    session, version, errors = CPU.open(file.read_bytes()), _version(file), []
    for record in records:
        for answer in record.answers if record.version == version else ():
            steps = record.steps[: answer["offset"]][-record.window :]
            feed = {"sequences": steps[None], "lengths": np.array([len(steps)])}
            [[expected]] = session.run(None, feed)
            errors.append(np.abs(expected - list(answer["probabilities"].values())).max())
    return float(np.max(errors))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--pause", type=float, default=0.2, help="mean seconds between chunks")
    options = parser.parse_args()
    [sensor] = [reference for reference in REFERENCES if reference.name == "sensor"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        old, new = sensor.model_file("last", folder), sensor.model_file("mean", folder)
        seen = survive(folder, old, new, **vars(options))
    title = f"{options.streams} streams, {options.rounds} rounds"
    print_table([title, ""], [[what, str(value)] for what, value in seen.items()])


if __name__ == "__main__":
    main()
