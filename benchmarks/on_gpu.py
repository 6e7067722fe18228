"""Checks the CUDA path against the CPU's answers, and times it against the usual export.

Run with `python -m benchmarks.on_gpu`. With `--device cpu` it rehearses, at small sizes, on the CPU
provider: the same plans and checks run, and the times mean nothing.
"""

import argparse
import logging
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from logging.handlers import BufferingHandler
from pathlib import Path
from statistics import geometric_mean
from typing import Any, get_args

import httpx
import numpy as np
import torch

from benchmarks.reference import REFERENCES, SUBJECTS, Reference, UsualBatch, UsualStream
from benchmarks.servers import Service
from benchmarks.timing import compare, print_table
from tcn_model import Model, ProviderError, load
from tcn_model.engine.cuda import MOST_CACHE_BYTES
from tcn_model.engine.provider import TOLERANCE, Cuda, Precision, choose_provider
from tcn_model.training.export import to_onnx

WORKS = (
    "A lone sequence",
    "A full batch, TF32 on both sides",
    "A full batch, float16 against TF32",
    "Small batches whose lengths change",
    "The same, against HEURISTIC",
    "One step of all streams, arrays in and out",
    "The same, through Model.push",
)
Timing = tuple[str, float, float]  # the work, and its seconds: theirs and ours


@dataclass(frozen=True)
class Bench:
    provider: Cuda
    folder: Path
    batch: int = 256
    streams: int = 4096
    rounds: int = 5

    def ours(self, file: Path, precision: Precision = "fp32", cache_bytes: int = 2**28) -> Model:
        return Model(file.read_bytes(), replace(self.provider, precision=precision), 1, cache_bytes)

    def theirs(self, export: bytes, **settings: str) -> Any:
        """ONNX Runtime at its defaults, under which TF32 is on."""
        import onnxruntime

        on_gpu = self.provider.name == "cuda"
        chosen = ("CUDAExecutionProvider", settings) if on_gpu else "CPUExecutionProvider"
        session = onnxruntime.InferenceSession(export, providers=[chosen], enable_fallback=0)
        assert session.get_providers()[0].startswith(self.provider.name.upper())
        return session

    def race(self, work: str, theirs: Callable[[], Any], ours: Callable[[], Any]) -> Timing:
        """Each gives its probabilities, which must agree but for rounding."""
        np.testing.assert_allclose(ours(), theirs(), atol=0.02, err_msg=work)
        their_time, our_time = compare(theirs, ours, rounds=self.rounds)
        return work, their_time, our_time


def values(answers: Any) -> np.ndarray:
    return np.array([answer.values for answer in answers])


def exercise(model: Model, reference: Reference, bench: Bench) -> np.ndarray:
    """Answers from every captured shape, from shapes between those, and from streams."""
    answers = []
    batches, steps = bench.provider.captured_batches, bench.provider.captured_steps
    for count in batches:
        sequences = np.float32(reference.signals(count, 2 * reference.length))
        for length in (reference.length // 3, reference.length, 2 * reference.length):
            answers += model.predict(sequences[:, :length])
    answers += model.predict(reference.mixed_lengths(5))
    for count in (1, steps[0] + 1, steps[-2] + 1):
        streams, signals = [model.stream() for _ in range(count)], reference.signals(count, 40)
        for chunks in np.split(np.float32(signals), [1, 2, 37, 38, 39], axis=1):
            answers += model.push(streams, chunks)
    return values(answers)


def check(reference: Reference, bench: Bench) -> Iterator[tuple[list[str], bool]]:
    """A row of the table for each file and precision, and whether it passed."""
    warnings = BufferingHandler(1000)
    logging.getLogger("tcn_model").addHandler(warnings)
    for readout in dict.fromkeys(reference.readouts[:2]):
        file = reference.model_file(readout, bench.folder)
        expected = exercise(load(file, "cpu"), reference, bench)
        for precision in get_args(Precision):
            warnings.flush()
            started = time.perf_counter()
            model = bench.ours(file, precision, MOST_CACHE_BYTES)
            seconds = time.perf_counter() - started
            error = np.abs(exercise(model, reference, bench) - expected).max()
            graphs = f"{sum(map(len, model.engine.cuda_graphs()))} / {len(warnings.buffer)}"
            for record in warnings.buffer:
                print(f"{file.stem}, {precision}: {record.getMessage()}")
            passed = error <= model.provider.tolerance and not warnings.buffer
            yield [file.stem, precision, f"{error:.1e}", graphs, f"{seconds:.1f}"], passed
            del model  # before the next one takes its memory


def check_server(reference: Reference, bench: Bench) -> float:
    """The real server's largest difference from the CPU, in a batch and in a stream."""
    file = reference.model_file("last", bench.folder)
    [steps] = reference.signals(1, 30).tolist()
    with Service(bench.folder, file, "--provider", bench.provider.name) as server:
        base = f"{server.ready().url}/v1/models/{file.stem}"
        with httpx.Client(base_url=base, trust_env=False) as client:
            assert client.get(base).json()["provider"] == bench.provider.name
            [batch] = client.post("/predict", json={"sequences": [steps]}).json()["predictions"]
            client.put("/streams/one")
            for step in steps:
                streamed = client.post("/streams/one", json={"steps": [step]}).json()
    answers = [list(answer["probabilities"].values()) for answer in (batch, streamed)]
    return float(np.abs(answers - values(load(file, "cpu").predict([steps]))).max())


def time_batches(reference: Reference, bench: Bench) -> Iterator[Timing]:
    lone, full, half, changing, heuristic, _, _ = WORKS
    file = reference.model_file(reference.batch_readout, bench.folder)
    module = UsualBatch(reference.network(reference.batch_readout))
    example = torch.zeros(2, reference.channels, reference.length)
    export = to_onnx(module, example, {0: "batch", 2: "time"}).SerializeToString()

    def race(work: str, session: Any, model: Model, count: int, lengths: list[int]) -> Timing:
        batches = [np.float32(reference.signals(count, length)) for length in lengths]
        for_us = cycle(batches)
        for_them = cycle([{"x": np.ascontiguousarray(batch.mT)} for batch in batches])
        return bench.race(
            work,
            lambda: session.run(None, next(for_them))[0],
            lambda: values(model.predict(next(for_us))),
        )

    usual, model, length = bench.theirs(export), bench.ours(file), reference.length
    yield race(lone, usual, model, 1, [length])
    yield race(full, usual, bench.ours(file, "tf32"), bench.batch, [length])
    yield race(half, usual, bench.ours(file, "fp16"), bench.batch, [length])
    lengths = (length // 2 + np.random.default_rng(0).permutation(length)[:32]).tolist()
    yield race(changing, usual, model, 4, lengths)
    usual = bench.theirs(export, cudnn_conv_algo_search="HEURISTIC")
    yield race(heuristic, usual, model, 4, lengths)


def time_streams(reference: Reference, bench: Bench) -> Iterator[Timing]:
    *_, as_arrays, pushed = WORKS
    module, count = UsualStream(reference.network("last")), bench.streams
    example = [torch.zeros(2, reference.channels, 1), *module.empty_histories(2)]
    export = to_onnx(module, example, [{0: "streams"}] * len(example)).SerializeToString()
    session, file = bench.theirs(export), reference.model_file("last", bench.folder)
    names = [declared.name for declared in session.get_inputs()]
    chunks = np.float32(reference.signals(count, 1))

    def usual_from_the_start() -> Callable[[], np.ndarray]:
        histories = [history.numpy() for history in module.empty_histories(count)]

        def usual() -> np.ndarray:
            feed = dict(zip(names, [chunks.reshape(count, -1, 1), *histories], strict=True))
            answers, *histories[:] = session.run(None, feed)
            return answers

        return usual

    model = bench.ours(file, cache_bytes=MOST_CACHE_BYTES)
    caches, slots, offsets = model.engine.stepper.caches, np.arange(count), np.full(count, -1)
    caches.clear(slots)

    def step() -> np.ndarray:
        return caches.step(slots, np.add(offsets, 1, out=offsets), chunks[:, 0])

    yield bench.race(as_arrays, usual_from_the_start(), step)
    streams = [model.stream() for _ in range(count)]
    yield bench.race(pushed, usual_from_the_start(), lambda: values(model.push(streams, chunks)))


def run(bench: Bench, names: list[str]) -> bool:
    rows = [row for name in names for row in check(SUBJECTS[name], bench)]
    print_table(
        ["Model", "Precision", "Largest difference", "Graphs / left out", "Seconds to load", ""],
        [[*cells, "passed" if passed else "FAILED"] for cells, passed in rows],
    )
    served = check_server(SUBJECTS[names[0]], bench)
    print(f"The server's largest difference: {served:.1e}\n")

    timed = [reference for reference in REFERENCES if reference.name in names]
    timings = defaultdict(list)
    for reference in timed:
        for benchmark in (time_batches, time_streams):
            for work, theirs, ours in benchmark(reference, bench):
                timings[work].append((theirs, ours))
    print(f"A full batch has {bench.batch} sequences, and there are {bench.streams} streams.\n")
    print_table(
        ["Speed-up (µs a call: theirs / ours)", *(one.name for one in timed), "Mean"],
        [
            [
                work,
                *(f"{a / b:.2f}x ({a * 1e6:,.0f} / {b * 1e6:,.0f})" for a, b in pairs),
                f"{geometric_mean(a / b for a, b in pairs):.2f}x",
            ]
            for work, pairs in timings.items()
        ],
    )
    return served <= TOLERANCE and all(passed for _, passed in rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--folder", type=Path, help="Keep the model files here, to use again.")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if options.device == "cpu":
            small = Cuda("cpu", captured_batches=(1, 4), captured_steps=(2, 4, 16))
            bench = Bench(small, folder, batch=4, streams=16, rounds=1)
        else:
            try:
                bench = Bench(choose_provider("cuda"), folder)
            except ProviderError as error:
                raise SystemExit(str(error)) from None
        if not run(bench, options.models):
            raise SystemExit("a check failed")


if __name__ == "__main__":
    main()
