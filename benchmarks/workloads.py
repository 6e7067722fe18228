"""Kinds of work for any server, each of which knows what its latest answers were about."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from benchmarks.load import Client, Run, drive
from benchmarks.servers import Program
from tcn_model.engine.provider import CPU, TOLERANCE
from tcn_model.engine.selfcheck import run_plain

CLIENTS = 32
STREAMS = 256
CHECKED = 4  # clients, spread among them all

Read = Callable[[bytes], Any]  # from a reply to the probabilities of its last sequence or chunk
Sample = tuple[np.ndarray, Any]  # steps, and the probabilities that were given for them


class Work(Protocol):
    def run(self, seconds: float) -> Run: ...

    def check(self) -> float:
        """How far its latest answers were from the right ones. It raises if that is too far."""


def require_agreement(file: Path, samples: Sequence[Sample]) -> float:
    """The largest difference from plain ONNX Runtime on this model file."""
    session = _session(file)
    errors = [np.abs(run_plain(session, np.float32(x)) - got).max() for x, got in samples]
    if not (error := float(np.max(errors))) <= TOLERANCE:
        raise AssertionError(f"an answer differs from that of {file.name} by {error:.2g}")
    return error


@cache
def _session(file: Path) -> Any:
    return CPU.open(file.read_bytes())


@dataclass(frozen=True)
class Workload:
    server: Program
    file: Path  # the model file whose answers are the right ones
    clients: list[Client]
    subject: Callable[[int], np.ndarray]  # the steps that one client's latest answer is about
    read: Read
    each: int = 1  # sequences or steps in a message

    def run(self, seconds: float, **options: Any) -> Run:
        return replace(drive(self.server, self.clients, seconds, **options), each=self.each)

    def by_message(self) -> Workload:
        """The same, counted in messages and not in what they hold."""
        return replace(self, each=1)

    def check(self) -> float:
        """Of answers that were given under load, where a server might have mixed them up."""
        picks = set(np.linspace(0, len(self.clients) - 1, CHECKED, dtype=int))
        samples = [(self.subject(n), self.read(self.clients[n].reply)) for n in picks]
        return require_agreement(self.file, samples)


class Paced:
    """Work at a share of its top rate, beside other work that goes flat out."""

    def __init__(self, work: Workload, share: float, beside: Workload) -> None:
        self._work, self._share, self._beside = work, share, beside

    def run(self, seconds: float) -> Run:
        rate = self._share * self._work.by_message().run(seconds / 3).rate
        return self._work.run(seconds, rate=rate, beside=self._beside.clients)

    def check(self) -> float:
        return max(self._work.check(), self._beside.check())


def batches(
    server: Program,
    file: Path,
    groups: Sequence[Sequence[np.ndarray]],
    write: Callable[[Any], bytes],
    read: Read,
) -> Workload:
    """A client for each group of sequences, which it sends in one request."""
    clients = [Client([write(group)]) for group in groups]
    return Workload(server, file, clients, lambda n: groups[n][-1], read, len(groups[0]))


def window_of(chunks: np.ndarray, sent: int, window: int, opened_with: int = 0) -> np.ndarray:
    """The last steps of a stream that goes round these chunks, and opened just before the first."""
    end = sent * chunks.shape[1]
    places = np.arange(max(-opened_with, end - window), end)
    return np.concatenate(chunks).take(places, axis=0, mode="wrap")
