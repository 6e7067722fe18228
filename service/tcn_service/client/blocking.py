"""The client for ordinary code."""

import threading
import time
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, Self, Unpack

import pycurl

from tcn_service.api.wire.schemas import ModelInfo
from tcn_service.api.wire.stream_schemas import StreamAnswer
from tcn_service.client import batches, fleet
from tcn_service.client.batches import AnyPrediction, PredictOptions
from tcn_service.client.connection import Call, Connection
from tcn_service.client.record import StreamOptions
from tcn_service.client.streams import TrackedStream


class Client:
    """Calls one server. Threads may share a client.

    Each attempt may take `timeout` seconds. After a lost connection, a timeout or an
    overloaded server, a call is tried again for `retry_for` seconds.
    """

    def __init__(
        self, url: str, key: str | None = None, *, timeout: float = 60, retry_for: float = 30
    ) -> None:
        self._server = Connection(url, key, timeout, retry_for)

    def models(self) -> list[ModelInfo]:
        return _carry_out(batches.list_models(self._server))

    def model(self, name: str) -> ModelInfo:
        return _carry_out(batches.describe_model(self._server, name))

    def predict(
        self, model: str, sequences: Any, **options: Unpack[PredictOptions]
    ) -> list[AnyPrediction]:
        """Classify a list of sequences, a [batch, time, channels] array, a data frame or a Path."""
        return _carry_out(batches.predict(self._server, model, sequences, options))

    def stream(
        self,
        model: str,
        id: str | None = None,
        *,
        channels: Sequence[str] | None = None,
        **options: Unpack[StreamOptions],
    ) -> Stream:
        """Make a new stream or, with the `id` of one that is open, go on with that one.

        `channels` names the values in each step that you push. By default they are those of the
        version that the stream opens on.
        """
        return Stream(self._server, model, id, channels, options)

    def push(
        self,
        streams: Sequence[Stream],
        chunks: Any,
        *,
        lost: Sequence[int] | None = None,
        every: int | None = None,
    ) -> list[StreamAnswer]:
        """Append a chunk to each of several streams of one model, in one request.

        If some streams fail, the others take their chunks, and `PartlyRefused` holds each one's
        answer or error. After any other error, no stream has taken its chunk.
        """
        fleet.check_streams(self._server, streams)
        held = []
        try:
            for stream in sorted(streams, key=attrgetter("id")):  # in one order, so none deadlock
                stream._turn.acquire()
                held.append(stream._turn)
            return _carry_out(fleet.push(streams, chunks, lost, every))
        finally:
            for turn in held:
                turn.release()

    def close(self) -> None:
        self._server.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Stream(TrackedStream):
    """A stream that opens at `with` or at its first push, and resumes if the server loses it."""

    def __init__(self, *details: Any) -> None:
        super().__init__(*details)
        self._turn = threading.Lock()

    def push(self, steps: Any, *, lost: int = 0, every: int | None = None) -> StreamAnswer:
        """Append steps, after `lost` that never came. If it raises, none were taken."""
        with self._turn:
            return _carry_out(self._push(steps, lost, every))

    def close(self) -> None:
        with self._turn:
            _carry_out(self._close())

    def __enter__(self) -> Self:
        with self._turn:
            _carry_out(self._open())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _carry_out[Result](call: Call[Result]) -> Result:
    error: pycurl.error | None = None
    while True:
        try:
            wanted, error = call.send(error), None
        except StopIteration as finished:
            result: Result = finished.value
            return result
        if isinstance(wanted, pycurl.Curl):
            try:
                wanted.perform()
            except pycurl.error as failure:
                error = failure
        else:
            time.sleep(wanted)
