"""Runs the application in uvicorn."""

import asyncio
import gc
import logging
import socket

import uvicorn

from tcn_model import TCNError
from tcn_service.api.app import create_app
from tcn_service.service import Service
from tcn_service.settings import Settings

_SHUTDOWN_SECONDS = 15


class AddressError(TCNError):
    """The server can't listen where it was asked to."""


def listen(settings: Settings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise AddressError(
            f"can't listen on {settings.host} port {settings.port}: {error.strerror}; "
            "choose another with --port or TCN_PORT, or with --host"
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def run(service: Service, listener: socket.socket) -> None:
    """Serve until SIGINT or SIGTERM, and then finish the requests that were accepted."""
    config = uvicorn.Config(
        create_app(service),
        access_log=False,
        log_level="warning",
        server_header=False,
        proxy_headers=False,
        ws_max_size=service.settings.max_body_bytes,
        ws_ping_timeout=None,  # a pong waits behind the frames that were sent ahead of it
        timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        ws_per_message_deflate=False,  # frames are too small to gain, and each socket pays memory
    )
    logging.getLogger("uvicorn.error").addFilter(_is_not_a_cancellation)
    gc.freeze()  # what has loaded so far lives forever, and scanning it would pause every stream
    gc.set_threshold(20_000)  # at the default, requests in flight alone keep setting it off
    uvicorn.Server(config).run([listener])


def _is_not_a_cancellation(record: logging.LogRecord) -> bool:
    """A shutdown that cuts stalled requests short is no fault, and needs no traceback."""
    cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return not (cancelled or record.getMessage().rstrip().endswith("CancelledError"))
