"""Each feature through each interface, with small and large inputs.

Run with `python -m benchmarks.interfaces`. The service runs at its defaults on one core. Its load,
the Python interface and the commands run on another, and a command's time includes its start.
Answers are checked against plain ONNX Runtime. Where the load generator is used, a rate comes with
the share of its core that the server took: well under 100% means that it was waiting.
Streams are of a last-step model unless they are called pooled, so of a long chunk only the last
window needs computing.
"""

import argparse
import gc
import sys
import tempfile
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

import tcn_model
from benchmarks.calls import predict_command, predictions, pushes, stream_command
from benchmarks.reference import SUBJECTS, Reference
from benchmarks.served import Body, Carrier, Served
from benchmarks.servers import Service
from benchmarks.timing import pinned, print_table, two_cores
from benchmarks.workloads import CLIENTS, STREAMS, Work
from tcn_model.warm_up import warm_up
from tcn_service.client import Client

Row = tuple[str, Callable[[], Work]]
FEW = 2  # clients, where each request is large
CHUNK_SIZES = (1, 10, 100, 1000, 10_000)


def batch_options(reference: Reference) -> dict[str, dict]:
    return {
        "with a least confidence": {"min_confidence": 0.5},
        "with events": {"events": True, "hop": reference.length // 4},
        "explained": {"explain": True},
    }


def batches_over_http(reference: Reference, model: Served) -> Iterator[Row]:
    ones = reference.signals(CLIENTS, 1, reference.length)
    for body in get_args(Body):
        yield f"{body}, 1 a request, {CLIENTS} clients", partial(model.batches, ones, body)
    yield "JSON, 1 a request, 1 client", partial(model.batches, ones[:1])
    for words, options in batch_options(reference).items():
        yield f"JSON, 1 a request, 1 client, {words}", partial(model.batches, ones[:1], **options)
    many = reference.signals(FEW, 64, reference.length)
    for body in get_args(Body):
        yield f"{body}, 64 a request", partial(model.batches, many, body)
    mixed = [reference.mixed_lengths(32)] * FEW
    for body in ("JSON", "CSV"):
        yield f"{body}, 32 of mixed lengths a request", partial(model.batches, mixed, body)
    yield "JSON, 256 of 16 steps a request", partial(model.batches, reference.signals(FEW, 256, 16))
    huge = reference.signals(1, 1, 30_000)
    yield "npy, 1 of 30,000 steps a request", partial(model.batches, huge, "npy")


def batches_by_call(
    reference: Reference, model: Served, client: Client, folder: Path
) -> Iterator[Row]:
    many = np.float32(reference.signals(64, reference.length))
    mixed = list(map(np.float32, reference.mixed_lengths(32)))
    ways = {
        "Python": tcn_model.load(model.file, "cpu").predict,
        "Client": partial(client.predict, model.name),
    }
    for way, predict in ways.items():
        calls = partial(predictions, model, predict)
        for words, sequences in [("1", many[:1]), ("64", many), ("32 of mixed lengths", mixed)]:
            yield f"{way}, {words} a call", partial(calls, sequences)
        for words, options in batch_options(reference).items():
            yield f"{way}, 1 a call, {words}", partial(calls, many[:1], **options)
    for count, ending in [(1, "csv"), (256, "csv"), (256, "npy")]:
        data = reference.signals(count, reference.length), folder / f"data.{ending}"
        yield f"`tcn predict`, {count} in a .{ending} file", partial(predict_command, model, *data)


def streams_over_http(reference: Reference, model: Served, pooled: Served) -> Iterator[Row]:
    steps, fifties = reference.signals(STREAMS, 8, 1), reference.signals(STREAMS, 2, 50)
    for carrier in get_args(Carrier):
        yield f"{carrier}, {STREAMS} streams, 1 step each", partial(model.streams, steps, carrier)
    yield (
        f"JSON, {STREAMS} streams, 1 step each, with events",
        partial(model.streams, steps, events=True),
    )
    for words, signals in [("1 step", steps), ("50 steps", fifties)]:
        together = partial(model.streams_together, signals)
        yield f"JSON, {STREAMS} streams in one request, {words} each", together
    for carrier in ("JSON", "binary frames"):
        for size in CHUNK_SIZES:
            alone = partial(model.streams, reference.signals(1, 4, size), carrier)
            yield f"{carrier}, 1 stream, chunks of {size:,}", alone
    traced = partial(model.streams, reference.signals(1, 4, 100), every=1)
    yield "JSON, 1 stream, chunks of 100, every step's answer", traced
    full, hop = partial(pooled.streams, full=True), pooled.window // 4
    title = f"JSON, {CLIENTS} pooled streams, windows full"
    yield f"{title}, 1 step each", partial(full, steps[:CLIENTS])
    hops = reference.signals(CLIENTS, 8, hop)
    yield f"{title}, hops of a quarter window", partial(full, hops, hop=hop)


def streams_by_call(
    reference: Reference, model: Served, pooled: Served, client: Client
) -> Iterator[Row]:
    loaded = tcn_model.load(model.file, "cpu")

    def pushing(served: Served, open_stream: Callable, size: int, **options: object) -> Work:
        return pushes(served, open_stream(**options), np.float32(reference.signals(1, 4, size)[0]))

    for way, opener in [("Python", loaded.stream), ("Client", partial(client.stream, model.name))]:
        for size in CHUNK_SIZES:
            yield f"{way}, chunks of {size:,}", partial(pushing, model, opener, size)
        yield f"{way}, chunks of 1, with events", partial(pushing, model, opener, 1, events=True)
    opener = tcn_model.load(pooled.file, "cpu").stream
    yield (
        "Python, pooled, chunks of a quarter window",
        partial(pushing, pooled, opener, pooled.window // 4),
    )
    rows = reference.signals(1, 20_000)[0]
    yield "`tcn stream`, 20,000 rows", partial(stream_command, model, rows)


@contextmanager
def rows_of(reference: Reference, folder: Path, core: int) -> Iterator[dict[str, list[Row]]]:
    """For each unit of work. They can run for as long as this lasts."""
    (models := folder / "models").mkdir(parents=True, exist_ok=True)
    files = [reference.model_file(readout, models) for readout in reference.readouts]
    with ExitStack() as stack:
        server = stack.enter_context(Service(folder, models).on(core)).ready()
        client = stack.enter_context(Client(server.url))
        batch, last, pooled = (Served(server, file) for file in files)
        yield {
            "Sequences": [
                *batches_over_http(reference, batch),
                *batches_by_call(reference, batch, client, folder),
            ],
            "Steps": [
                *streams_over_http(reference, last, pooled),
                *streams_by_call(reference, last, pooled, client),
            ],
        }


def measure(work: Work, seconds: float) -> str:
    run = work.run(seconds / 10)
    if run.seconds < seconds:  # or that one already dwarfs any warming up
        run = work.run(seconds)
    work.check()
    share = f" ({run.server_share:.0%})" if run.server_seconds else ""
    return f"{run.rate:,.{0 if run.rate > 100 else 1}f}{share}"


def main() -> int:
    warm_up()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--only", default="", help="the rows whose names hold these words")
    parser.add_argument("--seconds", type=float, default=0.4, help="for each figure")
    parser.add_argument("--keep", type=Path, help="a folder for the models, which later runs reuse")
    options, (server_core, load_core) = parser.parse_args(), two_cores()
    gc.freeze()  # or each collection would go through torch, which a user's program needn't load
    tables, failures = defaultdict(lambda: defaultdict(list)), 0
    for name in options.models:
        with (
            tempfile.TemporaryDirectory() as scratch,
            pinned([load_core]),
            rows_of(SUBJECTS[name], Path(options.keep or scratch, name), server_core) as by_unit,
        ):
            for unit, rows in by_unit.items():
                for title, prepare in (row for row in rows if options.only in row[0]):
                    try:
                        tables[unit][title].append(measure(prepare(), options.seconds))
                    except Exception, SystemExit:
                        traceback.print_exc()
                        tables[unit][title].append("failed")
                        failures += 1
    for unit, cells in tables.items():
        header = [f"{unit} a second (and the server's use of its core)", *options.models]
        print_table(header, [[title, *row] for title, row in cells.items()])
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
