"""A server's memory with many open streams of the `sensor` model, and then under churn.

Run with `python -m benchmarks.stream_memory`. The churn is paced. It appends chunks of random
lengths, closes some streams and abandons others, opens new ones, and asks for ragged batches.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from itertools import count, cycle
from pathlib import Path

import numpy as np
import orjson

from benchmarks.cluster import Replica, Store
from benchmarks.reference import REFERENCES
from benchmarks.timing import print_table

[SENSOR] = [reference for reference in REFERENCES if reference.name == "sensor"]
GROUP = 100  # streams in a request
TICK = 0.2  # seconds between requests
TTL = 90  # seconds; short, so that abandoned streams level off early in the run
PERIODS = 10


class Churn:
    def __init__(self, http: HTTPConnection, model: str) -> None:
        self._http, self._model = http, model
        self._random, self._ids = np.random.default_rng(0), map(str, count())

    def open_group(self) -> list[str]:
        group = [self._open() for _ in range(GROUP)]
        self._append(group, [SENSOR.length - 8] * GROUP)
        self._append(group, [8] * GROUP)
        return group

    def tick(self, group: list[str]) -> None:
        closed, abandoned = self._random.choice(GROUP, 2, replace=False)
        self._ask("DELETE", f"streams/{group[closed]}")
        group[closed], group[abandoned] = self._open(), self._open()
        self._append(group, np.minimum(self._random.zipf(1.6, GROUP), 400))
        lengths = self._random.integers(1, 500, self._random.integers(1, 6))
        self._ask("POST", "predict", {"sequences": list(map(self._noise, lengths))})

    def _open(self) -> str:
        stream = next(self._ids)
        self._ask("PUT", f"streams/{stream}")
        return stream

    def _append(self, group: list[str], lengths) -> None:
        pairs = zip(group, map(self._noise, lengths), strict=True)
        self._ask("POST", "streams", {"chunks": [{"stream": s, "steps": x} for s, x in pairs]})

    def _noise(self, length: int) -> np.ndarray:
        return self._random.standard_normal((length, SENSOR.channels), np.float32)

    def _ask(self, method: str, route: str, body: object = None) -> None:
        content = body and orjson.dumps(body, option=orjson.OPT_SERIALIZE_NUMPY)
        self._http.request(method, f"/v1/models/{self._model}/{route}", content)
        reply = self._http.getresponse().read()
        assert b'"probabilities"' in reply, reply[:500]
        assert b'"detail"' not in reply, reply[reply.find(b'"detail"') :][:500]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--store", action="store_true", help="keep the streams in redis-server")
    options = parser.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = SENSOR.model_file("last", folder)
        store = stack.enter_context(Store(folder)).ready() if options.store else None
        ttl = max(TTL, 4 * TICK * options.streams / GROUP)
        server = stack.enter_context(Replica(folder, model, store, "--stream-ttl", ttl)).ready()
        http = stack.enter_context(closing(HTTPConnection("127.0.0.1", server.port)))
        churn, programs, rows = Churn(http, model.stem), [server, *filter(None, [store])], []

        def note(when: str) -> None:
            rows.append([when, *(f"{program.megabytes():.0f}" for program in programs)])

        note("With no streams")
        groups = cycle([churn.open_group() for _ in range(options.streams // GROUP)])
        note(f"With {options.streams:,} streams, each with a full window and a cache")
        started, used = time.monotonic(), server.cpu_seconds()
        for end in np.linspace(0, options.seconds, PERIODS + 1)[1:]:
            while (now := time.monotonic()) < started + end:
                churn.tick(next(groups))
                time.sleep(max(0, now + TICK - time.monotonic()))
            note(f"After {end:.0f} s of churn")
        rows.append(["Peak", *(f"{program.megabytes('VmHWM'):.0f}" for program in programs)])
        print_table(["Resident MB", "Server", "Store"][: 1 + len(programs)], rows)
        print(f"The churn took {(server.cpu_seconds() - used) / options.seconds:.0%} of a core.")


if __name__ == "__main__":
    main()
