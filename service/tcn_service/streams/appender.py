"""Takes chunks through the model and into the store, for a caller that holds their streams' turn.

An append goes: check, compute, check that the result is finite, compare-and-append in the store,
answer. Nothing is stored before the last of these, and a failure drops the stream's cache.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from types import MethodType

from tcn_model import InputError
from tcn_service.problems import Conflict, Overloaded, Problem
from tcn_service.replies import Reply
from tcn_service.scheduler import Scheduler
from tcn_service.streams.appends import Append, admit, advance
from tcn_service.streams.chunks import Chunk, Unreadable
from tcn_service.streams.state import Commit, StreamKey, StreamState
from tcn_service.streams.store import StreamStore
from tcn_service.streams.versions import Versions
from tcn_service.streams.wording import reply_to
from tcn_service.tally import count_append

_ATTEMPTS = 8  # for a chunk whose stream other replicas keep moving


class Appender:
    def __init__(
        self, scheduler: Scheduler, store: StreamStore, versions: Versions, prefix: str
    ) -> None:
        self._scheduler = scheduler
        self._store = store
        self._versions = versions
        self._prefix = prefix

    async def append_in_rounds(
        self, name: str, chunks: Sequence[Chunk | Unreadable]
    ) -> list[Reply | Problem]:
        results: dict[int, Reply | Problem] = {}
        interrupted: set[str | None] = set()
        for indices in _rounds(chunks):
            ready: dict[int, Chunk] = {}
            for index in indices:
                chunk = chunks[index]
                if isinstance(chunk, Unreadable):
                    results[index] = chunk.problem
                elif (chunk.offset is None or chunk.hole) and chunk.stream in interrupted:
                    results[index] = Conflict(
                        f"{chunk.place}: an earlier chunk of this stream was refused, and this "
                        "one would have taken its place"
                    )
                else:
                    ready[index] = chunk
            replies = await self._append_or_refuse(name, list(ready.values()))
            results.update(zip(ready, replies, strict=True))
            interrupted |= {chunks[at].stream for at in indices if isinstance(results[at], Problem)}
        return [results[index] for index in range(len(chunks))]

    async def append_distinct(
        self, name: str, chunks: Sequence[Chunk], attempts: int = _ATTEMPTS
    ) -> list[Reply | Problem]:
        admitted = await self._admit(name, chunks)
        appends = [outcome for outcome in admitted if isinstance(outcome, Append)]
        computed = await self._compute(appends)
        made = iter(await self._commit(name, appends, computed, attempts))
        return [next(made) if isinstance(outcome, Append) else outcome for outcome in admitted]

    async def _admit(self, name: str, chunks: Sequence[Chunk]) -> list[Append | Reply | Problem]:
        """A recalled state is good enough to append to, since the store checks, but no more."""
        keys = [(name, self._prefix + chunk.stream) for chunk in chunks]
        admitted = list(map(admit, keys, chunks, self._store.recall(keys)))
        if doubtful := [at for at, one in enumerate(admitted) if not isinstance(one, Append)]:
            states = await self._store.read([keys[at] for at in doubtful])
            for at, state in zip(doubtful, states, strict=True):
                admitted[at] = await self._admit_as_it_is(keys[at], chunks[at], state)
        return admitted

    async def _admit_as_it_is(
        self, key: StreamKey, chunk: Chunk, state: StreamState | None
    ) -> Append | Reply | Problem:
        """The stream may have moved to another version since the chunk was read."""
        if state and state.version != chunk.model.version and chunk.sent is not None:
            try:
                model = await self._versions.get(key[0], state.version)
                chunk.steps, chunk.model = model.reader.read(chunk.sent, chunk.place), model
            except InputError as error:
                return Problem(str(error))
            except Problem as problem:
                return problem
        return admit(key, chunk, state)

    async def _compute(self, appends: list[Append]) -> list[Commit | Problem]:
        outcomes: dict[Append, Commit | Problem] = {}
        for model in {append.chunk.model for append in appends}:
            own = [append for append in appends if append.chunk.model is model]
            cost = model.engine.advance_cost([append.advance for append in own])
            # Unlike partials, methods of one model are equal, so their jobs share a lane.
            computed = await self._scheduler.submit(MethodType(advance, model), own, cost)
            outcomes.update(zip(own, computed, strict=True))
        return [outcomes[append] for append in appends]

    async def _store_all(
        self, appends: list[Append], computed: list[Commit | Problem]
    ) -> list[bool | Problem]:
        """False is for a stream that is no longer where its append found it."""
        pairs = list(zip(appends, computed, strict=True))
        commits = [one for append, one in pairs if isinstance(one, Commit) and not append.replaces]
        stored = iter(await self._store.append(commits) if commits else ())
        breaks = [self._store_break(append, one) for append, one in pairs if append.replaces]
        replaced = iter(await asyncio.gather(*breaks) if breaks else ())
        return [
            next(replaced) if append.replaces else next(stored) if isinstance(one, Commit) else one
            for append, one in pairs
        ]

    async def _store_break(self, append: Append, commit: Commit | Problem) -> bool | Problem:
        if isinstance(commit, Problem):
            return commit
        assert append.replaces
        commit.apply()
        content = append.chunk.model.content
        try:
            return await self._store.replace(commit.key, append.replaces, commit.state, content)
        except Problem as problem:
            return problem

    async def _commit(
        self, name: str, appends: list[Append], computed: list[Commit | Problem], attempts: int
    ) -> list[Reply | Problem]:
        results: list[Reply | Problem] = []
        overtaken: dict[int, Chunk] = {}
        for append, verdict in zip(appends, await self._store_all(appends, computed), strict=True):
            if verdict is True:
                results.append(_told(name, append))
            elif verdict is False:
                overtaken[len(results)] = append.chunk
                results.append(_contended(append.chunk.stream))
            else:
                results.append(verdict)
        if overtaken and attempts > 1:
            again = await self._append_or_refuse(name, list(overtaken.values()), attempts - 1)
            for index, result in zip(overtaken, again, strict=True):
                results[index] = result
        return results

    async def _append_or_refuse(
        self, name: str, chunks: Sequence[Chunk], attempts: int = _ATTEMPTS
    ) -> Sequence[Reply | Problem]:
        """For when other chunks of the request are stored already, and must be reported."""
        try:
            return await self.append_distinct(name, chunks, attempts)
        except Overloaded as refusal:
            return [refusal] * len(chunks)

    async def start_with(self, name: str, state: StreamState, chunk: Chunk) -> Reply | Problem:
        """An open stream of that id gives way to `state` only once the chunk has its answer."""
        append = admit((name, self._prefix + chunk.stream), chunk, state)
        if not isinstance(append, Append):
            return append
        [commit] = await self._compute([append])
        if isinstance(commit, Problem):
            return commit
        commit.apply()
        await self._store.create(commit.key, state, chunk.model.content, replace=True)
        return _told(name, append)


def _told(name: str, append: Append) -> Reply:
    """Counted here, so that a repeat's events are not counted again."""
    reply = reply_to(append.chunk, append.state)
    count_append(name, reply)
    return reply


def _contended(stream: str) -> Overloaded:
    return Overloaded(
        f"other writers kept moving stream {stream!r}, and this chunk was not stored; send it again"
    )


def _rounds(chunks: Sequence[Chunk | Unreadable]) -> list[list[int]]:
    """Every stream's first chunk, then every stream's second, and so on."""
    seen: Counter[str | None] = Counter()
    rounds = defaultdict(list)
    for index, chunk in enumerate(chunks):
        seen[chunk.stream] += 1
        rounds[seen[chunk.stream]].append(index)
    return list(rounds.values())
