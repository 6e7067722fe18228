"""Streams in this process's memory. They end with the process."""

import time
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Sequence

from tcn_service.problems import TooManyStreams
from tcn_service.streams.shelf import Shelf
from tcn_service.streams.state import Commit, StreamKey, StreamState
from tcn_service.streams.store import SWEEP_SIZE, Page, StoreLimits, Sweep


class MemoryStore:
    def __init__(self, limits: StoreLimits, clock: Callable[[], float] = time.time) -> None:
        self._limits = limits
        self._clock = clock
        self._streams = Shelf()
        self._ids: dict[tuple[str, str], list[str]] = {}  # sorted, by name and owner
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
        if not held:
            group, stream = _split(key)
            insort(self._ids.setdefault(group, []), stream)
        self._streams.put(key, state)
        self._keep_file(key, state, model_file, now)
        state.expires_at = now + limits.ttl
        return state

    async def replace(
        self, key: StreamKey, old: StreamState, new: StreamState, model_file: bytes
    ) -> bool:
        if self.recall([key])[0] is not old:
            return False
        if new.offset > old.offset:
            await self.create(key, new, model_file, replace=True)
            return True
        if self._streams.bytes - old.size + new.size > self._limits.bytes:
            raise self._limits.too_many_bytes(new.size - old.size)
        self._streams.swap(key, new)
        self._keep_file(key, new, model_file, self._clock())
        new.expires_at = old.expires_at
        return True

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
        streams, renewed = self._streams, now + self._limits.ttl
        results: list[bool | TooManyStreams] = []
        for commit in commits:
            state, growth = commit.state, commit.growth
            if streams.get(commit.key) is not state or state.expires_at <= now:
                results.append(False)
            elif growth > 0 and streams.bytes + growth > self._limits.bytes:
                results.append(self._limits.too_many_bytes(growth))
            else:
                streams.apply(commit, growth)
                state.expires_at = self._file_expiry[commit.key[0], state.version] = renewed
                results.append(True)
        return results

    async def page(self, name: str, prefix: str, after: str, most: int) -> Page:
        ids = self._ids.get((name, prefix), [])
        first = bisect_right(ids, after)
        chosen = ids[first : first + most]
        states = self.recall([(name, prefix + stream) for stream in chosen])
        live = [(stream, state) for stream, state in zip(chosen, states, strict=True) if state]
        has_more = first + most < len(ids)
        return Page(live, chosen[-1] if has_more else None, self._clock() + self._limits.ttl)

    async def delete(self, key: StreamKey) -> StreamState | None:
        [live] = self.recall([key])
        if live:
            self._streams.pop(key)
            self._unlist(key)
        return live

    async def model_file(self, name: str, version: str) -> bytes | None:
        return self._files.get((name, version))

    async def sweep(self) -> Sweep:
        now = self._clock()
        for file in [file for file, expiry in self._file_expiry.items() if expiry <= now]:
            del self._files[file], self._file_expiry[file]
        expired = self._streams.sweep(now)
        for key in expired:
            self._unlist(key)
        return Sweep(len(expired), len(self._streams), len(expired) < SWEEP_SIZE)

    async def aclose(self) -> None:
        """There is nothing to let go of."""

    def _keep_file(self, key: StreamKey, state: StreamState, content: bytes, now: float) -> None:
        self._files[key[0], state.version] = content
        self._file_expiry[key[0], state.version] = now + self._limits.ttl

    def _unlist(self, key: StreamKey) -> None:
        group, stream = _split(key)
        ids = self._ids[group]
        del ids[bisect_left(ids, stream)]


def _split(key: StreamKey) -> tuple[tuple[str, str], str]:
    """The model's name with the owner's prefix, and the id as its owner knows it."""
    owner, slash, stream = key[1].rpartition("/")
    return (key[0], owner + slash), stream
