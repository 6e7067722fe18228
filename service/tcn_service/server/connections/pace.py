"""Drops clients that are too slow to send or to read, which uvicorn would wait for forever.

No request pays for a timer here: the server looks over all connections about once a second.
"""

import asyncio
import sys
from collections.abc import Hashable
from typing import Any

from tcn_service.budget import Budget, Claim
from tcn_service.limits import LEAST_PROGRESS
from tcn_service.problems import Problem, TooSlow
from tcn_service.settings import Settings
from tcn_service.telemetry.metrics import STALLED


def _held_by_kernel(transport: asyncio.Transport) -> int:
    """Count the bytes that Linux has yet to deliver, which can be a megabyte or so."""
    if sys.platform != "linux":
        return 0
    from fcntl import ioctl
    from termios import TIOCOUTQ

    count = ioctl(transport.get_extra_info("socket").fileno(), TIOCOUTQ, bytes(4))
    return int.from_bytes(count, sys.byteorder)


class Paced(asyncio.Protocol):
    """Requires a client to keep bytes moving while the server waits on it.

    While others are refused for want of room, moving is not enough: it must finish in time.
    """

    transport: asyncio.Transport

    def __init__(self, *, settings: Settings, budget: Budget, **options: Any) -> None:
        super().__init__(**options)
        self._settings = settings
        self._budget = budget
        self._unread = Claim(budget)
        self._received = 0
        self._wait: Hashable = None
        self._began = self._moved = self._mark = 0.0

    def check_pace(self, now: float) -> None:
        if unread := self.transport.get_write_buffer_size():
            unread += _held_by_kernel(self.transport)
        wait, progress = ("reading", -unread) if unread else (self._awaited(), self._received)
        if wait is None or wait != self._wait:
            self._wait, self._began, self._moved, self._mark = wait, now, now, progress
        elif progress - self._mark >= LEAST_PROGRESS:
            self._moved, self._mark = now, progress
        is_short, timeout = self._budget.is_short(now), self._settings.client_timeout
        if now - (self._began if is_short else self._moved) <= timeout:
            return
        STALLED.inc()
        if unread:
            self.transport.abort()  # closing would wait for the client to read
        else:
            terms = (
                "since others need its room"
                if is_short
                else f"or {LEAST_PROGRESS:,} bytes more of it"
            )
            self._refuse(
                TooSlow(f"expected the rest of the request, {terms}, within {timeout:g} seconds")
            )

    def pause_writing(self) -> None:
        self._unread.hold(self.transport.get_write_buffer_size())
        super().pause_writing()

    def resume_writing(self) -> None:
        self._unread.release()
        self._wait = None
        super().resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._unread.release()
        super().connection_lost(exc)

    def _awaited(self) -> Hashable:
        """Name what the client has yet to send, if anything, differently for each message."""
        raise NotImplementedError

    def _refuse(self, problem: Problem) -> None:
        raise NotImplementedError
