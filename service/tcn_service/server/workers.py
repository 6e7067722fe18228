"""Keeps several processes serving on one socket."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

from prometheus_client.multiprocess import mark_process_dead

from tcn_model import TCNError
from tcn_model.engine.cores import usable_cores
from tcn_service.server import process as serving
from tcn_service.service import Service
from tcn_service.settings import Settings
from tcn_service.telemetry import logs

# Takes whether it may start with no model, and gives a summary of what it loaded too.
Load = Callable[[Settings, bool], tuple[Service, str]]

_SPAWN = multiprocessing.get_context("spawn")  # neither CUDA nor threads survive a fork
_CHECK_INTERVAL = 0.2  # seconds
_RESTART_INTERVAL = 2  # seconds, at the least, from one start of a worker to the next
# Workers count in mapped files. On a full disk, a write to one would kill its worker.
_SHARED_MEMORY = "/dev/shm" if sys.platform == "linux" else None

_log = logging.getLogger(__name__)


class WorkerError(TCNError):
    """A worker couldn't start."""


def run(
    load: Load, settings: Settings, listener: socket.socket, ready: Callable[[str], None]
) -> None:
    """Call `ready` once every worker has loaded, and replace any that dies until a signal comes.

    It raises once none is left and none can start, since the port would accept and never answer.
    """
    threads = settings.threads or max(1, usable_cores() // settings.workers)
    settings = settings.model_copy(update={"threads": threads})
    with tempfile.TemporaryDirectory(prefix="tcn-metrics-", dir=_SHARED_MEMORY) as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # which workers read as they start
        workers = [_Worker(load, settings, listener, Path(folder)) for _ in range(settings.workers)]
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            for worker in workers:
                worker.start(is_replacement=False)
            summaries = [worker.wait_until_loaded() for worker in workers]
            ready(summaries[0])
            logs.configure(settings.access_log)
            while True:
                time.sleep(_CHECK_INTERVAL)
                for worker in workers:
                    try:
                        worker.restart_if_dead()
                    except WorkerError as error:
                        _log.error("its replacement couldn't start: %s", error)
                        if all(one.has_failed for one in workers):
                            raise WorkerError(f"no worker is left: {error}") from None
        except KeyboardInterrupt:
            pass
        finally:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            listener.close()  # or it would take connections that nobody will answer
            for process in multiprocessing.active_children():
                process.terminate()
            for process in multiprocessing.active_children():
                process.join()


class _Worker:
    def __init__(
        self, load: Load, settings: Settings, listener: socket.socket, folder: Path
    ) -> None:
        self._arguments, self._folder = (load, settings, listener, folder), folder
        self.has_failed = False  # at its latest start

    def start(self, is_replacement: bool) -> None:
        self._folder.mkdir(0o700, exist_ok=True)  # a system's clean-up may have removed it
        self._report, theirs = _SPAWN.Pipe(duplex=False)
        self._process = _SPAWN.Process(
            target=_work, args=(*self._arguments, is_replacement, theirs)
        )
        self._process.start()
        self._started = time.monotonic()
        theirs.close()

    def wait_until_loaded(self) -> str:
        try:
            report: str | WorkerError = self._report.recv()
        except EOFError:
            report = WorkerError("a worker died while it was loading")
        self.has_failed = isinstance(report, WorkerError)
        if isinstance(report, WorkerError):
            raise report
        return report

    def restart_if_dead(self) -> None:
        if self._process.is_alive():
            return
        mark_process_dead(self._process.pid)  # type: ignore[no-untyped-call]
        if time.monotonic() - self._started < _RESTART_INTERVAL:
            return
        _log.error("worker %s ended with code %s", self._process.pid, self._process.exitcode)
        self.start(is_replacement=True)
        summary = self.wait_until_loaded()
        _log.info("worker %s took its place. %s", self._process.pid, summary)


def _work(
    load: Load,
    settings: Settings,
    listener: socket.socket,
    folder: Path,
    is_replacement: bool,
    report: Connection,
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # or Ctrl-C would end it with a traceback
    try:
        service, summary = load(settings, is_replacement)
    except (TCNError, OSError) as error:
        report.send(WorkerError(str(error)))
    else:
        report.send(summary)
        serving.run(service, listener, folder)
