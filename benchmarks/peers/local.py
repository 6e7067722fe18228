"""Work that needs no load generator: one stream in process, and starting a server."""

import json
import subprocess
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tcn_model
from benchmarks.load import Run
from benchmarks.peers.programs.stepping import step_for
from benchmarks.peers.servers import PROGRAMS
from benchmarks.servers import Program
from benchmarks.timing import pinned
from benchmarks.workloads import require_agreement, window_of


class _LoneStream(ABC):
    """Each run is a new stream, which goes round `steps`, [count, 1, channels]."""

    def __init__(self, file: Path, steps: np.ndarray, core: int) -> None:
        self._file, self._steps, self._core = file, np.float32(steps), core
        self._model = tcn_model.load(file, "cpu", threads=1)

    def run(self, seconds: float) -> Run:
        with pinned([self._core]):
            self._count, elapsed, cpu_seconds, self._answer = self._step_for(seconds)
        return Run([elapsed], elapsed, cpu_seconds, 0, each=self._count)

    def check(self) -> float:
        steps = window_of(self._steps, self._count, self._model.spec.window)
        return require_agreement(self._file, [(steps, self._answer)])

    @abstractmethod
    def _step_for(self, seconds: float) -> Any: ...


class OurStream(_LoneStream):
    def _step_for(self, seconds: float) -> Any:
        push = self._model.stream().push
        return step_for(seconds, lambda step: push(step).values, list(self._steps))


class TractStream(_LoneStream):
    def __init__(
        self, file: Path, steps: np.ndarray, core: int, environment: Path, export: Path
    ) -> None:
        super().__init__(file, steps, core)
        np.save(saved := export.with_suffix(".npy"), self._steps)
        self._command = [environment / "bin/python", PROGRAMS / "for_tract.py", export, saved]

    def _step_for(self, seconds: float) -> Any:
        return json.loads(subprocess.check_output([*self._command, str(seconds)], timeout=600))


class StartUp:
    """From the start of a server's process until it says that it is ready."""

    def __init__(self, make: Callable[[], Program]) -> None:
        self._make = make

    def run(self, _: float) -> Run:
        start = time.perf_counter()
        with self._make() as server:
            server.ready()
            elapsed = time.perf_counter() - start
            return Run([elapsed], elapsed, server.cpu_seconds(), 0)

    def check(self) -> float:
        return 0
