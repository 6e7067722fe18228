"""Runs all that touches the GPU on one thread.

ONNX Runtime keeps a CUDA graph for the thread that captured it, and a capture fails if any other
thread allocates or frees device memory meanwhile. So whatever holds such memory is made, used and
dropped here.
"""

import weakref
from collections.abc import Callable
from functools import cache, partial
from queue import SimpleQueue
from threading import Thread
from typing import Any, cast

Outcomes = SimpleQueue[tuple[Any, BaseException | None]]
Jobs = SimpleQueue[tuple[Callable[[], Any], Outcomes]]


def confine[T](make: Callable[[], T]) -> T:
    """Call `make` on the device's thread, and give a proxy whose methods run there too."""
    return cast(T, _Confined(_call(make)))


class _Confined:
    def __init__(self, target: Any) -> None:
        self._target = target
        # The last reference goes to the thread. Unlike an executor, a queue is safe in a finalizer.
        farewell = weakref.finalize(self, _jobs().put, (partial(id, target), Outcomes()))
        farewell.atexit = False

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        return partial(_call, found) if callable(found) else found


def _call[T](function: Callable[..., T], *arguments: Any) -> T:
    outcomes = Outcomes()
    _jobs().put((partial(function, *arguments), outcomes))
    result, error = outcomes.get()
    if error:
        raise error
    return cast(T, result)


@cache
def _jobs() -> Jobs:
    jobs = Jobs()
    Thread(target=_work, args=[jobs], name="device", daemon=True).start()
    return jobs


def _work(jobs: Jobs) -> None:
    while True:
        _do(*jobs.get())


def _do(job: Callable[[], Any], outcomes: Outcomes) -> None:
    try:
        outcomes.put((job(), None))
    except BaseException as error:
        outcomes.put((None, error))
