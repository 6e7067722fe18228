"""Runs the operations of `operations.lua`, each round trip for all the callers that are waiting."""

import asyncio
import logging
import struct
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from itertools import chain, islice
from time import monotonic
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.commands.core import AsyncScript
from redis.exceptions import OutOfMemoryError, RedisError, ResponseError

from tcn_model import TCNError
from tcn_service.problems import Overloaded
from tcn_service.streams.store import StoreLimits
from tcn_service.streams.valkey.layout import Arguments

_TIMEOUT = 3.0  # seconds; the URL may give its own `socket_timeout`
_PAUSE = 0.25  # seconds after a failure in which calls are refused untried, so that none queue up
_MOST_ITEMS = 2048  # in a round trip for several callers
_OPERATIONS = files(__package__).joinpath("operations.lua").read_text()

_UNAVAILABLE = (
    "the store of streams did not answer, so this may or may not have been stored; "
    "try again shortly, giving an append its `offset`"
)
_FULL = "the store of streams is out of memory, and this was not stored; try again shortly"
_DENIED = (
    "the store of streams denies this server a command; its user needs `+@all -@dangerous +info`"
)

log = logging.getLogger(__name__)


class StateUrlError(TCNError):
    """The store's URL can't be used. The URL may hold a password, so no message repeats it."""


class Results(NamedTuple):
    renewed: bytes  # the expiry of the streams that were written to
    each: list[Any]


class Link:
    def __init__(self, url: str, limits: StoreLimits) -> None:
        try:
            parts = urlsplit(url)
            if "@" in url and "@" not in parts.netloc:
                raise ValueError("a part of the password would pass for the host, and be logged")
            if parts.scheme != "unix":
                int(parts.path.strip("/") or 0)  # the client takes any other name for database 0
            self.client = Redis.from_url(
                url,
                protocol=2,
                socket_timeout=_TIMEOUT,
                socket_connect_timeout=_TIMEOUT,
                # A second try would find its own first one, and take that for another writer's.
                retry=Retry(NoBackoff(), 0),
            )
            self.client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except ValueError, TypeError, RedisError:
            raise StateUrlError(
                "--state-url: expected redis://[[USER]:PASSWORD@]HOST[:PORT][/NUMBER], the same "
                "with rediss://, or unix://PATH; percent-encode any punctuation in the password"
            ) from None
        self._limits = round(limits.ttl * 1000), limits.streams, limits.bytes, limits.keys
        self._paused_until = 0.0
        self._tells_settings = True
        self._faults: dict[str, str] = {}  # by operation

    def operation(self, name: str, width: int, flags: str = "") -> Operation:
        """`width` counts an item's arguments. Without flags, a full store refuses it whole."""
        source = f"#!lua flags={flags}\n{_OPERATIONS}return for_each_item({name}, {width})\n"
        return Operation(self, name, self.client.register_script(source))

    async def run(self, name: str, script: AsyncScript, items: Sequence[Arguments]) -> Results:
        if monotonic() < self._paused_until:
            raise Overloaded(_UNAVAILABLE)
        # As two strings, since the client takes longer over each argument than the store does.
        arguments = list(chain.from_iterable(items))
        lengths = struct.pack(f"<{len(arguments)}I", *map(len, arguments))
        try:
            results = Results(*await script(args=[*self._limits, lengths, b"".join(arguments)]))
        except (RedisError, OSError) as error:
            if not isinstance(error, ResponseError):
                self._paused_until = monotonic() + _PAUSE
            if not isinstance(error, OutOfMemoryError):
                await self._reconnect()
            fault = str(error).partition(", with args")[0]  # an unknown command is quoted back
            if self._faults.get(name) != fault:
                self._faults[name] = fault
                log.error("The store of streams failed to %s: %s", name, fault)
            reason = _FULL if isinstance(error, OutOfMemoryError) else _UNAVAILABLE
            raise Overloaded(
                _DENIED if "can't run" in fault or "ACL" in fault else reason
            ) from None
        if self._faults.pop(name, None):
            log.info("The store of streams can %s again.", name)
        return results

    async def is_durable(self) -> bool:
        """Whether the store puts each write on disk before it answers, as far as it will say."""
        if not self._tells_settings or monotonic() < self._paused_until:
            return False
        try:
            settings = await self.client.config_get("appendonly", "appendfsync")
        except (RedisError, OSError) as error:
            self._tells_settings = not isinstance(error, ResponseError)
            return False
        return bool(settings == {"appendonly": "yes", "appendfsync": "always"})

    async def _reconnect(self) -> None:
        """Drop every connection, each once it is idle, so that the address is looked up again.

        After a failover they all lead to the old primary, which may keep them open and refuse.
        """
        pool = self.client.connection_pool
        await pool.update_active_connections_for_reconnect()  # type: ignore[no-untyped-call]
        with suppress(RedisError, OSError):
            await pool.disconnect(inuse_connections=False)


class _Call(NamedTuple):
    items: Sequence[Arguments]
    done: asyncio.Future[Results]


class Operation:
    """Sends in one round trip whatever queued during the last one.

    The store stops once its reply is large, so a call may get results for only its first items.
    """

    def __init__(self, link: Link, name: str, script: AsyncScript) -> None:
        self._link = link
        self._name = name
        self._script = script
        self._waiting: deque[_Call] = deque()
        self._draining: asyncio.Task[None] | None = None

    def __call__(self, items: Sequence[Arguments]) -> asyncio.Future[Results]:
        call = _Call(items, asyncio.get_running_loop().create_future())
        self._waiting.append(call)
        if self._draining is None:
            self._draining = asyncio.create_task(self._drain())
        return call.done

    async def one(self, *arguments: bytes) -> Any:
        return (await self([arguments])).each[0]

    async def _drain(self) -> None:
        try:
            while self._waiting:
                calls, items = [], list[Arguments]()
                while self._waiting and len(items) < _MOST_ITEMS:
                    calls.append(self._waiting.popleft())
                    items += calls[-1].items
                await self._run(calls, items)
        finally:
            self._draining = None

    async def _run(self, calls: list[_Call], items: list[Arguments]) -> None:
        try:
            renewed, each = await self._link.run(self._name, self._script, items)
        except Exception as error:
            for call in calls:
                if not call.done.cancelled():
                    call.done.set_exception(error)
            return
        results, unanswered = iter(each), []
        for call in calls:
            own = list(islice(results, len(call.items)))
            if call.items and not own:
                unanswered.append(call)
            elif not call.done.cancelled():
                call.done.set_result(Results(renewed, own))
        self._waiting.extendleft(reversed(unanswered))
