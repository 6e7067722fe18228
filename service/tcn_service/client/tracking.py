"""A stream as its client knows it: enough to put it back on a server that has lost it."""

import uuid
from collections import deque
from contextlib import suppress
from http import HTTPStatus
from itertools import repeat
from typing import Any

import orjson

from tcn_model.answers.options import StreamKeywords
from tcn_model.errors import InputError
from tcn_service.api.wire.stream_schemas import StreamAnswer
from tcn_service.client.batches import describe_model
from tcn_service.client.bodies import as_json
from tcn_service.client.calls import NO_BODY, Body, Call, Server, log
from tcn_service.client.errors import Refused, Unreachable
from tcn_service.client.frames import as_steps, channel_columns, is_frame

_MOST_RESUMES = 5  # for one chunk; any more, and the server can't be keeping streams at all
# Any other refusal may follow an attempt that was stored, and whose reply was lost.
_FAULTS_OF_A_CHUNK = {HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY}


class StreamOptions(StreamKeywords, total=False):
    """The options of the route that opens a stream, under the same names."""

    window: int | None


class TrackedStream:
    def __init__(self, server: Server, model: str, id: str | None, options: StreamOptions) -> None:
        self.id = uuid.uuid4().hex if id is None else str(id)
        self._server = server
        self._model = model
        self._path = model, "streams", self.id
        self._options = options
        self._latest: dict[str, Any] = {}  # the last reply; empty unless the stream is open
        self._history: deque[Any] = deque()  # steps `start` to `offset`
        self._columns: dict[str, str] = {}  # for each channel, its column in a data frame
        self._closed = False
        self._in_doubt = False  # whether a chunk that raised may yet have been stored

    @property
    def offset(self) -> int:
        """The steps taken so far."""
        offset: int = self._latest.get("offset", 0)
        return offset

    def _open(self) -> Call[None]:
        """Or go on with the stream that is already open under this id."""
        if self._closed:
            raise InputError(f"stream {self.id!r} is closed")
        if self._latest:
            return
        status = yield from self._ask("PUT", as_json(self._options))
        if status["offset"]:
            status = yield from self._ask("GET", query={"history": "true"})
        self._options = _options_of(status)
        self._history = deque(status.pop("history", ()))
        self._latest = status

    def _push(self, steps: Any, lost: int, every: int | None) -> Call[StreamAnswer]:
        if lost < 0:
            raise InputError(f"lost: expected a count of steps, got {lost}")
        yield from self._open()
        if is_frame(steps):
            steps = yield from self._steps_of(steps)
        hole = "auto" if lost else None
        body = as_json({"offset": self.offset + lost, "steps": steps, "hole": hole, "every": every})
        reply = yield from self._append(body)
        # From the bytes that were sent, since the caller may fill its own buffer again.
        self._remember(orjson.loads(body.content)["steps"], lost, reply)
        return StreamAnswer.model_validate(reply)

    def _close(self) -> Call[None]:
        was_open, self._closed = bool(self._latest) and not self._closed, True
        if was_open:
            with suppress(Refused, Unreachable):  # then it expires by itself
                yield from self._server.ask("DELETE", *self._path, retry=False)

    def _append(self, body: Body) -> Call[dict[str, Any]]:
        if self._in_doubt:  # a push that raised took nothing, as far as its caller knows
            yield from self._undo()
        self._in_doubt = True
        for _ in range(_MOST_RESUMES):
            try:
                reply = yield from self._append_in_place(body)
            except Refused as refusal:
                if refusal.status != HTTPStatus.NOT_FOUND:
                    self._in_doubt = refusal.status not in _FAULTS_OF_A_CHUNK
                    raise
                yield from self._resume()
                continue
            if reply:
                self._in_doubt = False
                return reply
            yield from self._start_over()
        raise Unreachable(f"the server lost stream {self.id!r} {_MOST_RESUMES} times in a row")

    def _append_in_place(self, body: Body) -> Call[dict[str, Any] | None]:
        """None if the server has lost the stream's latest steps."""
        try:
            reply = yield from self._ask("POST", body)
        except Refused as refusal:
            if refusal.problem.get("expected_offset", self.offset) < self.offset:
                return None
            raise
        if "hole" in reply and reply["hole"]["start"] < self.offset:
            return None
        if reply["version"] != self._latest["version"]:  # it was moved, perhaps to another window
            self._options = _options_of((yield from self._ask("GET")))
        return reply

    def _remember(self, steps: list[Any], lost: int, reply: dict[str, Any]) -> None:
        gap = [None] * len(steps[0]) if isinstance(steps[0], list | dict) else None
        kept = reply["offset"] - reply["start"]  # the window, or less since a restart
        self._history.extend(repeat(gap, min(lost, kept)))
        self._history.extend(steps[-kept:])
        while len(self._history) > kept:
            self._history.popleft()
        self._latest = reply

    def _undo(self) -> Call[None]:
        """A stream that is still as it was stays open, and so keeps its version of the model."""
        try:
            yield from self._resume()
        except Refused as refusal:
            if "expected_offset" not in refusal.problem:
                raise
            yield from self._start_over()

    def _start_over(self) -> Call[None]:
        yield from self._server.ask("DELETE", *self._path)
        yield from self._resume()

    def _resume(self) -> Call[None]:
        log.info("resuming stream %r at offset %d", self.id, self.offset)
        try:
            yield from self._put_back(self._latest["version"], self._latest.get("open_events"))
        except Refused as refusal:
            if refusal.status != HTTPStatus.CONFLICT or "expected_offset" in refusal.problem:
                raise
            yield from self._resume_on_current_version()

    def _resume_on_current_version(self) -> Call[None]:
        model = yield from describe_model(self._server, self._model)
        log.warning("stream %r goes on with version %s: its own is gone", self.id, model.version)
        if model.readout != "pooled":
            self._options["window"] = model.window
        events = [
            one for one in self._latest.get("open_events", ()) if one["label"] in model.classes
        ]
        yield from self._put_back(model.version, events)
        self._latest |= {"version": model.version, "open_events": events}

    def _put_back(self, version: str, open_events: list[Any] | None) -> Call[None]:
        place = {
            "version": version,
            "start": self.offset - len(self._history),
            "offset": self.offset,
        }
        state = {"history": list(self._history), "open_events": open_events or None}
        yield from self._ask("PUT", as_json({**self._options, **place, **state}))

    def _steps_of(self, frame: Any) -> Call[list[dict[str, float]]]:
        if not self._columns:
            channels = (yield from describe_model(self._server, self._model)).channels
            names = channel_columns(frame, channels, "steps")
            self._columns = dict(zip(channels or (), names, strict=True))
        steps = as_steps(frame, list(self._columns.values()), "steps").tolist()
        return [dict(zip(self._columns, step, strict=True)) for step in steps]

    def _ask(
        self, method: str, body: Body = NO_BODY, query: dict[str, str] | None = None
    ) -> Call[dict[str, Any]]:
        content = yield from self._server.ask(method, *self._path, body=body, query=query)
        reply: dict[str, Any] = orjson.loads(content)
        return reply


def _options_of(status: dict[str, Any]) -> StreamOptions:
    return StreamOptions(
        window=status["window"],
        hop=status["hop"],
        events=status.get("event_options"),
        min_confidence=status.get("min_confidence"),
        sample_rate=status.get("sample_rate"),
    )
