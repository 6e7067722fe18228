"""The client for asyncio."""

import asyncio
from collections.abc import Sequence
from typing import Any, Self, Unpack

import pycurl

from tcn_service.api.wire.schemas import ModelInfo
from tcn_service.api.wire.stream_schemas import StreamAnswer
from tcn_service.client import batches
from tcn_service.client.batches import AnyPrediction, PredictOptions
from tcn_service.client.connection import Call, Connection, Result
from tcn_service.client.record import StreamOptions
from tcn_service.client.streams import TrackedStream

_MOST_CONNECTIONS = 100  # further calls wait for one of these


class AsyncClient:
    """`Client`, with calls that are awaited."""

    def __init__(
        self, url: str, key: str | None = None, *, timeout: float = 60, retry_for: float = 30
    ) -> None:
        self._server = Connection(url, key, timeout, retry_for)
        self._http = pycurl.AsyncCurlMulti()
        self._http.setopt(pycurl.M_MAX_HOST_CONNECTIONS, _MOST_CONNECTIONS)

    async def models(self) -> list[ModelInfo]:
        return await _carry_out(self._http, batches.list_models(self._server))

    async def model(self, name: str) -> ModelInfo:
        return await _carry_out(self._http, batches.describe_model(self._server, name))

    async def predict(
        self, model: str, sequences: Any, **options: Unpack[PredictOptions]
    ) -> list[AnyPrediction]:
        return await _carry_out(
            self._http, batches.predict(self._server, model, sequences, options)
        )

    def stream(
        self,
        model: str,
        id: str | None = None,
        *,
        channels: Sequence[str] | None = None,
        **options: Unpack[StreamOptions],
    ) -> "AsyncStream":
        return AsyncStream(self._http, self._server, model, id, channels, options)

    async def close(self) -> None:
        await self._http.aclose()
        self._server.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncStream(TrackedStream):
    """`Stream`, with calls that are awaited. Pushes are taken in the order of their start."""

    def __init__(self, http: pycurl.AsyncCurlMulti, *details: Any) -> None:
        super().__init__(*details)
        self._http = http
        self._turn = asyncio.Lock()

    async def push(self, steps: Any, *, lost: int = 0, every: int | None = None) -> StreamAnswer:
        async with self._turn:
            return await _carry_out(self._http, self._push(steps, lost, every))

    async def close(self) -> None:
        async with self._turn:
            await _carry_out(self._http, self._close())

    async def __aenter__(self) -> Self:
        async with self._turn:
            await _carry_out(self._http, self._open())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def _carry_out(http: pycurl.AsyncCurlMulti, call: Call[Result]) -> Result:
    error: pycurl.error | None = None
    while True:
        try:
            wanted, error = call.send(error), None
        except StopIteration as finished:
            result: Result = finished.value
            return result
        if isinstance(wanted, pycurl.Curl):
            try:
                await http.perform(wanted)
            except pycurl.error as failure:
                error = failure
        else:
            await asyncio.sleep(wanted)
