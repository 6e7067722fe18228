"""Streams in this process's memory. They end with the process."""

import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from itertools import islice, takewhile

from tcn_service.problems import TooManyStreams
from tcn_service.streams.store import Commit, StreamKey, StreamState

_SWEEP_SIZE = 500


class MemoryStore:
    def __init__(self, ttl: float, capacity: int, clock: Callable[[], float] = time.time) -> None:
        self._ttl = ttl
        self._capacity = capacity
        self._clock = clock
        self._streams: OrderedDict[StreamKey, StreamState] = OrderedDict()  # next to expire first

    async def create(self, key: StreamKey, state: StreamState) -> StreamState:
        now = self._clock()
        if live := self._live(key, now):
            return live
        if key not in self._streams and len(self._streams) >= self._capacity:
            raise TooManyStreams(
                f"the limit of {self._capacity} open streams is reached; "
                "close some, or raise --max-streams"
            )
        self._streams[key] = state
        self._renew(key, state, now)
        return state

    async def read(self, keys: Sequence[StreamKey]) -> list[StreamState | None]:
        now = self._clock()
        return [self._live(key, now) for key in keys]

    async def append(self, commits: Sequence[Commit]) -> list[bool]:
        now = self._clock()
        return [self._apply(commit, now) for commit in commits]

    async def delete(self, key: StreamKey) -> StreamState | None:
        live = self._live(key, self._clock())
        return live and self._streams.pop(key)

    async def sweep(self) -> list[tuple[StreamKey, StreamState]]:
        now = self._clock()
        oldest = islice(self._streams.items(), _SWEEP_SIZE)
        expired = list(takewhile(lambda entry: entry[1].expires_at <= now, oldest))
        for key, _ in expired:
            del self._streams[key]
        return expired

    def _live(self, key: StreamKey, now: float) -> StreamState | None:
        state = self._streams.get(key)
        return state if state and state.expires_at > now else None

    def _apply(self, commit: Commit, now: float) -> bool:
        key, epoch, offset, steps, digest, reply = commit
        state = self._live(key, now)
        if state is None or state.epoch != epoch or state.offset != offset:
            return False
        state.history.extend(steps)
        state.offset += len(steps)
        state.last_digest, state.last_reply = digest, reply
        self._renew(key, state, now)
        return True

    def _renew(self, key: StreamKey, state: StreamState, now: float) -> None:
        state.expires_at = now + self._ttl
        self._streams.move_to_end(key)
