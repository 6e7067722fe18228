"""Threads for long work, which let the event loop go first, so that streams don't wait for it."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

_NICENESS = 10
_LONGEST_TURN = 0.0005  # seconds


def background_threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, initializer=_give_way)


def shorten_turns() -> None:
    """The loop waits this long for the GIL after each system call; Python's default is 5 ms."""
    sys.setswitchinterval(_LONGEST_TURN)


def _give_way() -> None:
    if sys.platform == "linux":  # elsewhere this would slow the whole process
        os.nice(_NICENESS)
