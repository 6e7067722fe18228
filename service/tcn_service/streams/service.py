"""The streams of every served model: which version each runs on, and whose turn it is."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Sequence

from tcn_model import InputError, Model
from tcn_model.inputs import require_finite
from tcn_service.models.registry import Registry
from tcn_service.models.versions import Versions
from tcn_service.problems import Overloaded, Problem
from tcn_service.replies import Reply
from tcn_service.scheduler import Scheduler
from tcn_service.streams.appender import Appender
from tcn_service.streams.appends import not_open
from tcn_service.streams.chunks import Chunk, Unreadable
from tcn_service.streams.gatherer import Gatherer, is_light
from tcn_service.streams.moving import moved
from tcn_service.streams.opening import Opening
from tcn_service.streams.state import StreamKey, StreamState
from tcn_service.streams.store import Page, StreamStore
from tcn_service.streams.turns import Turns
from tcn_service.streams.wording import events_so_far, position, standing, terms

_MOVE_ATTEMPTS = 8  # for a stream that other replicas keep appending to


class Streams:
    def __init__(
        self,
        registry: Registry,
        versions: Versions,
        scheduler: Scheduler,
        store: StreamStore,
        max_window: int,
    ) -> None:
        self._registry = registry
        self._versions = versions
        self._scheduler = scheduler
        self._store = store
        self._max_window = max_window
        self._turns = Turns()
        self._appender = Appender(scheduler, store, versions)
        self._gatherer = Gatherer(self._appender, self._turns)
        self._prefix = ""
        self._by_owner = {"": self}

    def of(self, owner: str) -> "Streams":
        """One owner's streams. No id has a slash, so none can name another owner's."""
        if owner not in self._by_owner:
            self._by_owner[owner] = view = copy.copy(self)
            view._prefix = f"{owner}/"
        return self._by_owner[owner]

    async def model(self, name: str, version: str | None) -> Model:
        """That version, or with None the current one."""
        if version is None:
            return self._registry.get(name)
        return await self._versions.get(name, version)

    async def model_of(self, name: str, stream: str) -> Model:
        """The version that must read a stream's chunks; the current one, if it is not open."""
        current = self._registry.find(name)
        [state] = self._store.recall([(name, self._prefix + stream)])
        if current and state and state.version == current.version:
            return current
        [model] = await self.models_of(name, [stream])
        if isinstance(model, Problem):
            raise model
        return model

    async def models_of(self, name: str, streams: Sequence[str]) -> list[Model | Problem]:
        current = self._registry.find(name)
        keys = [(name, self._prefix + stream) for stream in streams]
        doubtful = {
            key
            for key, state in zip(keys, self._store.recall(keys), strict=True)
            if not (current and state and state.version == current.version)
        }
        states = zip(doubtful, await self._store.read([*doubtful]) if doubtful else (), strict=True)
        versions = {key: state.version for key, state in states if state}
        if not versions:  # so that an unknown name refuses the whole request
            return [self._registry.get(name)] * len(keys)
        models: dict[str | None, Model | Problem] = {}
        for version in {None, *versions.values()}:
            try:
                models[version] = await self.model(name, version)
            except Problem as problem:
                models[version] = problem
        return [models[versions.get(key)] for key in keys]

    async def open(
        self,
        name: str,
        stream: str,
        version: str | None,
        read_opening: Callable[[Model], Awaitable[Opening]],
    ) -> tuple[Reply, bool]:
        """The stream's state, and whether this call created it.

        Only the stream's own version of the model can read the history in an opening.
        """
        key = self._key(name, stream)
        async with self._turns.take([key]):
            [live] = await self._store.read([key])
            model = await self.model(name, live.version if live else version)
            opening = await read_opening(model)
            if live is None:
                state = opening.new_state(model, self._max_window)
                # This may refuse the history.
                latest = state.last.earlier_answer = await self._latest_answer(model, state)
                live = await self._store.create(key, state, model.content)
                if live is state:
                    return _status(stream, model, live, latest), True
                model = await self.model(name, live.version)
            opening.require_agreement(stream, model, live)
            return _status(stream, model, live, await self._latest_answer(model, live)), False

    async def describe(self, name: str, stream: str, with_history: bool) -> Reply:
        async with self._turns.take([self._key(name, stream)]):
            state = await self._require(name, stream)
            model = await self.model(name, state.version)
            reply = _status(stream, model, state, await self._latest_answer(model, state))
            if with_history:
                reply["history"] = model.reader.to_wire(state.history.steps())
            return reply

    async def attach(self, name: str, stream: str) -> tuple[Reply, str, Model]:
        """Where the stream stands, its epoch, and its version of the model."""
        async with self._turns.take([self._key(name, stream)]):
            state = await self._require(name, stream)
            reply = position(stream, state) | events_so_far(state)
            return reply, state.epoch, await self.model(name, state.version)

    async def page(self, name: str, after: str, most: int) -> Page:
        return await self._store.page(name, self._prefix, after, most)

    async def move(self, name: str, stream: str, target: Model) -> bool:
        """Put a stream on this version, and say whether it was on another."""
        key = self._key(name, stream)
        async with self._turns.take([key]):
            for _ in range(_MOVE_ATTEMPTS):
                state = await self._require(name, stream)
                if state.version == target.version:
                    return False
                model = await self.model(name, state.version)
                after = moved(stream, state, model, target, self._max_window)
                if await self._store.replace(key, state, after, target.content):
                    return True
        raise Overloaded(f"other writers kept appending to stream {stream!r}; try again")

    async def close(self, name: str, stream: str) -> Reply | None:
        async with self._turns.take([self._key(name, stream)]):
            state = await self._store.delete(self._key(name, stream))
            if state is None:
                self._registry.get(name)
                return None
            try:
                model = await self.model(name, state.version)
                return standing(stream, model, state, await self._latest_answer(model, state))
            except (InputError, Problem):  # it is closed, with or without an answer
                return position(stream, state)

    def gather(self, name: str, chunk: Chunk) -> asyncio.Future[Reply] | None:
        """Append an unread chunk along with others, if it is one light step. If not, do nothing."""
        if type(chunk.sent) is not list or len(chunk.sent) != 1:
            return None
        keys = [(name, self._prefix + chunk.stream)]
        [state] = self._store.recall(keys)
        if state and is_light(chunk, state) and self._turns.take_if_free(keys):
            return self._gatherer.add(keys[0], chunk)
        return None

    async def append(self, name: str, chunk: Chunk) -> Reply:
        keys = [(name, self._prefix + chunk.stream)]
        if not self._turns.take_if_free(keys):  # `take` itself would cost a tenth of a lone step
            await self._turns.wait_for(keys)
        try:
            return await self._appender.append(keys[0], chunk)
        finally:
            self._turns.give_back(keys)

    async def append_between(
        self, name: str, opening: Opening | None, chunk: Chunk, close: bool
    ) -> Reply:
        """In one turn: open afresh if asked, append, and close if asked. A refusal does none."""
        key = self._key(name, chunk.stream)
        async with self._turns.take([key]):
            if opening:
                state = opening.new_state(chunk.model, self._max_window)
                reply = await self._appender.start_with(key, state, chunk)
            else:
                reply = await self._appender.append(key, chunk)
            if close:
                await self._store.delete(key)
            return reply

    async def append_many(
        self, name: str, chunks: Sequence[Chunk | Unreadable]
    ) -> list[Reply | Problem]:
        readable = [chunk for chunk in chunks if isinstance(chunk, Chunk)]
        keys = [(name, self._prefix + chunk.stream) for chunk in readable]
        async with self._turns.take(distinct := set(keys)):
            if len(distinct) == len(chunks):
                return await self._appender.append_distinct(keys, readable)
            return await self._appender.append_in_rounds(keys, chunks)

    def _key(self, name: str, stream: str) -> StreamKey:
        return name, self._prefix + stream

    async def _require(self, name: str, stream: str) -> StreamState:
        [state] = await self._store.read([self._key(name, stream)])
        if state is None:
            self._registry.get(name)  # an unknown name is the more useful thing to say
            raise not_open(stream)
        return state

    async def _latest_answer(self, model: Model, state: StreamState) -> bytes:
        """The answer at the current offset, even after a resume or between hops."""
        if state.last.answer or not len(state.history):
            return state.last.answer
        windows, engine = [state.history.steps()], model.engine
        [values] = await self._scheduler.submit(
            engine.classify, windows, engine.classify_cost(windows)
        )
        require_finite([values], lambda _: "history")
        return values.ravel()[-len(model.classes) :].tobytes()


def _status(stream: str, model: Model, state: StreamState, values: bytes) -> Reply:
    channels = {"channels": model.spec.channels}
    return standing(stream, model, state, values) | events_so_far(state) | terms(state) | channels
