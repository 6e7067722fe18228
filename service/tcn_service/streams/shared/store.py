"""The shared store, with this process's copies of the streams that it has seen.

A copy is always a state that the stream once had. Appends start from it without asking, since the
store refuses a commit from any state but the present one.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

from tcn_service.problems import TooManyStreams
from tcn_service.streams.shared import layout
from tcn_service.streams.shared.layout import Outcome, identifier
from tcn_service.streams.shared.link import Link
from tcn_service.streams.shelf import Shelf
from tcn_service.streams.state import Commit, StreamKey, StreamState
from tcn_service.streams.store import SWEEP_SIZE, StoreLimits, Sweep


class SharedStore:
    def __init__(self, url: str, limits: StoreLimits) -> None:
        self._limits = limits
        self._copies = Shelf()
        self._link = link = Link(url, limits)
        self._create = link.operation("create", 10)
        self._append = link.operation("append", 9)
        self._read = link.operation("read", 2, "no-writes")
        self._model_file = link.operation("model_file", 1, "no-writes")
        self._delete = link.operation("delete", 1, "allow-oom")
        self._sweep = link.operation("sweep", 1, "allow-oom")
        self._uploading = asyncio.Lock()

    async def create(
        self, key: StreamKey, state: StreamState, model_file: bytes, replace: bool = False
    ) -> StreamState:
        model = identifier(key[0], state.version)
        item = identifier(*key), b"%d" % replace, *layout.write_state(state), model
        renewed, [outcome] = await self._create([(*item, b"")])
        if outcome == Outcome.NEEDS_MODEL:
            # Many streams may open at once on a new version; one of them sends its file.
            if self._uploading.locked():
                async with self._uploading:
                    pass
                return await self.create(key, state, model_file, replace)
            async with self._uploading:
                renewed, [outcome] = await self._create([(*item, model_file)])
        match outcome:
            case Outcome.TOO_MANY_STREAMS:
                raise self._limits.too_many_streams()
            case Outcome.TOO_MANY_BYTES:
                raise self._limits.too_many_bytes(state.size)
            case Outcome.DONE:
                state.expires_at = layout.seconds(renewed)
                return self._keep(key, state)
        return self._keep(key, layout.read_state(outcome))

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
                self._copies.apply(commit)
                commit.state.expires_at = expires_at
                results.append(True)
            elif outcome == Outcome.TOO_MANY_BYTES:
                results.append(self._limits.too_many_bytes(commit.growth))
            else:
                self._copies.pop(commit.key)
                results.append(False)
        return results

    async def delete(self, key: StreamKey) -> StreamState | None:
        self._copies.pop(key)
        record = await self._delete.one(identifier(*key))
        return layout.read_state(record) if record else None

    async def model_file(self, name: str, version: str) -> bytes | None:
        return await self._model_file.one(identifier(name, version)) or None

    async def sweep(self) -> Sweep:
        dropped = self._copies.sweep(time.time())
        expired, open_streams, examined = await self._sweep.one(b"%d" % SWEEP_SIZE)
        return Sweep(expired, open_streams, max(dropped, examined) < SWEEP_SIZE)

    async def aclose(self) -> None:
        await self._link.client.aclose()

    def _refresh(self, key: StreamKey, copy: StreamState | None, record: Any) -> StreamState | None:
        if record == Outcome.MISSING:
            self._copies.pop(key)
            return None
        if record == Outcome.DONE:  # it is where the copy says, so the copy's cache holds
            return copy
        return self._keep(key, layout.read_state(record))

    def _keep(self, key: StreamKey, state: StreamState) -> StreamState:
        """Streams that were closed elsewhere leave copies here, so those need a bound too."""
        copies, limits = self._copies, self._limits
        copies.put(key, state)
        while len(copies) > limits.streams or copies.bytes > limits.bytes:
            copies.pop_oldest()
        return state
