"""Takes chunks through the model and into the store, for a caller that holds their streams' turn.

An append goes: check, compute, check that the result is finite, compare-and-append in the store,
answer. Nothing is stored before the last of these, and a failure drops the stream's cache.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from tcn_model.runtime.inputs import overflow_error, overflowed
from tcn_service.problems import Conflict, Overloaded, Problem
from tcn_service.replies import Reply
from tcn_service.scheduler import Scheduler
from tcn_service.streams.appends import Append, Chunk, Unreadable, admit, reply_to
from tcn_service.streams.state import Commit, StreamKey, StreamState
from tcn_service.streams.store import StreamStore

_ATTEMPTS = 8  # for a chunk whose stream other replicas keep moving


class Appender:
    def __init__(
        self, scheduler: Scheduler, store: StreamStore, key: Callable[[str, str], StreamKey]
    ) -> None:
        self._scheduler = scheduler
        self._store = store
        self._key = key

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
                elif chunk.offset is None and chunk.stream in interrupted:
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
        computed = await self._compute(name, appends)
        made = iter(await self._commit(name, appends, computed, attempts))
        return [next(made) if isinstance(outcome, Append) else outcome for outcome in admitted]

    async def _admit(self, name: str, chunks: Sequence[Chunk]) -> list[Append | Reply | Problem]:
        """A recalled state is good enough to append to, since the store checks, but no more."""
        keys = [self._key(name, chunk.stream) for chunk in chunks]
        admitted = list(map(admit, chunks, self._store.recall(keys)))
        if doubtful := [at for at, one in enumerate(admitted) if not isinstance(one, Append)]:
            states = await self._store.read([keys[at] for at in doubtful])
            for at, state in zip(doubtful, states, strict=True):
                admitted[at] = admit(chunks[at], state)
        return admitted

    async def _compute(self, name: str, appends: list[Append]) -> list[Commit | Problem]:
        outcomes: dict[Append, Commit | Problem] = {}
        for model in {append.chunk.model for append in appends}:
            own = [append for append in appends if append.chunk.model is model]
            engine, advances = model.engine, [append.advance for append in own]
            cost = engine.advance_cost(advances)
            answers = await self._scheduler.submit(engine.advance, advances, cost)
            for append, values in zip(own, answers, strict=True):
                outcomes[append] = append.commit(self._key(name, append.chunk.stream), values)
            for index in overflowed(answers):
                outcomes[own[index]] = Problem(str(overflow_error(own[index].chunk.place)))
        return [outcomes[append] for append in appends]

    async def _commit(
        self, name: str, appends: list[Append], computed: list[Commit | Problem], attempts: int
    ) -> list[Reply | Problem]:
        commits = [outcome for outcome in computed if isinstance(outcome, Commit)]
        stored = iter(await self._store.append(commits) if commits else ())
        results: list[Reply | Problem] = []
        overtaken: dict[int, Chunk] = {}
        for append, outcome in zip(appends, computed, strict=True):
            verdict = next(stored) if isinstance(outcome, Commit) else outcome
            if verdict is True:
                results.append(reply_to(append.chunk, append.state))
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
        append = admit(chunk, state)
        if not isinstance(append, Append):
            return append
        [commit] = await self._compute(name, [append])
        if isinstance(commit, Problem):
            return commit
        commit.apply()
        await self._store.create(commit.key, state, chunk.model.content, replace=True)
        return reply_to(chunk, state)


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
