"""The parts of a running server, put together."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

from tcn_model.engine.cores import usable_cores
from tcn_model.warm_up import warm_up
from tcn_service.budget import Budget
from tcn_service.models.memory import fit_caches, memory_in_use
from tcn_service.models.registry import Registry
from tcn_service.models.versions import Versions
from tcn_service.problems import Overloaded
from tcn_service.scheduler import Scheduler
from tcn_service.settings import Settings
from tcn_service.streams.fleet import Streams
from tcn_service.streams.memory import MemoryStore
from tcn_service.streams.store import StoreLimits, StreamStore
from tcn_service.streams.valkey.store import ValkeyStore
from tcn_service.telemetry import metrics

_CHORE_INTERVAL = 0.5  # seconds
_IDLE_VERSION_SECONDS = 60  # after which an earlier version is unloaded, until it is needed again

log = logging.getLogger(__name__)


class Service:
    def __init__(self, registry: Registry, settings: Settings) -> None:
        warm_up()
        self.registry = registry
        self.settings = settings
        self.budget = Budget(settings.max_pending_bytes)
        self.is_stopping = False
        self.scheduler = Scheduler(settings.max_queue_seconds, settings.threads or usable_cores())
        keys = max(1, len(set(settings.api_keys)))
        limits = StoreLimits(
            settings.stream_ttl, settings.max_streams, settings.max_stream_bytes, keys
        )
        self._store: StreamStore = (
            ValkeyStore(settings.state_url, limits) if settings.state_url else MemoryStore(limits)
        )
        self._versions = Versions(
            registry, self._store.model_file, min(limits.ttl, _IDLE_VERSION_SECONDS)
        )
        self.streams = Streams(
            registry, self._versions, self.scheduler, self._store, settings.max_window
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Do the chores in the background, and let go of the store at the end."""
        refresh = partial(self.registry.refresh, self._versions.retire)
        chores = self._expire_streams, refresh, self._free_memory
        tasks = [asyncio.create_task(_repeat(chore)) for chore in chores]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self._store.aclose()

    async def _expire_streams(self) -> None:
        with suppress(Overloaded):  # the store reports its own outages
            while True:
                sweep = await self._store.sweep()
                metrics.OPEN_STREAMS.set(sweep.open)
                metrics.EXPIRED_STREAMS.inc(sweep.expired)
                if sweep.is_complete:
                    return
                await asyncio.sleep(0)

    async def _free_memory(self) -> None:
        self._versions.unload_idle()
        fit_caches(self._versions.loaded(), memory_in_use())


async def _repeat(chore: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await chore()
        except Exception:
            log.exception("A background task failed, and will be tried again.")
        await asyncio.sleep(_CHORE_INTERVAL)
