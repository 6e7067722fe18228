"""Batches in process, on one core: float32 against the usual export, and int8 against float32.

Run with `python -m benchmarks.kernels [MODEL...]`. Each comparison first checks its answers.
"""

import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

import tcn_model
from benchmarks.reference import SUBJECTS, Reference, Trained, UsualBatch, plain_session
from benchmarks.timing import compare, print_table, use_one_core
from tcn_model.engine.provider import CPU
from tcn_model.quantizing.comparison import stream_difference
from tcn_model.quantizing.conversion import quantized

MODELS = SUBJECTS | {"wide": Reference("wide", 16, 192, 4, 5, 500, 8, "mean")}
Groups = list[np.ndarray]  # each [sequences, time, channels]


def works(reference: Reference) -> Iterator[tuple[str, Groups]]:
    yield "1 sequence", [reference.signals(1, reference.length)]
    yield "8 sequences", [reference.signals(8, reference.length)]
    yield "32 of mixed lengths", [steps[None] for steps in reference.mixed_lengths(32)]
    yield "256 of 16 steps", [reference.signals(256, 16)]
    yield "1 of 50,000 steps", [reference.signals(1, 50_000)]


def usual_way(reference: Reference, path: Path) -> Callable[[Groups], Callable[[], np.ndarray]]:
    """The usual export has no lengths, so unequal sequences run one by one."""
    if isinstance(reference, Trained):  # its file's own graph is what torch exported
        session = CPU.open(path.read_bytes(), few_shapes=True)
    else:
        module = UsualBatch(reference.network(reference.batch_readout))
        example = torch.zeros(2, reference.channels, reference.length)
        session = plain_session(module, example, {0: "n", 2: "time"})

    def feed(group: np.ndarray) -> dict[str, np.ndarray]:
        if isinstance(reference, Trained):
            return {"sequences": group, "lengths": np.full(len(group), group.shape[1])}
        return {"x": np.ascontiguousarray(group.transpose(0, 2, 1))}

    def prepare(groups: Groups) -> Callable[[], np.ndarray]:
        feeds = list(map(feed, groups))
        return lambda: np.concatenate([session.run(None, one)[0] for one in feeds])

    return prepare


def cell(slower: float, faster: float, count: int) -> str:
    return f"{slower / faster:.2f}x ({slower / count * 1e6:,.1f} / {faster / count * 1e6:,.1f})"


def measure(reference: Reference, folder: Path) -> Iterator[tuple[str, str, str]]:
    """Cells, each with its table and its row."""
    path = reference.model_file(reference.batch_readout, folder)
    start = time.perf_counter()
    model = tcn_model.load(path, "cpu", threads=1)
    loading = time.perf_counter() - start
    calibration = list(np.float32(reference.signals(32, reference.length)))
    int8, prepare = quantized(model, calibration), usual_way(reference, path)

    def row(groups: Groups) -> tuple[str, str, float]:
        groups = [np.float32(group) for group in groups]
        usual, sequences = prepare(groups), [steps for group in groups for steps in group]
        rivals = [lambda: model.predict(sequences), lambda: int8.predict(sequences)]
        floats, rounded = (np.array([answer.values for answer in run()]) for run in rivals)
        np.testing.assert_allclose(floats, usual(), atol=1e-4)
        np.testing.assert_allclose(rounded, floats, atol=0.05)
        theirs, ours, integers = compare(usual, *rivals, seconds=0.1)
        count, moved = len(sequences), np.abs(rounded - floats).max()
        return cell(theirs, ours, count), cell(ours, integers, count), moved

    largest = 0.0
    for work, groups in works(reference):
        against_usual, against_float32, moved = row(groups)
        largest = max(largest, moved)
        yield "float32", work, against_usual
        yield "int8", work, against_float32
    yield "float32", "Seconds to load", f"{loading:.2f}"

    step = calibration[0][:1]
    window = 10**9 if model.spec.readout == "pooled" else None
    floats, integers = model.stream(window), int8.stream(window)
    pushes = compare(lambda: floats.push(step), lambda: integers.push(step), seconds=0.1)
    yield "int8", "One step of a stream", cell(*pushes, 1)
    yield "int8", "Largest change in a probability", f"{largest:.0e}"
    yield "int8", "Streams against batches", f"{stream_difference(int8, calibration[:4]):.0e}"


def main() -> None:
    use_one_core()
    names = sys.argv[1:] or list(MODELS)
    tables: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            for table, work, text in measure(MODELS[name], Path(folder)):
                tables[table][work].append(text)
    for table, sides in {"float32": "usual / float32", "int8": "float32 / int8"}.items():
        rows = [[work, *cells] for work, cells in tables[table].items()]
        print_table([f"Speed-up (µs a sequence: {sides})", *names], rows)


if __name__ == "__main__":
    main()
