"""The client for ordinary code."""

import threading
import time
from typing import Any, Self, Unpack

import httpx

from tcn_service.api.wire.schemas import ModelInfo
from tcn_service.api.wire.stream_schemas import StreamAnswer
from tcn_service.client import batches
from tcn_service.client.batches import AnyPrediction, PredictOptions
from tcn_service.client.calls import Call, Outcome, Result, Server
from tcn_service.client.tracking import StreamOptions, TrackedStream


class Client:
    """Threads may share one.

    Each attempt waits `timeout` seconds for the server. After a lost connection, a timeout or an
    overloaded server, a call is tried again for `retry_for` seconds.
    """

    def __init__(
        self, url: str, key: str | None = None, *, timeout: float = 60, retry_for: float = 30
    ) -> None:
        self._server = Server(url, key, timeout, retry_for)
        self._http = httpx.Client()

    def models(self) -> list[ModelInfo]:
        return _carry_out(self._http, batches.list_models(self._server))

    def model(self, name: str) -> ModelInfo:
        return _carry_out(self._http, batches.describe_model(self._server, name))

    def predict(
        self, model: str, sequences: Any, **options: Unpack[PredictOptions]
    ) -> list[AnyPrediction]:
        """Classify a list of sequences, a [batch, time, channels] array, a data frame or a Path."""
        return _carry_out(self._http, batches.predict(self._server, model, sequences, options))

    def stream(
        self, model: str, id: str | None = None, **options: Unpack[StreamOptions]
    ) -> "Stream":
        """A new stream or, with the `id` of one that is open, that one."""
        return Stream(self._http, self._server, model, id, options)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Stream(TrackedStream):
    """It opens at `with` or at its first push, and resumes by itself if the server loses it."""

    def __init__(self, http: httpx.Client, *details: Any) -> None:
        super().__init__(*details)
        self._http = http
        self._turn = threading.Lock()

    def push(self, steps: Any, *, lost: int = 0, every: int | None = None) -> StreamAnswer:
        """Append steps, after `lost` that never came. If it raises, none were taken."""
        with self._turn:
            return _carry_out(self._http, self._push(steps, lost, every))

    def close(self) -> None:
        with self._turn:
            _carry_out(self._http, self._close())

    def __enter__(self) -> Self:
        with self._turn:
            _carry_out(self._http, self._open())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _carry_out(http: httpx.Client, call: Call[Result]) -> Result:
    outcome: Outcome | None = None
    while True:
        try:
            wanted, outcome = call.send(outcome), None
        except StopIteration as finished:
            result: Result = finished.value
            return result
        if isinstance(wanted, httpx.Request):
            try:
                outcome = http.send(wanted)
            except httpx.TransportError as error:
                outcome = error
        else:
            time.sleep(wanted)
