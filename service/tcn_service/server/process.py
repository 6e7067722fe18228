"""Runs the application in uvicorn, in this process."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import sys
import time
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import uvicorn

from tcn_service.api.app import create_app
from tcn_service.models.memory import return_freed_memory
from tcn_service.server.connections.http import HttpConnection
from tcn_service.server.connections.pace import Paced
from tcn_service.server.connections.sockets import SocketConnection
from tcn_service.service import Service
from tcn_service.telemetry import logs, metrics
from tcn_service.telemetry.metrics import Exposition

SHUTDOWN_SECONDS = 20
_KEEP_ALIVE_SECONDS = 75  # longer than a load balancer's usual 60, so that it closes first
_LONGEST_TURN = 0.0005  # seconds that the loop may wait for the GIL; Python's default is 0.005
_TICKS_A_SECOND = 10  # uvicorn's

_log = logging.getLogger(__name__)


def run(service: Service, listener: socket.socket, metrics_folder: Path | None = None) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests that were accepted."""
    settings = service.settings
    exposition = Exposition(metrics_folder)
    http: Any = partial(HttpConnection, settings=settings, budget=service.budget)
    ws: Any = partial(SocketConnection, settings=settings, budget=service.budget)
    config = uvicorn.Config(
        create_app(service, exposition),
        http=http,
        ws=ws,
        log_config=None,
        access_log=False,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        ws_max_size=settings.max_body_bytes,
        ws_ping_timeout=None,  # a pong may wait behind messages that were sent far ahead
        ws_per_message_deflate=False,  # frames are too small to gain, and each socket pays memory
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_lame_duck=settings.drain_seconds,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
    )
    logs.configure(settings.access_log)
    _allow_many_connections()
    sys.setswitchinterval(_LONGEST_TURN)
    metrics.WORKERS.set(1)
    return_freed_memory()
    gc.freeze()  # what has loaded so far lives forever, and scanning it would pause every stream
    gc.set_threshold(20_000)  # at the default, requests in flight alone keep setting it off
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts ignoring it
    try:
        _Server(config, service, exposition).run([listener])
    except KeyboardInterrupt:  # Python would wait for its threads, whose runs may take minutes
        os._exit(128 + signal.SIGINT)


def _allow_many_connections() -> None:
    """Raise the limit on open files, which is usually only 1,024 at first."""
    if sys.platform == "linux":
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, service: Service, exposition: Exposition) -> None:
        super().__init__(config)
        self._service, self._exposition = service, exposition

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._service.is_stopping = True
        if sig == signal.SIGINT:  # someone at a terminal, and no load balancer to wait for
            self.config.timeout_lame_duck = 0
        super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SECOND == 0:
            self._look_around()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        _log.info("stopping")
        await super().shutdown(sockets)
        self._exposition.measure_process()

    def _look_around(self) -> None:
        now, connections = time.monotonic(), self.server_state.connections
        for connection in list(connections):
            if isinstance(connection, Paced):
                connection.check_pace(now)
        metrics.CONNECTIONS.set(len(connections))
        metrics.PENDING_BYTES.set(self._service.budget.held)
        self._exposition.measure_process()
        if (supervisor := multiprocessing.parent_process()) and not supervisor.is_alive():
            self.handle_exit(signal.SIGTERM, None)
