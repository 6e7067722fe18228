"""Keeps the requests for one stream in arrival order."""

import asyncio
from collections.abc import Collection, Hashable


class Turns:
    """`async with turns.take(keys)` waits for every earlier taker of any of those keys.

    A taker joins all its queues at once and waits only for earlier ones, so none can deadlock.
    """

    def __init__(self) -> None:
        self._last: dict[Hashable, asyncio.Future[None]] = {}

    def take(self, keys: Collection[Hashable]) -> "_Turn":
        return _Turn(self._last, keys)


class _Turn:
    def __init__(self, last: dict[Hashable, asyncio.Future[None]], keys: Collection[Hashable]):
        self._last = last
        self._keys = keys
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def __aenter__(self) -> None:
        earlier = {self._last[key] for key in self._keys if key in self._last}
        self._last.update(dict.fromkeys(self._keys, self._over))
        if earlier:
            try:
                await asyncio.wait(earlier)
            except asyncio.CancelledError:
                # Those behind must still wait for those in front.
                asyncio.gather(*earlier).add_done_callback(self._end)
                raise

    async def __aexit__(self, *_: object) -> None:
        self._end()

    def _end(self, *_: object) -> None:
        self._over.set_result(None)
        for key in self._keys:
            if self._last.get(key) is self._over:
                del self._last[key]
