"""Takes chunks through the model and into the store, for a caller that holds their streams' turn.

An append goes: check, compute, check that the result is finite, compare-and-append in the store,
answer. Nothing is stored before the last of these, and a failure drops the stream's cache.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Sequence
from types import MethodType
from typing import TypeVar

from tcn_model import InputError, Model
from tcn_service.models.versions import Versions
from tcn_service.problems import Conflict, Overloaded, Problem
from tcn_service.replies import Reply
from tcn_service.scheduler import Scheduler
from tcn_service.streams.appends import Append, admit, advance
from tcn_service.streams.chunks import Chunk, Unreadable
from tcn_service.streams.state import Commit, StreamKey, StreamState
from tcn_service.streams.store import StreamStore
from tcn_service.streams.wording import reply_to
from tcn_service.telemetry.tally import count_append

Outcome = TypeVar("Outcome")

_ATTEMPTS = 8  # for a chunk whose stream other replicas keep moving


class Appender:
    def __init__(self, scheduler: Scheduler, store: StreamStore, versions: Versions) -> None:
        self._scheduler = scheduler
        self._store = store
        self._versions = versions

    async def append(self, key: StreamKey, chunk: Chunk) -> Reply:
        """`append_distinct` for one chunk, which usually needs none of its lists and loops."""
        append = admit(key, chunk, self._store.recall([key])[0])
        if isinstance(append, Append) and not append.replaces:
            [commit] = await self._submit(chunk.model, [append])
            [verdict] = await self._store.append([_unless_refused(commit)])
            if _unless_refused(verdict):
                return _told(append)
        [result] = await self.append_distinct([key], [chunk])
        return _unless_refused(result)

    async def start_with(self, key: StreamKey, state: StreamState, chunk: Chunk) -> Reply:
        """An open stream of that id gives way to `state` only once the chunk has its answer."""
        append = _unless_refused(admit(key, chunk, state))
        assert isinstance(append, Append), "a new stream has no last append to repeat"
        [commit] = await self._submit(chunk.model, [append])
        _unless_refused(commit).apply()
        await self._store.create(key, state, chunk.model.content, replace=True)
        return _told(append)

    async def append_distinct(
        self, keys: Sequence[StreamKey], chunks: Sequence[Chunk], attempts: int = _ATTEMPTS
    ) -> list[Reply | Problem]:
        admitted = await self._admit(keys, chunks)
        appends = [outcome for outcome in admitted if isinstance(outcome, Append)]
        verdicts = await self._store_all(appends, await self._compute(appends))
        results = [
            _told(append) if verdict is True else verdict or _contended(append.chunk.stream)
            for append, verdict in zip(appends, verdicts, strict=True)
        ]
        if attempts > 1 and not all(verdicts):
            overtaken = {at: appends[at] for at, verdict in enumerate(verdicts) if not verdict}
            pairs = [(append.key, append.chunk) for append in overtaken.values()]
            again = await self._append_or_refuse(pairs, attempts - 1)
            for at, result in zip(overtaken, again, strict=True):
                results[at] = result
        if len(results) == len(admitted):
            return results
        made = iter(results)
        return [next(made) if isinstance(outcome, Append) else outcome for outcome in admitted]

    async def append_in_rounds(
        self, keys: Sequence[StreamKey], chunks: Sequence[Chunk | Unreadable]
    ) -> list[Reply | Problem]:
        """`keys` has one for each chunk that could be read."""
        streams = (chunk.stream for chunk in chunks if isinstance(chunk, Chunk))
        key_of = dict(zip(streams, keys, strict=True))
        results: dict[int, Reply | Problem] = {}
        interrupted: set[str | None] = set()
        for indices in _rounds(chunks):
            ready: dict[int, tuple[StreamKey, Chunk]] = {}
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
                    ready[index] = key_of[chunk.stream], chunk
            replies = await self._append_or_refuse(list(ready.values()))
            results.update(zip(ready, replies, strict=True))
            interrupted |= {chunks[at].stream for at in indices if isinstance(results[at], Problem)}
        return [results[index] for index in range(len(chunks))]

    async def _append_or_refuse(
        self, pairs: Sequence[tuple[StreamKey, Chunk]], attempts: int = _ATTEMPTS
    ) -> Sequence[Reply | Problem]:
        """For when other chunks of the request are stored already, and must be reported."""
        keys, chunks = [key for key, _ in pairs], [chunk for _, chunk in pairs]
        try:
            return await self.append_distinct(keys, chunks, attempts)
        except Overloaded as refusal:
            return [refusal] * len(chunks)

    async def _admit(
        self, keys: Sequence[StreamKey], chunks: Sequence[Chunk]
    ) -> list[Append | Reply | Problem]:
        """A recalled state is good enough to append to, since the store checks, but no more."""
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
        models = {append.chunk.model for append in appends}
        if len(models) == 1:
            return await self._submit(models.pop(), appends)
        outcomes: dict[Append, Commit | Problem] = {}
        for model in models:
            own = [append for append in appends if append.chunk.model is model]
            outcomes.update(zip(own, await self._submit(model, own), strict=True))
        return [outcomes[append] for append in appends]

    def _submit(self, model: Model, appends: list[Append]) -> Awaitable[list[Commit | Problem]]:
        cost = model.engine.advance_cost([append.advance for append in appends])
        # Unlike partials, methods of one model are equal, so their jobs share a lane.
        return self._scheduler.submit(MethodType(advance, model), appends, cost)

    async def _store_all(
        self, appends: list[Append], computed: list[Commit | Problem]
    ) -> Sequence[bool | Problem]:
        """False is for a stream that is no longer where its append found it."""
        pairs = list(zip(appends, computed, strict=True))
        commits = [one for append, one in pairs if isinstance(one, Commit) and not append.replaces]
        verdicts = await self._store.append(commits) if commits else []
        if len(commits) == len(appends):
            return verdicts
        breaks = [self._store_break(append, one) for append, one in pairs if append.replaces]
        stored, replaced = iter(verdicts), iter(await asyncio.gather(*breaks))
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


def _unless_refused(outcome: Outcome | Problem) -> Outcome:
    if isinstance(outcome, Problem):
        raise outcome
    return outcome


def _told(append: Append) -> Reply:
    """Counted here, so that a repeat's events are not counted again."""
    reply = reply_to(append.chunk, append.state)
    count_append(append.key[0], reply)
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
