"""The shared store, with this process's copies of the streams that it has seen.

A copy is always a state that the stream once had. Appends start from it without asking, since the
store refuses a commit from any state but the present one.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from tcn_service.problems import TooManyStreams
from tcn_service.streams.shelf import Shelf
from tcn_service.streams.state import Commit, StreamKey, StreamState
from tcn_service.streams.store import SWEEP_SIZE, Page, StoreLimits, Sweep
from tcn_service.streams.valkey import layout
from tcn_service.streams.valkey.layout import Arguments, Outcome, identifier
from tcn_service.streams.valkey.link import Link, Operation

_MOST_PAGE_BYTES = 2**22


class SharedStore:
    def __init__(self, url: str, limits: StoreLimits) -> None:
        self._limits = limits
        self._copies = Shelf()
        self._link = link = Link(url, limits)
        self._create = link.operation("create", 12)
        self._replace = link.operation("replace", 13)
        self._append = link.operation("append", 11)
        self._read = link.operation("read", 2, "no-writes")
        self._model_file = link.operation("model_file", 1, "no-writes")
        self._delete = link.operation("delete", 1, "allow-oom")
        self._page = link.operation("page", 4, "allow-oom")
        self._sweep = link.operation("sweep", 2, "allow-oom")
        self._sweep_cursor = b"0"
        self._uploading = asyncio.Lock()

    async def create(
        self, key: StreamKey, state: StreamState, model_file: bytes, replace: bool = False
    ) -> StreamState:
        outcome = await self._put(self._create, (b"%d" % replace,), key, state, model_file)
        return state if outcome == Outcome.DONE else self._keep(key, layout.read_state(*outcome))

    async def replace(
        self, key: StreamKey, old: StreamState, new: StreamState, model_file: bytes
    ) -> bool:
        renews = new.offset > old.offset
        condition = layout.position(old), b"%d" % renews
        if await self._put(self._replace, condition, key, new, model_file) != Outcome.DONE:
            self._copies.pop(key)
            return False
        if not renews:
            new.expires_at = old.expires_at
        return True

    def recall(self, keys: Sequence[StreamKey]) -> list[StreamState | None]:
        return list(map(self._copies.get, keys))

    async def read(self, keys: Sequence[StreamKey]) -> list[StreamState | None]:
        copies = self.recall(keys)
        known = [layout.position(copy) if copy else b"" for copy in copies]
        _, records = await self._read(
            [(identifier(*key), at) for key, at in zip(keys, known, strict=True)]
        )
        return list(map(self._refresh, keys, copies, records))

    async def append(self, commits: Sequence[Commit]) -> list[bool | TooManyStreams]:
        renewed, outcomes = await self._append(list(map(layout.write_commit, commits)))
        expires_at, done = layout.seconds(renewed), int(Outcome.DONE)
        results: list[bool | TooManyStreams] = []
        for commit, outcome in zip(commits, outcomes, strict=True):
            if outcome == done:
                self._copies.apply(commit, commit.growth)
                commit.state.expires_at = expires_at
                results.append(True)
            elif outcome == Outcome.TOO_MANY_BYTES:
                results.append(self._limits.too_many_bytes(commit.growth))
            else:
                self._copies.pop(commit.key)
                results.append(False)
        return results

    async def page(self, name: str, prefix: str, after: str, most: int) -> Page:
        start = identifier(name, prefix)
        item = start, after.encode(), b"%d" % most, b"%d" % _MOST_PAGE_BYTES
        renewed, [(records, last)] = await self._page([item])
        streams = [(id_[len(start) :].decode(), layout.read_state(*rest)) for id_, *rest in records]
        return Page(streams, last[len(start) :].decode() or None, layout.seconds(renewed))

    async def delete(self, key: StreamKey) -> StreamState | None:
        self._copies.pop(key)
        record = await self._delete.one(identifier(*key))
        return layout.read_state(*record) if record else None

    async def model_file(self, name: str, version: str) -> bytes | None:
        return await self._model_file.one(identifier(name, version)) or None

    async def sweep(self) -> Sweep:
        dropped = len(self._copies.sweep(time.time()))
        swept = await self._sweep.one(b"%d" % SWEEP_SIZE, self._sweep_cursor)
        expired, open_streams, examined, self._sweep_cursor = swept
        return Sweep(expired, open_streams, max(dropped, examined) < SWEEP_SIZE)

    async def aclose(self) -> None:
        await self._link.client.aclose()

    async def _put(
        self,
        operation: Operation,
        condition: Arguments,
        key: StreamKey,
        state: StreamState,
        model_file: bytes,
    ) -> Any:
        """Write a whole state, and give the operation's outcome unless a limit refused it."""
        model = identifier(key[0], state.version)
        item = identifier(*key), *condition, *layout.write_state(state), model
        renewed, [outcome] = await operation([(*item, b"")])
        if outcome == Outcome.NEEDS_MODEL:
            # Many streams may open at once on a new version; one of them sends its file.
            if self._uploading.locked():
                async with self._uploading:
                    pass
                return await self._put(operation, condition, key, state, model_file)
            async with self._uploading:
                renewed, [outcome] = await operation([(*item, model_file)])
        match outcome:
            case Outcome.TOO_MANY_STREAMS:
                raise self._limits.too_many_streams()
            case Outcome.TOO_MANY_BYTES:
                raise self._limits.too_many_bytes(state.size)
            case Outcome.DONE:
                state.expires_at = layout.seconds(renewed)
                self._keep(key, state)
        return outcome

    def _refresh(self, key: StreamKey, copy: StreamState | None, record: Any) -> StreamState | None:
        if record == Outcome.MISSING:
            self._copies.pop(key)
            return None
        if record == Outcome.DONE:  # it is where the copy says, so the copy's cache holds
            return copy
        return self._keep(key, layout.read_state(*record))

    def _keep(self, key: StreamKey, state: StreamState) -> StreamState:
        """Streams that were closed elsewhere leave copies here, so those need a bound too."""
        copies, limits = self._copies, self._limits
        copies.put(key, state)
        while len(copies) > limits.streams or copies.bytes > limits.bytes:
            copies.pop_oldest()
        return state
