"""Gives memory back: large blocks at once, and stream caches when it is short. Streams stay."""

import ctypes
import logging
import platform
from collections.abc import Iterable
from pathlib import Path

from tcn_model import Model

_SHORT, _AMPLE = 0.85, 0.6  # shares of the limit
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from glibc's malloc.h

log = logging.getLogger(__name__)


def return_freed_memory() -> None:
    """Left alone, glibc keeps each thread's peak for that thread, long after a flood has passed."""
    if platform.libc_ver()[0] == "glibc":
        set_option = ctypes.CDLL(None).mallopt
        set_option(_M_MMAP_THRESHOLD, 2**22)
        set_option(_M_TRIM_THRESHOLD, 2**25)
        set_option(_M_ARENA_MAX, 1)


def memory_in_use(cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    """The share of the control group's limit that the kernel can't reclaim; 0 without a limit."""
    try:
        limit = int((cgroup / "memory.max").read_text())
        counts = dict(line.split() for line in (cgroup / "memory.stat").read_text().splitlines())
    except OSError, ValueError:  # the limit may be "max"
        return 0
    return (int(counts["anon"]) + int(counts["shmem"])) / limit


def fit_caches(models: Iterable[Model], in_use: float) -> None:
    for model in models:
        if in_use > _SHORT and model.engine.shrink_caches():
            log.warning("Memory is %.0f%% used; dropped caches of %s.", 100 * in_use, model.version)
        elif in_use < _AMPLE:
            model.engine.stepper.double_limit()
