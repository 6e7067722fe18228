"""Streams in this process's memory. They end with the process."""

import time
from collections.abc import Callable, Sequence

from tcn_service.problems import TooManyStreams
from tcn_service.streams.shelf import Shelf
from tcn_service.streams.state import Commit, StreamKey, StreamState
from tcn_service.streams.store import SWEEP_SIZE, StoreLimits, Sweep


class MemoryStore:
    def __init__(self, limits: StoreLimits, clock: Callable[[], float] = time.time) -> None:
        self._limits = limits
        self._clock = clock
        self._streams = Shelf()
        self._files: dict[tuple[str, str], bytes] = {}  # by name and version
        self._file_expiry: dict[tuple[str, str], float] = {}

    async def create(
        self, key: StreamKey, state: StreamState, model_file: bytes, replace: bool = False
    ) -> StreamState:
        now, limits, held = self._clock(), self._limits, self._streams.get(key)
        if held and held.expires_at > now and not replace:
            return held
        if not held and len(self._streams) >= limits.streams:
            raise limits.too_many_streams()
        if self._streams.bytes - (held.size if held else 0) + state.size > limits.bytes:
            raise limits.too_many_bytes(state.size)
        self._streams.put(key, state)
        self._files[key[0], state.version] = model_file
        self._renew(key, state, now)
        return state

    def recall(self, keys: Sequence[StreamKey]) -> list[StreamState | None]:
        now = self._clock()
        return [
            state if state and state.expires_at > now else None
            for state in map(self._streams.get, keys)
        ]

    async def read(self, keys: Sequence[StreamKey]) -> list[StreamState | None]:
        return self.recall(keys)

    async def append(self, commits: Sequence[Commit]) -> list[bool | TooManyStreams]:
        now = self._clock()
        return [self._apply(commit, now) for commit in commits]

    async def delete(self, key: StreamKey) -> StreamState | None:
        [live] = self.recall([key])
        return live and self._streams.pop(key)

    async def model_file(self, name: str, version: str) -> bytes | None:
        return self._files.get((name, version))

    async def sweep(self) -> Sweep:
        now = self._clock()
        for file in [file for file, expiry in self._file_expiry.items() if expiry <= now]:
            del self._files[file], self._file_expiry[file]
        expired = self._streams.sweep(now)
        return Sweep(expired, len(self._streams), expired < SWEEP_SIZE)

    async def aclose(self) -> None:
        """There is nothing to let go of."""

    def _apply(self, commit: Commit, now: float) -> bool | TooManyStreams:
        state = commit.state
        if self._streams.get(commit.key) is not state or state.expires_at <= now:
            return False
        if commit.last.trace and self._streams.bytes + commit.growth > self._limits.bytes:
            return self._limits.too_many_bytes(commit.growth)
        self._streams.apply(commit)
        self._renew(commit.key, state, now)
        return True

    def _renew(self, key: StreamKey, state: StreamState, now: float) -> None:
        state.expires_at = self._file_expiry[key[0], state.version] = now + self._limits.ttl
