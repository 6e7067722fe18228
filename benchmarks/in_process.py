"""The Python interface against the usual export in plain ONNX Runtime, on one core.

Run with `python -m benchmarks.in_process`. Every comparison first checks that the answers agree.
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
from benchmarks.reference import REFERENCES, Reference, UsualBatch, UsualStream, plain_session
from benchmarks.timing import compare, print_table, use_one_core

Row = tuple[str, str]
random = np.random.default_rng(0)


def ratio(usual: float, ours: float, count: int) -> str:
    return f"{usual / ours:.2f}x ({usual / count * 1e6:,.1f} / {ours / count * 1e6:,.1f})"


def noise(*shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def require_agreement(answers: list[tcn_model.Prediction], expected: np.ndarray) -> None:
    np.testing.assert_allclose([answer.values for answer in answers], expected, atol=1e-4)


def batches(reference: Reference, folder: Path) -> Iterator[Row]:
    readout, length, channels = reference.batch_readout, reference.length, reference.channels
    model = tcn_model.load(reference.model_file(readout, folder), "cpu", threads=1)
    example = torch.zeros(2, channels, length)
    session = plain_session(UsualBatch(reference.network(readout)), example, {0: "n", 2: "time"})

    def measure(groups: list[np.ndarray]) -> str:
        feeds = [{"x": np.ascontiguousarray(group.transpose(0, 2, 1))} for group in groups]
        sequences = [sequence for group in groups for sequence in group]

        def usual() -> np.ndarray:
            return np.concatenate([session.run(None, feed)[0] for feed in feeds])

        require_agreement(model.predict(sequences), usual())
        return ratio(*compare(usual, lambda: model.predict(sequences)), len(sequences))

    yield "32 sequences", measure([noise(32, length, channels)])
    yield "1 sequence", measure([noise(1, length, channels)])
    # The usual export has no lengths, so unequal sequences must run one by one.
    lengths = random.integers(length // 10, length, 32)
    yield "32 sequences of mixed lengths", measure([noise(1, n, channels) for n in lengths])
    yield "256 sequences of 16 steps", measure([noise(256, 16, channels)])
    yield "1 sequence of 100,000 steps", measure([noise(1, 100_000, channels)])


def steps(reference: Reference, folder: Path) -> Iterator[Row]:
    model = tcn_model.load(reference.model_file("last", folder), "cpu", threads=1)
    module = UsualStream(reference.network("last"))
    example = [torch.zeros(2, reference.channels, 1), *module.empty_histories(2)]
    session = plain_session(module, example, [{0: "streams"}] * len(example))
    names = [declared.name for declared in session.get_inputs()]

    def measure(count: int) -> str:
        streams = [model.stream() for _ in range(count)]
        histories = [history.numpy() for history in module.empty_histories(count)]
        signal = noise(8, count, 1, reference.channels)
        ours, theirs = cycle(signal), cycle(signal.swapaxes(2, 3).copy())

        def usual() -> np.ndarray:
            feed = dict(zip(names, [next(theirs), *histories], strict=True))
            answers, *histories[:] = session.run(None, feed)
            return answers

        def push() -> list[tcn_model.StreamAnswer]:
            chunks = next(ours)
            return model.push(streams, chunks) if count > 1 else [streams[0].push(chunks[0])]

        for _ in range(20):
            require_agreement(push(), usual())
        return ratio(*compare(usual, push, rounds=21), count)

    yield "One step of 256 streams", measure(256)
    yield "One step of 1 stream", measure(1)


def chunks(reference: Reference, folder: Path) -> Iterator[Row]:
    """A pooled model whose window never fills must compute every step, as its batch plan does."""
    model = tcn_model.load(reference.model_file("mean", folder), "cpu", threads=1)
    sequence = noise(1, 1000, reference.channels)

    def measure(size: int) -> str:
        stream, chunk = model.stream(window=10**12), noise(size, reference.channels)
        batch, pushed = compare(lambda: model.predict(sequence), lambda: stream.push(chunk))
        return ratio(batch / 1000, pushed / size, 1)

    for size in (10, 100, 1000, 10_000):
        yield f"Chunks of {size:,} steps, against our batch plan", measure(size)

    window = noise(1, reference.length, reference.channels)
    for name, hop in (("each quarter window", reference.length // 4), ("every step", 1)):
        stream = model.stream()
        stream.push(window[0])
        pushes = map(stream.push, cycle(noise(4, hop, reference.channels)))
        times = compare(partial(model.predict, window), partial(next, pushes))
        yield f"A full window, answered {name}, against our batch plan", ratio(*times, 1)


def main() -> None:
    use_one_core()
    cells = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for reference in REFERENCES:
            for benchmark in (batches, steps, chunks):
                for work, cell in benchmark(reference, Path(folder)):
                    cells[work].append(cell)
    header = ["Speed-up (µs for each sequence or step: theirs / ours)"]
    print_table(
        header + [reference.name for reference in REFERENCES],
        [[work, *row] for work, row in cells.items()],
    )


if __name__ == "__main__":
    main()
