"""Threads that join a caller in its work, while there are cores to spare."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Semaphore
from typing import TypeVar

Part = TypeVar("Part")


class Helpers:
    """However many callers there are, they have this many between them, and none waits for one."""

    def __init__(self, count: int) -> None:
        self._free = Semaphore(count)

    def share(self, work: Callable[[Part], None], parts: Sequence[Part]) -> None:
        remaining = iter(parts)

        def take_parts() -> None:
            for part in remaining:
                work(part)

        def help_out() -> None:
            try:
                take_parts()
            finally:
                self._free.release()

        # A pool for each call: its threads then have the caller's priority, and survive no fork.
        with ThreadPoolExecutor(len(parts)) as pool:
            helping: list[Future[None]] = []
            while len(helping) < len(parts) - 1 and self._free.acquire(blocking=False):
                helping.append(pool.submit(help_out))
            take_parts()
        for helper in helping:
            helper.result()
