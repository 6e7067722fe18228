"""The client for asyncio."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self, Unpack

import pycurl

from tcn_service.api.wire.schemas import ModelInfo
from tcn_service.api.wire.stream_schemas import StreamAnswer
from tcn_service.client import batches, fleet
from tcn_service.client.batches import AnyPrediction, PredictOptions
from tcn_service.client.connection import Call, Connection
from tcn_service.client.record import StreamOptions
from tcn_service.client.streams import TrackedStream

_MOST_CONNECTIONS = 100


class AsyncClient:
    """A `Client` whose calls are awaited."""

    def __init__(
        self, url: str, key: str | None = None, *, timeout: float = 60, retry_for: float = 30
    ) -> None:
        self._server = Connection(url, key, timeout, retry_for)
        self._runner = _Runner()

    async def models(self) -> list[ModelInfo]:
        return await self._runner.carry_out(batches.list_models(self._server))

    async def model(self, name: str) -> ModelInfo:
        return await self._runner.carry_out(batches.describe_model(self._server, name))

    async def predict(
        self, model: str, sequences: Any, **options: Unpack[PredictOptions]
    ) -> list[AnyPrediction]:
        call = batches.predict(self._server, model, sequences, options)
        return await self._runner.carry_out(call)

    def stream(
        self,
        model: str,
        id: str | None = None,
        *,
        channels: Sequence[str] | None = None,
        **options: Unpack[StreamOptions],
    ) -> AsyncStream:
        return AsyncStream(self._runner, self._server, model, id, channels, options)

    async def push(
        self,
        streams: Sequence[AsyncStream],
        chunks: Any,
        *,
        lost: Sequence[int] | None = None,
        every: int | None = None,
    ) -> list[StreamAnswer]:
        fleet.check_streams(self._server, streams)
        return await self._runner.in_turn(streams, fleet.push(streams, chunks, lost, every))

    async def close(self) -> None:
        await self._runner.transfers.aclose()
        self._server.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncStream(TrackedStream):
    """A `Stream` whose calls are awaited. Pushes are taken in the order of their start."""

    def __init__(self, runner: _Runner, *details: Any) -> None:
        super().__init__(*details)
        self._runner = runner
        self._calls: list[asyncio.Event] = []  # in the order of their start; each is set at its end

    async def push(self, steps: Any, *, lost: int = 0, every: int | None = None) -> StreamAnswer:
        return await self._runner.in_turn([self], self._push(steps, lost, every))

    async def close(self) -> None:
        await self._runner.in_turn([self], self._close())

    async def __aenter__(self) -> Self:
        await self._runner.in_turn([self], self._open())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class _Runner:
    """Carries out calls on the event loop, with a bounded number of requests under way."""

    def __init__(self) -> None:
        self.transfers = pycurl.AsyncCurlMulti()
        self.transfers.setopt(pycurl.M_MAXCONNECTS, _MOST_CONNECTIONS)  # that are kept open
        # Under libcurl's own limit, a wait for a connection would count as a failure to connect.
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)

    async def in_turn[Result](self, streams: Sequence[AsyncStream], call: Call[Result]) -> Result:
        """Carry out a call after the earlier ones of all its streams.

        It joins all their queues at once and waits only for earlier calls, so none can deadlock.
        """
        queues, ended = [stream._calls for stream in streams], asyncio.Event()
        for queue in queues:
            queue.append(ended)
        try:
            for queue in queues:
                while place := queue.index(ended):
                    await queue[place - 1].wait()
            return await self.carry_out(call)
        finally:
            for queue in queues:
                queue.remove(ended)
            ended.set()

    async def carry_out[Result](self, call: Call[Result]) -> Result:
        error: pycurl.error | None = None
        while True:
            try:
                wanted, error = call.send(error), None
            except StopIteration as finished:
                result: Result = finished.value
                return result
            if isinstance(wanted, pycurl.Curl):
                try:
                    async with self._room:
                        await self.transfers.perform(wanted)
                except pycurl.error as failure:
                    error = failure
            else:
                await asyncio.sleep(wanted)
