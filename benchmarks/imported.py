"""Imported copies of the reference models against the files that training writes, on one core.

Run with `python -m benchmarks.imported`. Every comparison first checks that the answers agree.
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import torch

import tcn_model
from benchmarks.reference import REFERENCES, Reference, UsualBatch
from benchmarks.timing import compare, print_table, use_one_core
from tcn_model.engine.provider import CPU
from tcn_model.graph.model_file import cut
from tcn_model.importing.conversion import convert
from tcn_model.importing.source import Options
from tcn_model.plans.batch_plans import write_batch_plan
from tcn_model.plans.layouts import Planes
from tcn_model.plans.stream_plans import write_step_plan
from tcn_model.plans.stream_state import StreamLayout
from tcn_model.spec import Reduction

Row = tuple[str, str]
ROUNDS = 9
random = np.random.default_rng(0)


def both_files(reference: Reference, reduction: Reduction, folder: Path) -> list[bytes]:
    """The usual export, imported with the scaling that the native file has; then that file."""
    path = folder / "usual.onnx"
    torch.onnx.export(
        UsualBatch(reference.network(reduction)).eval(),
        (torch.zeros(2, reference.channels, reference.length),),
        path,
        dynamic_shapes=({0: "batch", 2: "time"},),
        verbose=False,
    )
    imported = convert(path, Options(mean=(0,), std=(1,)))
    return [imported.content, reference.model_file(reduction, folder).read_bytes()]


def side_by_side(calls: list[partial], count: int) -> str:
    imported, native = ([answer.values for answer in call()] for call in calls)
    np.testing.assert_allclose(imported, native, atol=1e-4)
    imported, native = (seconds / count * 1e6 for seconds in compare(*calls, rounds=ROUNDS))
    return f"{imported / native:.2f} ({imported:,.1f} / {native:,.1f})"


def batches(reference: Reference, folder: Path) -> Iterator[Row]:
    files = both_files(reference, reference.batch_readout, folder)
    models = [tcn_model.Model(content, CPU) for content in files]
    for count, work in ((32, "32 sequences"), (1, "1 sequence")):
        sequences = random.standard_normal((count, reference.length, reference.channels), "f")
        yield work, side_by_side([partial(model.predict, sequences) for model in models], count)
    plans = [write_batch_plan(cut(content), Planes, ragged=False) for content in files]
    yield "Nodes in the batch plan", " / ".join(str(len(plan.graph.node)) for plan in plans)


def steps(reference: Reference, folder: Path) -> Iterator[Row]:
    files = both_files(reference, "last", folder)
    models = [tcn_model.Model(content, CPU) for content in files]
    for count, work in ((256, "One step of 256 streams"), (1, "One step of 1 stream")):
        # One step over and over would time the warning about a stuck channel.
        signal = random.standard_normal((16, count, 1, reference.channels), "f")
        streams = {model: [model.stream() for _ in range(count)] for model in models}
        pushes = [map(partial(model.push, streams[model]), cycle(signal)) for model in models]
        yield work, side_by_side([partial(next, each) for each in pushes], count)
    plans = [write_step_plan(parts, StreamLayout(parts.program)) for parts in map(cut, files)]
    yield "Nodes in the step plan", " / ".join(str(len(plan.graph.node)) for plan in plans)


def main() -> None:
    use_one_core()
    cells = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for reference in REFERENCES:
            for benchmark in (batches, steps):
                for work, cell in benchmark(reference, Path(folder)):
                    cells[work].append(cell)
    header = ["Time taken (µs for each sequence or step: imported / native)"]
    print_table(
        header + [reference.name for reference in REFERENCES],
        [[work, *row] for work, row in cells.items()],
    )


if __name__ == "__main__":
    main()
