"""Counts the cores that this process can keep busy, and shares work among them."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath
from threading import Semaphore


def usable_cores(root: Path = Path("/")) -> int:
    """Count the cores within this process's CPU quota. A container sees all of its host's."""
    seen = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([seen or 1, *(math.ceil(quota) for quota in _quotas(root) if quota > 0)])


def _quotas(root: Path) -> Iterator[float]:
    """Yield the quota, in cores, of this process's control group and each above it that has one."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(OSError, ValueError):
                quota, period = " ".join((folder / file).read_text() for file in files).split()
                yield int(quota) / int(period)


class ThreadPool:
    """Lends up to `count` threads among all its callers. A caller that gets none works alone."""

    def __init__(self, count: int) -> None:
        self._free = Semaphore(count)

    def share[Part](self, work: Callable[[Part], None], parts: Sequence[Part]) -> None:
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
