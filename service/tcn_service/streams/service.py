"""The streams of every served model.

An append goes: check, compute, check that the result is finite, compare-and-append in the store,
answer. Nothing is stored before the last of these, and a failure drops the stream's cache.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from tcn_model import InputError, Model
from tcn_model.arrays import Steps
from tcn_model.runtime.inputs import overflow_error, overflowed
from tcn_service.predictor import classify
from tcn_service.problems import Conflict, Overloaded, Problem
from tcn_service.registry import Registry
from tcn_service.replies import Reply, answer, answer_fields
from tcn_service.scheduler import Scheduler
from tcn_service.streams.appends import Append, Chunk, Unreadable, admit, not_open, position
from tcn_service.streams.opening import Opening
from tcn_service.streams.store import Commit, StreamState, StreamStore
from tcn_service.streams.turns import Turns

_SWEEP_INTERVAL = 1.0  # seconds


class Streams:
    def __init__(
        self, registry: Registry, scheduler: Scheduler, store: StreamStore, max_window: int
    ) -> None:
        self._registry = registry
        self._scheduler = scheduler
        self._store = store
        self._max_window = max_window
        self._turns = Turns()

    async def open(self, name: str, stream: str, opening: Opening) -> tuple[Reply, bool]:
        """The stream's state, and whether this call created it."""
        model, key = self._registry.get(name), (name, stream)
        async with self._turns.take([key]):
            [live] = await self._store.read([key])
            if live is None:
                state = opening.new_state(model, self._max_window)
                latest = await self._latest_answer(model, stream, state)  # may refuse the history
                live = await self._store.create(key, state)
                if live.epoch == state.epoch:
                    return latest | _terms(live), True
            opening.require_agreement(stream, live)
            return await self._latest_answer(model, stream, live) | _terms(live), False

    async def describe(self, name: str, stream: str, with_history: bool) -> Reply:
        model = self._registry.get(name)
        async with self._turns.take([(name, stream)]):
            state = await self._require(name, stream)
            reply = await self._latest_answer(model, stream, state) | _terms(state)
            if with_history:
                reply["history"] = model.reader.to_wire(state.history.steps())
            return reply

    async def attach(self, name: str, stream: str) -> tuple[Reply, str]:
        """Where the stream stands, and its epoch."""
        async with self._turns.take([(name, stream)]):
            state = await self._require(name, stream)
            return position(stream, state, state.offset), state.epoch

    async def close(self, name: str, stream: str) -> Reply | None:
        model = self._registry.get(name)
        async with self._turns.take([(name, stream)]):
            state = await self._remove(name, stream)
            if state is None:
                return None
            try:
                return await self._latest_answer(model, stream, state)
            except (InputError, Overloaded):  # it is closed, with or without an answer
                return position(stream, state, state.offset)

    async def append(self, name: str, chunk: Chunk) -> Reply:
        [result] = await self.append_many(name, [chunk])
        if isinstance(result, Problem):
            raise result
        return result

    async def append_between(
        self, name: str, opening: Opening | None, chunk: Chunk, close: bool
    ) -> Reply:
        """In one turn: open afresh if asked, append, and close if asked. A refusal does none."""
        async with self._turns.take([(name, chunk.stream)]):
            if opening:
                result = await self._start_with(name, opening, chunk)
            else:
                [result] = await self._append_distinct(name, [chunk])
            if isinstance(result, Problem):
                raise result
            if close:
                await self._remove(name, chunk.stream)
            return result

    async def append_many(
        self, name: str, chunks: Sequence[Chunk | Unreadable]
    ) -> list[Reply | Problem]:
        readable = [chunk for chunk in chunks if isinstance(chunk, Chunk)]
        keys = {(name, chunk.stream) for chunk in readable}
        async with self._turns.take(keys):
            if len(keys) == len(chunks):
                return await self._append_distinct(name, readable)
            return await self._append_in_rounds(name, chunks)

    async def expire_forever(self) -> None:
        while True:
            expired = await self._store.sweep()
            for (name, _), state in expired:
                self._registry.get(name).engine.forget(state.epoch)
            await asyncio.sleep(0 if expired else _SWEEP_INTERVAL)

    async def _append_in_rounds(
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
            try:
                replies = await self._append_distinct(name, list(ready.values()))
            except Overloaded as refusal:  # earlier rounds are stored, and must be reported
                replies = [refusal] * len(ready)
            results.update(zip(ready, replies, strict=True))
            interrupted |= {chunks[at].stream for at in indices if isinstance(results[at], Problem)}
        return [results[index] for index in range(len(chunks))]

    async def _append_distinct(self, name: str, chunks: Sequence[Chunk]) -> list[Reply | Problem]:
        model = self._registry.get(name)
        states = await self._store.read([(name, chunk.stream) for chunk in chunks])
        admitted = [admit(model, chunk, state) for chunk, state in zip(chunks, states, strict=True)]
        appends = [outcome for outcome in admitted if isinstance(outcome, Append)]
        try:
            outcomes = await self._compute(name, model, appends) if appends else []
            made = iter(await self._commit(name, model, appends, outcomes))
        except BaseException:
            for append in appends:
                model.engine.forget(append.advance.key)
            raise
        return [next(made) if isinstance(outcome, Append) else outcome for outcome in admitted]

    async def _start_with(self, name: str, opening: Opening, chunk: Chunk) -> Reply | Problem:
        """An open stream of that id gives way only once the chunk has its answer."""
        model = self._registry.get(name)
        state = opening.new_state(model, self._max_window)
        append = admit(model, chunk, state)
        if not isinstance(append, Append):
            return append
        try:
            [outcome] = await self._compute(name, model, [append])
            if isinstance(outcome, Commit):
                await self._remove(name, chunk.stream)
                await self._store.create(outcome.key, state)
            [result] = await self._commit(name, model, [append], [outcome])
        except BaseException:
            model.engine.forget(state.epoch)
            raise
        return result

    async def _compute(
        self, name: str, model: Model, appends: list[Append]
    ) -> list[Commit | Problem]:
        engine = model.engine
        advances = [append.advance for append in appends]
        answers = await self._scheduler.submit(
            engine.advance, advances, engine.advance_cost(advances)
        )
        refused = set(overflowed(answers))
        return [
            Problem(str(overflow_error(append.chunk.place)))
            if index in refused
            else append.commit(name, model, answers[index])
            for index, append in enumerate(appends)
        ]

    async def _commit(
        self, name: str, model: Model, appends: list[Append], outcomes: list[Commit | Problem]
    ) -> list[Reply | Problem]:
        commits = [outcome for outcome in outcomes if isinstance(outcome, Commit)]
        stored = iter(await self._store.append(commits))
        results: list[Reply | Problem] = []
        for append, outcome in zip(appends, outcomes, strict=True):
            if isinstance(outcome, Commit):
                if next(stored):
                    results.append(outcome.reply)
                    continue
                outcome = await self._why_not_stored(name, append)
            model.engine.forget(append.advance.key)
            results.append(outcome)
        return results

    async def _remove(self, name: str, stream: str) -> StreamState | None:
        state = await self._store.delete((name, stream))
        if state:
            self._registry.get(name).engine.forget(state.epoch)
        return state

    async def _why_not_stored(self, name: str, append: Append) -> Problem:
        stream = append.chunk.stream
        [state] = await self._store.read([(name, stream)])
        if state is None or state.epoch != append.advance.key:
            return not_open(stream)
        return Conflict(
            f"stream {stream!r} moved to offset {state.offset} while this chunk was being computed",
            expected_offset=state.offset,
        )

    async def _require(self, name: str, stream: str) -> StreamState:
        [state] = await self._store.read([(name, stream)])
        if state is None:
            raise not_open(stream)
        return state

    async def _latest_answer(self, model: Model, stream: str, state: StreamState) -> Reply:
        """The answer at the current offset, even after a resume or between hops."""
        reply = position(stream, state, state.offset)
        if state.offset == 0:
            return reply | dict.fromkeys(answer_fields(model))
        if state.last_reply and "probabilities" in state.last_reply:
            return reply | {field: state.last_reply[field] for field in answer_fields(model)}
        window: Steps = state.history.steps()
        [values] = await classify(self._scheduler, model, [window], lambda _: "history")
        return reply | answer(model, values.reshape(-1, len(model.classes))[-1])


def _terms(state: StreamState) -> Reply:
    expires_at = datetime.fromtimestamp(state.expires_at, UTC)
    return {"window": state.history.window, "hop": state.hop, "expires_at": expires_at}


def _rounds(chunks: Sequence[Chunk | Unreadable]) -> list[list[int]]:
    """Every stream's first chunk, then every stream's second, and so on."""
    seen: Counter[str | None] = Counter()
    rounds = defaultdict(list)
    for index, chunk in enumerate(chunks):
        seen[chunk.stream] += 1
        rounds[seen[chunk.stream]].append(index)
    return list(rounds.values())
