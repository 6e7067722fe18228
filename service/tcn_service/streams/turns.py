"""Keeps the requests for one stream in arrival order."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Collection, Hashable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tcn_service.limits import MOST_WAITING_TURNS
from tcn_service.problems import Overloaded


@dataclass(slots=True)
class _Waiter:
    keys: Collection[Hashable]
    missing: int  # of those keys
    has_all: asyncio.Future[None]


class Turns:
    """A taker gets its keys once every earlier taker of any of them has given them back.

    It joins all its queues at once and waits only for earlier takers, so none can deadlock.
    """

    def __init__(self) -> None:
        self._taken: set[Hashable] = set()
        self._queues: dict[Hashable, deque[_Waiter]] = {}

    @asynccontextmanager
    async def take(self, keys: Collection[Hashable]) -> AsyncIterator[None]:
        if not self.take_if_free(keys):
            await self.wait_for(keys)
        try:
            yield
        finally:
            self.give_back(keys)

    def take_if_free(self, keys: Collection[Hashable]) -> bool:
        if is_free := self._taken.isdisjoint(keys):
            self._taken.update(keys)
        return is_free

    async def wait_for(self, keys: Collection[Hashable]) -> None:
        """Take keys of which some are not free."""
        busy = self._taken.intersection(keys)
        if any(len(self._queues.get(key, ())) >= MOST_WAITING_TURNS for key in busy):
            raise Overloaded(
                f"{MOST_WAITING_TURNS} requests are waiting for one stream already; "
                "wait for their replies, or send larger chunks"
            )
        waiter = _Waiter(keys, len(busy), asyncio.get_running_loop().create_future())
        self._taken.update(keys)
        for key in busy:
            self._queues.setdefault(key, deque()).append(waiter)
        try:
            await asyncio.shield(waiter.has_all)
        except asyncio.CancelledError:  # those behind must still wait for those in front
            waiter.has_all.add_done_callback(lambda _: self.give_back(keys))
            raise

    def give_back(self, keys: Collection[Hashable]) -> None:
        self._taken.difference_update(keys)
        for key in filter(self._queues.__contains__, keys) if self._queues else ():
            self._pass_on(key)

    def _pass_on(self, key: Hashable) -> None:
        waiter = self._queues[key].popleft()
        if not self._queues[key]:
            del self._queues[key]
        self._taken.add(key)
        waiter.missing -= 1
        if not waiter.missing:
            waiter.has_all.set_result(None)
