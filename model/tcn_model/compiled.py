"""Compiles plain loops with Numba, and keeps the machine code on disk for the next process.

Work on a few numbers costs NumPy microseconds, and work on many costs Python as much. A compiled
loop suits both, so one piece of code serves a lone step and a fleet.
"""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, cast

# All that a compiled loop may call or refer to.
_SOURCES = ("streams/*.py", "engine/slots.py", "framing.py", "data/time/grid.py")
_waiting: dict[Callable[..., Any], tuple[Callable[..., Any], bool, bool]] = {}


def compiled_with[Function: Callable[..., Any]](
    allocates: bool = False, releases_gil: bool = False
) -> Callable[[Function], Function]:
    """Compile a function when the first one is called, since importing Numba takes 0.4 s.

    One that holds the GIL is atomic among threads. One that makes no array or list needs no
    reference counts, which would cost as much as its work.
    """

    def stand_in_for(function: Function) -> Function:
        @wraps(function)
        def first_call(*arguments: Any) -> Any:
            return _dispatchers()[first_call](*arguments)

        _waiting[first_call] = function, allocates, releases_gil
        return cast(Function, first_call)

    return stand_in_for


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    return compiled_with()(function)


def _dispatchers() -> dict[Callable[..., Any], Any]:
    """Put Numba's dispatchers in the place of their stand-ins, throughout this package."""
    dispatchers = {stand_in: _dispatcher(*entry) for stand_in, entry in _waiting.items()}
    for module in [one for name, one in sys.modules.copy().items() if name.startswith(__package__)]:
        for name, value in list(vars(module).items()):
            if isinstance(value, FunctionType) and value in dispatchers:
                setattr(module, name, dispatchers[value])
    return dispatchers


@cache
def _dispatcher(function: Callable[..., Any], allocates: bool, releases_gil: bool) -> Any:
    from numba import njit

    dispatcher = njit(function, _nrt=allocates, nogil=releases_gil, error_model="numpy")
    with suppress(RuntimeError):  # there is no cache to read, and nowhere to write one
        dispatcher._cache = _cache_class()(function)
    return dispatcher


@cache
def _cache_class() -> Any:
    """Numba's own cache needs a writable folder even to read, and misses a change in a callee."""
    from numba.core import caching

    files = sorted(file for one in _SOURCES for file in Path(__file__).parent.glob(one))
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).digest()

    class Installed(caching.InTreeCacheLocator):  # type: ignore[misc]
        def ensure_cache_path(self) -> None:
            if not any(Path(self.get_cache_path()).glob("*.nbi")):
                super().ensure_cache_path()

    class Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = caching.UserProvidedCacheLocator, Installed, caching.UserWideCacheLocator

        def __init__(self, function: Callable[..., Any]) -> None:
            super().__init__(function)
            self.locator.get_source_stamp = lambda: digest

    class Cache(caching.FunctionCache):  # type: ignore[misc]
        _impl_class = Files

        def save_overload(self, signature: Any, code: Any) -> None:
            with suppress(OSError):
                super().save_overload(signature, code)

    return Cache
