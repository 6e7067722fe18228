"""Threads that join a caller in its work, while there are cores to spare."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Semaphore
from typing import TypeVar

Part = TypeVar("Part")


class ThreadPool:
    """Lends up to `count` threads among all its callers. A caller that gets none works alone."""

    def __init__(self, count: int) -> None:
        self._free = Semaphore(count)

    def share(self, work: Callable[[Part], None], parts: Sequence[Part]) -> None:
        """Do the work on every part, in this thread and in any that are free."""
        remaining = iter(parts)

        def take_parts() -> None:
            for part in remaining:
                work(part)

        def join_in() -> None:
            try:
                take_parts()
            finally:
                self._free.release()

        # A pool for each call: its threads then have the caller's priority, and survive no fork.
        with ThreadPoolExecutor(len(parts)) as pool:
            joined: list[Future[None]] = []
            while len(joined) < len(parts) - 1 and self._free.acquire(blocking=False):
                joined.append(pool.submit(join_in))
            take_parts()
        for outcome in joined:
            outcome.result()
