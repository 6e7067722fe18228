"""Compiles plain loops with Numba, and keeps the machine code on disk for the next process.

Work on a few numbers costs NumPy microseconds, and work on many costs Python as much. A compiled
loop suits both, so one piece of code serves a lone step and a fleet.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = ("streams/*.py", "engine/slots.py")  # all that a compiled loop may call or refer to
_waiting: dict[Callable[..., Any], tuple[Callable[..., Any], bool]] = {}


def compiled(function: Function, releases_gil: bool = False) -> Function:
    """Compile a function when the first one is called, since importing Numba takes 0.4 s.

    It holds the GIL, and so is atomic among threads. Import it by name, not through its module.
    """

    @wraps(function)
    def first_call(*arguments: Any) -> Any:
        return _dispatchers()[first_call](*arguments)

    _waiting[first_call] = function, releases_gil
    return cast(Function, first_call)


compiled_without_gil = partial(compiled, releases_gil=True)


def _dispatchers() -> dict[Callable[..., Any], Any]:
    """Put Numba's dispatchers in the place of their stand-ins, where compiled callers look."""
    dispatchers = {stand_in: _dispatcher(*entry) for stand_in, entry in _waiting.items()}
    for function, _ in _waiting.values():
        for name, value in list(function.__globals__.items()):
            if callable(value) and hasattr(value, "__wrapped__") and value in dispatchers:
                function.__globals__[name] = dispatchers[value]
    return dispatchers


@cache
def _dispatcher(function: Callable[..., Any], releases_gil: bool) -> Any:
    from numba import njit

    dispatcher = njit(function, nogil=releases_gil, error_model="numpy")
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
