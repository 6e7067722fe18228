"""The client for asyncio."""

import asyncio
from typing import Any, Self, Unpack

import httpx

from tcn_service.api.wire.schemas import ModelInfo
from tcn_service.api.wire.stream_schemas import StreamAnswer
from tcn_service.client import batches
from tcn_service.client.batches import AnyPrediction, PredictOptions
from tcn_service.client.calls import Call, Outcome, Result, Server
from tcn_service.client.tracking import StreamOptions, TrackedStream


class AsyncClient:
    """`Client`, with calls that are awaited."""

    def __init__(
        self, url: str, key: str | None = None, *, timeout: float = 60, retry_for: float = 30
    ) -> None:
        self._server = Server(url, key, timeout, retry_for)
        self._http = httpx.AsyncClient()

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
        self, model: str, id: str | None = None, **options: Unpack[StreamOptions]
    ) -> "AsyncStream":
        return AsyncStream(self._http, self._server, model, id, options)

    async def close(self) -> None:
        await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncStream(TrackedStream):
    """`Stream`, with calls that are awaited. Pushes are taken in the order of their start."""

    def __init__(self, http: httpx.AsyncClient, *details: Any) -> None:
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


async def _carry_out(http: httpx.AsyncClient, call: Call[Result]) -> Result:
    outcome: Outcome | None = None
    while True:
        try:
            wanted, outcome = call.send(outcome), None
        except StopIteration as finished:
            result: Result = finished.value
            return result
        if isinstance(wanted, httpx.Request):
            try:
                outcome = await http.send(wanted)
            except httpx.TransportError as error:
                outcome = error
        else:
            await asyncio.sleep(wanted)
