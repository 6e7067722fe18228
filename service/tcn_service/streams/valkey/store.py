"""The shared store. This process's tables hold copies of the streams that it has seen.

A copy is always a state that the stream once had, and the store refuses a commit from any state but
the present one.
"""

import asyncio
import time
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from tcn_model import Model
from tcn_model.streams.append import Append
from tcn_service.problems import Conflict, Problem
from tcn_service.streams.queue import Chunk
from tcn_service.streams.state import Directory, Notes, Saved, Stream, digest_in, key_of
from tcn_service.streams.store import (
    SWEEP_SIZE,
    LoadModel,
    Page,
    StoreLimits,
    Sweep,
    Verdict,
)
from tcn_service.streams.valkey import layout
from tcn_service.streams.valkey.layout import FORMAT, Arguments, Outcome, as_id
from tcn_service.streams.valkey.link import Link, Operation

_READ_AT_ONCE = 1024  # streams


class ValkeyStore:
    def __init__(self, url: str, limits: StoreLimits) -> None:
        self.directory = Directory()
        self._limits = limits
        self._link = link = Link(url, limits)
        self._create = link.operation("create", 12)
        self._move = link.operation("move", 12)
        self._append = link.operation("append", len(layout.Commit._fields))
        self._read = link.operation("read", 2, "no-writes")
        self._model_file = link.operation("model_file", 1, "no-writes")
        self._delete = link.operation("delete", 1, "allow-oom")
        self._page = link.operation("page", 3, "allow-oom")
        self._sweep = link.operation("sweep", 3, "allow-oom")
        self._sweep_cursor = b"0"
        self._uploading = asyncio.Lock()

    def now(self) -> float:
        """Only the store's own clock says that a stream has expired."""
        return 0.0

    async def refresh(self, keys: Sequence[str], name: str, load: LoadModel) -> dict[str, Problem]:
        failures: dict[str, Problem] = {}
        models: dict[str, Model | Problem] = {}
        copies, done = self.directory.streams, 0
        while lot := keys[done : done + _READ_AT_ONCE]:
            known = [copies[key].stored_as[1] if key in copies else b"" for key in lot]
            _, records = await self._read(list(zip(map(as_id, lot), known, strict=True)))
            done += len(records)
            for key, record in zip(lot, records, strict=False):
                if record == Outcome.DONE:  # it is where the copy says, so the copy's cache holds
                    continue
                self.directory.pop(key)
                try:
                    if record != Outcome.MISSING:
                        saved = layout.read_stream(key, *record)
                        self._keep(
                            name, await _load_once(load, saved.stream.version, models), saved
                        )
                except Problem as problem:
                    failures[key] = problem.with_traceback(None)
        return failures

    async def create(self, name: str, model: Model, new: Saved, replace: bool = False) -> bool:
        return await self._put(self._create, b"%d" % replace, name, model, new)

    async def move(self, name: str, model: Model, old: Stream, new: Saved) -> bool:
        return await self._put(self._move, old.stored_as[1], name, model, new)

    async def commit(
        self, append: Append, chunks: Sequence[Chunk], notes: Mapping[int, Notes]
    ) -> Verdict:
        writes: dict[int, layout.Commit] = {}
        work = (append.work[name].tolist() for name in ("status", "gaps", "breaks"))
        for at, (chunk, status, gaps, breaks) in enumerate(zip(chunks, *work, strict=True)):
            if not status:
                stream, steps = chunk.target, append.steps_of(at)
                own = notes.get(at) or Notes(digest_in(append, at))
                if gaps:
                    steps = np.pad(steps, [(gaps, 0), (0, 0)], constant_values=np.nan)
                after = append.standing(at, stream.options)
                writes[at] = layout.write_commit(
                    stream, after, own, steps, breaks, chunk.states_offset
                )
        if not writes:
            return Verdict(0, {})
        renewed, outcomes = await self._append(list(writes.values()))
        refusals: dict[int, Problem | None] = {}
        for (at, write), outcome in zip(writes.items(), outcomes, strict=True):
            if outcome == Outcome.DONE:
                chunks[at].target.stored_as = FORMAT, write.position
            elif outcome == Outcome.TOO_MANY_BYTES:
                refusals[at] = self._limits.too_many_bytes(int(write.growth))
            elif outcome == Outcome.IN_DOUBT:
                refusals[at] = _in_doubt(append.work["found_at"].item(at))
            else:
                refusals[at] = None
        return Verdict(layout.seconds(renewed), refusals)

    async def page(self, prefix: str, after: str, most: int) -> Page:
        item = as_id(prefix), after.encode(), b"%d" % most
        renewed, [(records, last)] = await self._page([item])
        streams = [layout.read_listed(id_.decode(), *rest) for id_, *rest in records]
        return Page(streams, last.decode() or None, layout.seconds(renewed))

    async def delete(self, key: str) -> Saved | None:
        self.directory.pop(key)
        record = await self._delete.one(as_id(key))
        return layout.read_stream(key, *record) if record else None

    async def model_file(self, name: str, version: str) -> bytes | None:
        return await self._model_file.one(as_id(key_of(name, version))) or None

    async def sweep(self) -> Sweep:
        dropped = list(islice(self.directory.expired(time.time(), SWEEP_SIZE), SWEEP_SIZE))
        for key in dropped:
            self.directory.pop(key)
        is_durable = b"%d" % await self._link.is_durable()
        swept = await self._sweep.one(b"%d" % SWEEP_SIZE, self._sweep_cursor, is_durable)
        expired, open_streams, examined, self._sweep_cursor = swept
        return Sweep(expired, open_streams, max(len(dropped), examined) < SWEEP_SIZE)

    async def aclose(self) -> None:
        await self._link.client.aclose()

    async def _put(
        self, operation: Operation, condition: bytes, name: str, model: Model, new: Saved
    ) -> bool:
        """Write a whole stream, and say whether the operation's condition held."""
        written = layout.write_stream(new)
        item: Arguments = (
            as_id(new.stream.key),
            condition,
            *written,
            as_id(key_of(name, model.version)),
        )
        outcome: Any = await operation.one(*item, b"")
        if outcome == Outcome.NEEDS_MODEL:
            # Many streams may open at once on a new version; one of them sends its file.
            if self._uploading.locked():
                async with self._uploading:
                    pass
                return await self._put(operation, condition, name, model, new)
            async with self._uploading:
                outcome = await operation.one(*item, model.content)
        match outcome:
            case Outcome.TOO_MANY_STREAMS:
                raise self._limits.too_many_streams()
            case Outcome.TOO_MANY_BYTES:
                raise self._limits.too_many_bytes(new.stream.size)
            case Outcome.MISSING:
                return False
        new.stream.stored_as, new.standing.expires_at = (
            (FORMAT, written[1]),
            layout.seconds(outcome),
        )
        self._keep(name, model, new)
        return True

    def _keep(self, name: str, model: Model, saved: Saved) -> None:
        """Hold a copy. Streams that were closed elsewhere leave copies, so those need a bound."""
        stream, standing = saved
        if stream.stored_as[0] < FORMAT and standing.window == model.spec.window:
            stream.options = standing.options = stream.options.model_copy(update={"window": None})
        copies, limits = self.directory, self._limits
        copies.put(name, model, saved)
        while len(copies.streams) > limits.streams or copies.bytes > limits.bytes:
            if not copies.pop(next((key for key in copies.streams if key not in copies.busy), "")):
                break


async def _load_once(load: LoadModel, version: str, tried: dict[str, Model | Problem]) -> Model:
    if version not in tried:
        try:
            tried[version] = await load(version)
        except Problem as problem:
            tried[version] = problem
    if isinstance(found := tried[version], Problem):
        raise found
    return found


def _in_doubt(offset: int) -> Conflict:
    return Conflict(
        f"offset: expected one, since the store has restarted or failed over and may have lost "
        f"this stream's latest steps; it stands at {offset}, so send again from there, or say with "
        "`hole` that they are lost",
        expected_offset=offset,
    )
