"""A fleet of devices, each sending a second of steps once a second, with events and checks on.

Run with `python -m benchmarks.fleet`. The server has one core and the devices the other.
Afterwards, some devices' answers are compared with plain ONNX Runtime's, and their events with the
batch route's.
"""

import argparse
import json
import resource
import tempfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import tcn_model
from benchmarks.cluster import Replica, Store
from benchmarks.load import Client, Run, SocketClient, ask, drive
from benchmarks.reference import SUBJECTS
from benchmarks.servers import Program
from benchmarks.timing import pinned, print_table, two_cores
from benchmarks.wire import frame, request, to_json
from benchmarks.workloads import require_agreement

STEPS = 50  # in a chunk
SIGNALS = 40  # which the devices share, so that their JSON is written only once
CARRIERS = ("HTTP", "WebSocket")


def lively_events(file: Path, signals: np.ndarray) -> dict[str, object]:
    """The weights are random, so the thresholds go where the likeliest class often crosses them."""
    answers = tcn_model.load(file, "cpu", 1).predict(list(map(np.concatenate, signals)))
    highest = np.concatenate([answer.values for answer in answers]).max(axis=1)
    off, on = np.quantile(highest, [0.5, 0.9]).tolist()
    return {"on": on, "off": off, "min_steps": 2, "hold_steps": 10}


class Fleet:
    """`signals` is [signals, chunks, steps, channels]. A device sends `pace` chunks a second."""

    def __init__(
        self, server: Program, file: Path, signals: np.ndarray, devices: int, pace: int = 1
    ) -> None:
        self.pace = pace
        self._server, self._file, self._signals, self.devices = server, file, signals, devices
        self._route = f"/v1/models/{file.stem}"
        self._events = bool(tcn_model.load(file, "cpu", 1).spec.events) or lively_events(
            file, signals
        )

    def run(self, carrier: str) -> Run:
        ids = [f"{carrier}-{number}" for number in range(self.devices)]
        openings = [{"stream": stream, "events": self._events} for stream in ids]
        ask(self._server, request("PUT", f"{self._route}/streams", {"streams": openings}))
        clients = self._clients(ids, carrier)
        run = drive(
            self._server,
            clients,
            seconds=(self._signals.shape[1] - 1) / self.pace,  # so that no device runs out
            rate=len(ids) * self.pace,
        )
        for number in range(0, len(ids), len(ids) // 7 + 1):
            self._check(ids[number], self._signals[number % SIGNALS][: clients[number].sent])
        return run

    def _clients(self, ids: list[str], carrier: str) -> list[Client]:
        paths = [f"{self._route}/streams/{stream}" for stream in ids]
        if carrier == "WebSocket":
            frames = [[frame(x.astype("<f4").tobytes()) for x in one] for one in self._signals]
            return [SocketClient(f"{p}/ws", frames[n % SIGNALS]) for n, p in enumerate(paths)]
        bodies = [
            [to_json({"offset": at * len(x), "steps": x}) for at, x in enumerate(one)]
            for one in self._signals
        ]
        return [
            Client([request("POST", path, body) for body in bodies[number % SIGNALS]])
            for number, path in enumerate(paths)
        ]

    def _check(self, stream: str, chunks: np.ndarray) -> None:
        steps = np.concatenate(chunks)
        batch = {"sequences": [steps], "events": self._events}
        asked = request("GET", f"{self._route}/streams/{stream}")
        replies = ask(self._server, asked, request("POST", f"{self._route}/predict", batch))
        status, [whole] = json.loads(replies[0]), json.loads(replies[1])["predictions"]
        rows = np.array(list(whole["probabilities"].values())).T
        rows[-1] = list(status["probabilities"].values())
        require_agreement(self._file, [(steps, rows)])
        told, expected = (
            [
                one | {"peak": None}
                for one in events
                if one["offset"] > status["recent_events_since"]
            ]
            for events in (status["recent_events"], whole["events"])
        )
        if status["offset"] != len(steps) or told != expected:
            raise AssertionError(f"stream {stream} told of {told}, and the batch of {expected}")


def events_begun(server: Program) -> float:
    lines = ask(server, request("GET", "/metrics"))[0].decode().splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith("tcn_events_total"))


def measure(fleet: Fleet, server: Program, carrier: str) -> list[str]:
    before = events_begun(server)
    run = fleet.run(carrier)
    latencies = (f"{seconds * 1e3:.1f}" for seconds in (run.median, run.p99))
    events, memory = f"{events_begun(server) - before:,.0f}", f"{server.megabytes():.0f}"
    share = run.cost * fleet.devices * fleet.pace  # past 100% if it can't keep up
    return [carrier, f"{run.rate:,.0f}", f"{share:.0%}", *latencies, events, memory]


def report(fleet: Fleet, server: Program) -> None:
    rows = [measure(fleet, server, carrier) for carrier in CARRIERS]
    figures = ["Chunks a second", "Of a core", "Median, ms", "p99, ms", "Events", "MB"]
    print_table([f"{fleet.devices:,} devices", *figures], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=2000)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--store", action="store_true", help="keep the streams in redis-server")
    options, sensor = parser.parse_args(), SUBJECTS["sensor"]
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server_core, other_core = two_cores()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        file, store = sensor.model_file("none", folder), None
        if options.store:
            store = stack.enter_context(Store(folder).on(other_core)).ready()
        server = stack.enter_context(Replica(folder, file, store).on(server_core)).ready()
        stack.enter_context(pinned([other_core]))
        signals = sensor.signals(SIGNALS, options.seconds, STEPS)
        report(Fleet(server, file, signals, options.devices), server)


if __name__ == "__main__":
    main()
