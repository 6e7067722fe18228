"""Measures a server's memory for each of many idle models, and over many swaps of one.

Run with `python -m benchmarks.model_memory`. It trains the demo model, unless it is given a file.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

import httpx
import onnx

from benchmarks.commands import tcn
from benchmarks.servers import Service, wait_until
from benchmarks.timing import print_table
from tcn_model.atomic import write_atomically
from tcn_model.graph.model_file import cut, serialize

TTL = 1  # seconds, which is also how long a version stays loaded after it is replaced


def serve_copies(file: Path, folder: Path, count: int) -> float:
    """Give the resident MB of a server that has loaded this many copies of the file."""
    (models := folder / f"{count}-models").mkdir()
    for index in range(count):
        shutil.copy(file, models / f"{index}.onnx")
    with Service(folder, models) as server:
        return server.ready().megabytes()


def swap(file: Path, folder: Path, count: int) -> float:
    """Give the resident MB of a server whose one model has been replaced this many times."""
    graph, spec = onnx.load(file), cut(file.read_bytes()).spec
    served = Path(shutil.copy(file, folder / "swapped.onnx"))
    with (
        Service(folder, served, "--stream-ttl", TTL) as server,
        httpx.Client(trust_env=False) as http,
    ):
        url = f"{server.ready().url}/v1/models/swapped"
        for index in range(count):
            old = http.get(url).json()["version"]
            changed = spec.model_copy(update={"training": {"seed": index}})
            write_atomically(served, serialize(graph, changed))
            wait_until(lambda old=old: http.get(url).json()["version"] != old)
        time.sleep(3 * TTL)
        return server.megabytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, nargs="?")
    parser.add_argument("--models", type=int, default=100)
    parser.add_argument("--swaps", type=int, default=72)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if not (file := options.file):
            tcn("demo", "--no-serve", "--output", file := folder / "vowels.onnx")
        one, more = (serve_copies(file, folder, count) for count in (1, 1 + options.models))
        rows = {
            "With one model": one,
            f"For each of {options.models} more idle models": (more - one) / options.models,
            f"With one model, after {options.swaps} swaps": swap(file, folder, options.swaps),
        }
    print_table(["Server", "Resident MB"], [[when, f"{size:.1f}"] for when, size in rows.items()])


if __name__ == "__main__":
    main()
