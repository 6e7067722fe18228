"""Keeps the requests for one stream in arrival order."""

import asyncio
from collections.abc import Collection, Hashable

from tcn_service.limits import MOST_WAITING_TURNS
from tcn_service.problems import Overloaded


class Turns:
    """`async with turns.take(keys)` waits for every earlier taker of any of those keys.

    A taker joins all its queues at once and waits only for earlier ones, so none can deadlock.
    """

    def __init__(self) -> None:
        self._last: dict[Hashable, asyncio.Future[None]] = {}
        self._waiting: dict[Hashable, int] = {}

    def take(self, keys: Collection[Hashable]) -> "_Turn":
        return _Turn(self._last, self._waiting, keys)


class _Turn:
    def __init__(
        self,
        last: dict[Hashable, asyncio.Future[None]],
        waiting: dict[Hashable, int],
        keys: Collection[Hashable],
    ) -> None:
        self._last, self._waiting, self._keys = last, waiting, keys
        self._over: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    async def __aenter__(self) -> None:
        earlier = {key: self._last[key] for key in self._keys if key in self._last}
        if earlier and max(self._waiting.get(key, 0) for key in earlier) >= MOST_WAITING_TURNS:
            raise Overloaded(
                f"{MOST_WAITING_TURNS} requests are waiting for one stream already; "
                "wait for their replies, or send larger chunks"
            )
        self._last.update(dict.fromkeys(self._keys, self._over))
        if earlier:
            await self._wait_for(earlier)

    async def _wait_for(self, earlier: dict[Hashable, asyncio.Future[None]]) -> None:
        self._count(earlier, 1)
        try:
            await asyncio.wait({*earlier.values()})
        except asyncio.CancelledError:
            # Those behind must still wait for those in front.
            asyncio.gather(*earlier.values()).add_done_callback(self._end)
            raise
        finally:
            self._count(earlier, -1)

    def _count(self, keys: Collection[Hashable], change: int) -> None:
        for key in keys:
            if count := self._waiting.pop(key, 0) + change:
                self._waiting[key] = count

    async def __aexit__(self, *_: object) -> None:
        self._end()

    def _end(self, *_: object) -> None:
        self._over.set_result(None)
        for key in self._keys:
            if self._last.get(key) is self._over:
                del self._last[key]
