"""All that a caller can do with its streams of one model: open, append, read, move, list, close."""

import asyncio
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from tcn_model import InputError, Model
from tcn_model.inputs import require_finite
from tcn_model.streams.table import Standing, StreamTable
from tcn_service.limits import MOST_REFUSALS
from tcn_service.models.registry import Registry
from tcn_service.models.versions import Versions
from tcn_service.problems import NotFound, Overloaded, Problem
from tcn_service.replies import Reply
from tcn_service.scheduler import Scheduler
from tcn_service.streams.opening import Opening, moved
from tcn_service.streams.queue import Call, Chunk, Queue
from tcn_service.streams.replies import (
    events_so_far,
    expiry,
    not_open,
    position,
    reply_to,
    status,
    summary,
)
from tcn_service.streams.rounds import Rounds
from tcn_service.streams.state import UNKNOWN_VERSION, Saved, Stream, key_of
from tcn_service.streams.store import StreamStore

_ATTEMPTS = 8  # for a stream that other replicas keep changing
_AT_ONCE = 100  # streams; appends get their turn between one lot and the next


@dataclass(frozen=True)
class Filter:
    label: str | None = None
    min_idle_seconds: float = 0
    max_idle_seconds: float = math.inf


class Streams:
    """What all fleets share."""

    def __init__(
        self,
        registry: Registry,
        versions: Versions,
        scheduler: Scheduler,
        store: StreamStore,
        max_window: int,
    ) -> None:
        self.registry, self.versions, self.scheduler = registry, versions, scheduler
        self.store, self.max_window = store, max_window
        self.rounds = Rounds(scheduler, store, versions)
        self.queue = Queue(self.rounds.take, store.directory.busy)


class Fleet:
    """One owner's streams of one model. No id has a slash, so none can name another owner's."""

    __slots__ = ("_all", "_prefix", "name")

    def __init__(self, streams: Streams, name: str, owner: str = "") -> None:
        self._all, self.name = streams, name
        self._prefix = key_of(name, f"{owner}/" if owner else "")

    async def model(self, version: str | None = None) -> Model:
        """That version, or with None the current one."""
        if version is None:
            return self._all.registry.get(self.name)
        return await self._all.versions.get(self.name, version)

    def append(self, call: Call, chunks: Sequence[Chunk]) -> Awaitable[None]:
        """Give each chunk its outcome."""
        prefix = self._prefix
        for chunk in chunks:
            chunk.key, chunk.call = prefix + chunk.stream, call
        return self._all.queue.submit(call, chunks)

    async def append_between(
        self, opening: tuple[Opening, Model] | None, call: Call, chunk: Chunk, close: bool
    ) -> Reply:
        """In one turn: open afresh if asked, append, and close if asked. A refusal does none."""
        if not (opening or close):
            await self.append(call, (chunk,))  # in a round with other requests' chunks
            return reply_to(chunk)
        chunk.key, chunk.call = self._prefix + chunk.stream, call
        async with self._all.queue.turn(chunk.key):
            if opening:
                await self._start_with(*opening, chunk)
            else:
                await self._all.rounds.take([chunk], lambda _: None)
            reply = reply_to(chunk)
            if close:
                await self._all.store.delete(chunk.key)
            return reply

    async def open(
        self, id_: str, version: str | None, read: Callable[[Model], Awaitable[Opening]]
    ) -> tuple[Reply, bool]:
        """Give the stream's status, and whether this call created it.

        Only the stream's own version of the model can `read` the history in an opening.
        """
        async with self._all.queue.turn(key := self._prefix + id_):
            for _ in range(_ATTEMPTS):
                live = await self._find(key)
                model = await self.model(live.version if live else version)
                opening = await read(model)
                saved = live.saved() if live else opening.begin(key, model, self._all.max_window)
                if live:
                    opening.require_agreement(id_, model, saved)
                latest = await self._latest_answer(model, saved.standing)  # may refuse the history
                saved.standing.answer = latest
                if live or await self._all.store.create(self.name, model, saved):
                    return status(id_, model.table, saved, latest), not live
        raise Overloaded(f"other writers kept opening and closing stream {id_!r}; try again")

    async def describe(self, id_: str, with_history: bool = False) -> Reply:
        async with self._all.queue.turn(self._prefix + id_):
            saved = (await self._require(id_)).saved()
            model, steps = await self.model(saved.stream.version), saved.standing.steps
            reply = status(
                id_, model.table, saved, await self._latest_answer(model, saved.standing)
            )
            if with_history and steps is not None:
                reply["history"] = model.reader.to_wire(saved.standing.history)
            return reply

    async def attach(self, id_: str) -> tuple[Reply, str]:
        """Give where the stream stands, and its epoch."""
        async with self._all.queue.turn(self._prefix + id_):
            saved = (await self._require(id_)).saved(with_steps=False)
            reply = position(id_, saved.stream.version, saved.standing) | events_so_far(saved)
            return reply, saved.stream.epoch

    async def model_of(self, id_: str) -> Model:
        """The version that a stream is on; or the current one, if it is not open."""
        key = self._prefix + id_
        if not (stream := self._all.store.directory.streams.get(key)):
            async with self._all.queue.turn(key):
                stream = await self._find(key)
        return await self.model(stream.version if stream else None)

    def most_classes(self) -> int:
        """The most that any version has, of those that this process knows."""
        counts = self._all.store.directory.most_classes
        current = self._all.registry.find(self.name)
        return max(counts.get(self.name, 1), len(current.classes) if current else 1)

    async def move(self, id_: str, target: Model) -> bool:
        """Put a stream on this version, and say whether it was on another."""
        async with self._all.queue.turn(self._prefix + id_):
            for _ in range(_ATTEMPTS):
                stream = await self._require(id_)
                if stream.version == target.version:
                    return False
                after = moved(id_, stream, target, self._all.max_window)
                if await self._all.store.move(self.name, target, stream, after):
                    return True
        raise Overloaded(f"other writers kept appending to stream {id_!r}; try again")

    async def move_all(self) -> Reply:
        current = await self.model()
        behind = [
            id_ async for id_, one, _ in self._walk() if one.stream.version != current.version
        ]
        outcomes = await each_or_refusal(self.move(id_, current) for id_ in behind)
        refusals = [
            (id_, outcome)
            for id_, outcome in zip(behind, outcomes, strict=True)
            if isinstance(outcome, Problem) and not isinstance(outcome, NotFound)  # closed since
        ]
        return {
            "version": current.version,
            "moved": outcomes.count(True),
            "refused": len(refusals),
            "refusals": [refusal(*one) for one in refusals[:MOST_REFUSALS]],
        }

    async def close(self, id_: str) -> Reply | None:
        async with self._all.queue.turn(key := self._prefix + id_):
            if not (saved := await self._all.store.delete(key)):
                await self.model()  # an unknown name is the more useful thing to say
                return None
            try:
                model = await self.model(saved.stream.version)
                latest = await self._latest_answer(model, saved.standing)
                return summary(id_, model.table, saved, latest)
            except InputError, Problem:  # it is closed, with or without an answer
                return position(id_, saved.stream.version, saved.standing)

    async def listing(self, wanted: Filter, limit: int, after: str) -> Reply:
        """List streams by their ids. A page is full unless it is the last."""
        found: list[Reply] = []
        tables: dict[str, StreamTable | Problem] = {}
        async for id_, saved, idle in self._walk(after):
            if not wanted.min_idle_seconds <= idle <= wanted.max_idle_seconds:
                continue
            if (version := saved.stream.version) not in tables:
                [tables[version]] = await each_or_refusal([self._table(version)])
            if isinstance(table := tables[version], Problem):
                entry = position(id_, version, saved.standing) | {"detail": str(table)}
            else:
                entry = summary(id_, table, saved, saved.standing.answer)
                del entry["probabilities"]
            if wanted.label not in (None, entry.get("label"), *(entry.get("labels") or ())):
                continue
            if len(found) == limit:
                return {"streams": found, "next_cursor": found[-1]["stream"]}
            times = {"idle_seconds": round(idle, 3), "expires_at": expiry(saved.standing)}
            found.append(entry | times)
        if not found:
            await self.model()
        return {"streams": found, "next_cursor": None}

    async def _start_with(self, opening: Opening, model: Model, chunk: Chunk) -> None:
        """An open stream of that id gives way to the new one only once its chunk has an answer."""
        home = self._all.store.directory.table_of(self.name, model)
        stream = home.add(opening.begin(chunk.key, model, self._all.max_window))
        try:
            await self._all.rounds.start(chunk, stream)
            stream.notes = replace(stream.notes, digest=stream.last_digest())
            started = stream.saved()
        finally:
            home.remove(stream)
        if not isinstance(chunk.outcome, Exception):
            await self._all.store.create(self.name, model, started, replace=True)

    async def _find(self, key: str) -> Stream | None:
        store, load = self._all.store, partial(self._all.versions.get, self.name)
        if failure := (await store.refresh([key], self.name, load)).get(key):
            raise failure
        return store.directory.streams.get(key)

    async def _require(self, id_: str) -> Stream:
        if stream := await self._find(self._prefix + id_):
            return stream
        await self.model()
        raise not_open(id_)

    async def _table(self, version: str) -> StreamTable:
        if version == UNKNOWN_VERSION:
            raise Overloaded("it is stored in a later release's format")
        home = self._all.store.directory.tables.get((self.name, version))
        return home.table if home else (await self.model(version)).table

    async def _latest_answer(self, model: Model, standing: Standing) -> bytes:
        """The answer at the current offset, even after a resume or between hops."""
        if standing.is_answered or standing.steps is None or not len(standing.steps):
            return standing.answer if standing.is_answered else b""
        engine, window = model.engine, [standing.history]
        if model.spec.vocabulary:
            window = [standing.history.clip(0)]
        cost = engine.classify_cost(window)
        values = await self._all.scheduler.submit(engine.classify, window, cost)
        require_finite(values, lambda _: "history")
        return values[0].ravel()[-len(model.classes) :].tobytes()

    async def _walk(self, after: str = "") -> AsyncIterator[tuple[str, Saved, float]]:
        """Give each stream in the order of the ids, with the seconds since its last step."""
        skip, cursor = len(self._prefix), self._prefix + after
        while cursor:
            page = await self._all.store.page(self._prefix, cursor[skip:], _AT_ONCE)
            for saved in page.streams:
                idle = max(0, page.renewed - saved.standing.expires_at)
                yield saved.stream.key[skip:], saved, idle
            cursor = page.next or ""
            await asyncio.sleep(0)


async def each_or_refusal[Result](calls: Iterable[Awaitable[Result]]) -> list[Result | Problem]:
    """Await calls a lot at a time, so that they share their runs and their trips to the store."""

    async def attempt(call: Awaitable[Result]) -> Result | Problem:
        try:
            return await call
        except InputError as error:
            return Problem(str(error))
        except Problem as problem:
            problem.__traceback__ = problem.__context__ = None
            return problem

    outcomes: list[Result | Problem] = []
    attempts = map(attempt, calls)
    while lot := list(islice(attempts, _AT_ONCE)):
        outcomes += await asyncio.gather(*lot)
    return outcomes


def refusal(stream: str | None, problem: Problem) -> Reply:
    return {"stream": stream, **problem.document()}
