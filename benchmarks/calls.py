"""Batches and streams through the Python interface, the Python client and the command line."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.commands import tcn
from benchmarks.load import Run
from benchmarks.served import Served, as_csv, as_npy
from benchmarks.workloads import require_agreement, window_of


@dataclass
class Calls:
    """One call after another, each of which is given its number."""

    file: Path  # the model file whose answers are the right ones
    call: Callable[[int], Any]
    subject: Callable[[int], np.ndarray]  # what the last answer is about, after this many calls
    read: Callable[[Any], Any]  # from a call's result to its last probabilities
    each: int
    count: int = 0

    def run(self, seconds: float) -> Run:
        moments, cpu_before = [time.perf_counter()], time.process_time()
        while len(moments) == 1 or moments[-1] < moments[0] + seconds:
            self._result = self.call(self.count)
            self.count += 1
            moments.append(time.perf_counter())
        cpu_seconds = time.process_time() - cpu_before
        return Run(np.diff(moments).tolist(), moments[-1] - moments[0], 0, cpu_seconds, self.each)

    def check(self) -> float:
        return require_agreement(self.file, [(self.subject(self.count), self.read(self._result))])


def predictions(
    model: Served, predict: Callable[..., Any], sequences: Sequence[np.ndarray], **options: Any
) -> Calls:
    """`predict` is that of a loaded model, or of a client."""
    return Calls(
        model.file,
        lambda _: predict(sequences, **options)[-1],
        lambda _: sequences[-1],
        lambda answer: [answer.probabilities[name] for name in model.classes],
        len(sequences),
    )


def pushes(model: Served, stream: Any, chunks: np.ndarray) -> Calls:
    """Goes round these chunks, on a loaded model's stream or a client's."""
    return Calls(
        model.file,
        lambda number: stream.push(chunks[number % len(chunks)]),
        lambda count: window_of(chunks, count, model.window),
        lambda answer: [answer.probabilities[name] for name in model.classes],
        chunks.shape[1],
    )


def predict_command(model: Served, sequences: np.ndarray, path: Path) -> Calls:
    """Through a file of that name, whose ending gives its format."""
    is_table = path.suffix == ".csv"
    path.write_bytes(as_csv(sequences, model.channels) if is_table else as_npy(sequences))
    return _command(
        model, lambda _: tcn("predict", model.file, path), sequences[-1], len(sequences)
    )


def stream_command(model: Served, steps: np.ndarray) -> Calls:
    rows = as_csv([steps], model.channels).decode()
    return _command(
        model,
        lambda _: tcn("stream", model.server.url, model.name, "--id", "id", given=rows),
        steps[-model.window :],
        len(steps),
    )


def _command(model: Served, call: Callable[[int], Any], subject: np.ndarray, each: int) -> Calls:
    def read(result: tuple[str, float]) -> Any:
        return np.float64(result[0].splitlines()[-1].split(",")[-len(model.classes) :])

    return Calls(model.file, call, lambda _: subject, read, each)
