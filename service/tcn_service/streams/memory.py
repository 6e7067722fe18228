"""Streams in this process's tables alone, which end with the process."""

import time
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import islice, takewhile

from tcn_model import Model
from tcn_model.streams.append import Append
from tcn_service.problems import Problem
from tcn_service.streams.queue import Chunk
from tcn_service.streams.state import NO_NOTES, Directory, Notes, Saved, Stream
from tcn_service.streams.store import (
    SWEEP_SIZE,
    LoadModel,
    Page,
    StoreLimits,
    Sweep,
    Verdict,
)


class MemoryStore:
    def __init__(self, limits: StoreLimits) -> None:
        self.directory = Directory()
        self._limits = limits
        self._keys: list[str] = []  # sorted
        self._streams, self._bytes = Counter[str](), Counter[str]()  # by owner
        self._expired = 0  # streams that were found so since the last sweep

    def now(self) -> float:
        return time.time()

    async def refresh(self, keys: Sequence[str], name: str, load: LoadModel) -> dict[str, Problem]:
        for key in keys:
            if key in self.directory.streams and not self._live(key):
                self._remove(key)
                self._expired += 1
        return {}

    async def create(self, name: str, model: Model, new: Saved, replace: bool = False) -> bool:
        if not replace and self._live(new.stream.key):
            return False
        new.standing.expires_at = self.now() + self._limits.ttl
        self._put(name, model, new)
        return True

    async def move(self, name: str, model: Model, old: Stream, new: Saved) -> bool:
        self._put(name, model, new)
        return True

    async def commit(
        self, append: Append, chunks: Sequence[Chunk], notes: Mapping[int, Notes]
    ) -> Verdict:
        limits, refusals = self._limits, {}
        for at, chunk in enumerate(chunks):
            stream = chunk.target
            if (stream.notes.unreserved or at in notes) and not append.work["status"][at]:
                growth = notes.get(at, NO_NOTES).unreserved - stream.notes.unreserved
                if limits.has_room(limits.bytes, self._bytes, owner := _owner(stream.key), growth):
                    self._bytes[owner] += growth
                else:
                    refusals[at] = limits.too_many_bytes(growth)
        return Verdict(self.now() + limits.ttl, refusals)

    async def page(self, prefix: str, after: str, most: int) -> Page:
        first = bisect_right(self._keys, prefix + after)
        following = self._keys[first : first + most + 1]
        keys = list(takewhile(lambda key: key.startswith(prefix), following))
        live = [saved for key in keys[:most] if (saved := self._live(key))]
        return Page(live, keys[-2] if len(keys) > most else None, self.now() + self._limits.ttl)

    async def delete(self, key: str) -> Saved | None:
        live = self._live(key, with_steps=True)
        self._remove(key)
        return live

    async def model_file(self, name: str, version: str) -> bytes | None:
        home = self.directory.tables.get((name, version))
        return home.file if home else None

    async def sweep(self) -> Sweep:
        expired = list(islice(self.directory.expired(self.now(), SWEEP_SIZE), SWEEP_SIZE))
        for key in expired:
            self._remove(key)
        count, self._expired = self._expired + len(expired), 0
        return Sweep(count, len(self._keys), len(expired) < SWEEP_SIZE)

    async def aclose(self) -> None:
        """There is nothing to let go of."""

    def _live(self, key: str, with_steps: bool = False) -> Saved | None:
        stream = self.directory.streams.get(key)
        saved = stream.saved(with_steps) if stream else None
        return saved if saved and saved.standing.expires_at > self.now() else None

    def _put(self, name: str, model: Model, new: Saved) -> None:
        key, limits = new.stream.key, self._limits
        old, owner = self.directory.streams.get(key), _owner(key)
        growth = new.stream.size - (old.size if old else 0)
        if not limits.has_room(limits.streams, self._streams, owner, not old):
            raise limits.too_many_streams()
        if not limits.has_room(limits.bytes, self._bytes, owner, growth):
            raise limits.too_many_bytes(growth)
        self.directory.put(name, model, new)
        self._streams[owner] += not old
        self._bytes[owner] += growth
        if not old:
            insort(self._keys, key)

    def _remove(self, key: str) -> None:
        if stream := self.directory.pop(key):
            self._streams[_owner(key)] -= 1
            self._bytes[_owner(key)] -= stream.size
            del self._keys[bisect_left(self._keys, key)]


def _owner(key: str) -> str:
    """The part before a slash, which no name or id has."""
    return key.rpartition("/")[0].rpartition(":")[2]
