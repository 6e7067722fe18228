"""The calls of a stream that never repeats or drops a step, whatever is lost on the way."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import orjson

from tcn_model.errors import InputError
from tcn_service.api.wire.stream_schemas import StreamAnswer
from tcn_service.client.batches import describe_model
from tcn_service.client.connection import Body, Call, Connection, Refused, Unreachable, log
from tcn_service.client.encoding import as_json
from tcn_service.client.record import Chunk, Reply, StreamOptions, StreamRecord

MOST_RESUMES = 5  # for one chunk; any more, and the server can't be keeping streams at all
# Any other refusal may follow an attempt that was stored, and whose reply was lost.
_FAULTS_OF_A_CHUNK = {HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY}

# The streams on which a push has got no answer, each with the options that it was asked for. They
# are kept for the whole process, since a caller that reconnects makes a new stream or client.
_in_doubt: dict[tuple[str, ...], tuple[StreamRecord, StreamOptions]] = {}


def chunk_fields(chunk: Chunk, every: int | None) -> Reply:
    hole = "auto" if chunk.lost else None
    return {"offset": chunk.offset, "steps": chunk.steps, "hole": hole, "every": every}


class TrackedStream:
    """Keeps a server's stream equal to its record.

    A push is `_begin`, a request, `_settle` and `_accept`, so that one request can carry the
    chunks of many streams.
    """

    def __init__(
        self,
        server: Connection,
        model: str,
        id: str | None,
        channels: Sequence[str] | None,
        options: StreamOptions,
    ) -> None:
        self.id = uuid.uuid4().hex if id is None else str(id)
        self._server = server
        self._model = model
        self._path = model, "streams", self.id
        self._key = *server.identity, model, self.id
        self._columns = None if channels is None else tuple(channels)
        self._options = options
        self._record: StreamRecord | None = None  # until it is open
        self._closed = False

    @property
    def offset(self) -> int:
        """The steps taken so far."""
        return self._record.offset if self._record else 0

    @property
    def channels(self) -> tuple[str, ...] | None:
        """The order in which `push` takes a step's values, once the stream is open."""
        return (self._record.columns or None) if self._record else self._columns

    def _open(self, status: Reply | None = None) -> Call[StreamRecord]:
        """Open the stream, unless its `status` shows that done, or go on with one that was open."""
        if self._closed:
            raise InputError(f"stream {self.id!r} is closed")
        if self._record is None:
            status = status or (yield from self._ask("PUT", self._options))
            if status["offset"]:
                status = yield from self._ask("GET", query={"history": "true"})
            self._record = self._inherited(status) or StreamRecord(status, self._columns)
        return self._record

    def _inherited(self, status: Reply) -> StreamRecord | None:
        """Find the record that a failed push left, unless the stream has since gone on."""
        if self._key not in _in_doubt:
            return None
        record, options = _in_doubt[self._key]
        if status["offset"]:
            is_same = status["offset"] in (record.offset, *record.doubts)
        else:  # the server has lost it, or has not stored its first chunk yet
            is_same = options == self._options
        if not is_same:
            _in_doubt.pop(self._key, None)
            return None
        record.take_columns(self._columns)
        return record

    def _push(self, steps: Any, lost: int, every: int | None) -> Call[StreamAnswer]:
        record = yield from self._open()
        for _ in range(MOST_RESUMES):
            chunk = self._begin(record, steps, lost)
            try:
                outcome: Reply | Refused = yield from self._ask("POST", chunk_fields(chunk, every))
            except Refused as refusal:
                outcome = refusal
            if reply := (yield from self._settle(record, chunk, outcome)):
                return self._accept(record, chunk, reply)
        raise self._lost_too_often()

    def _lost_too_often(self) -> Unreachable:
        return Unreachable(f"the server lost stream {self.id!r} {MOST_RESUMES} times in a row")

    def _begin(self, record: StreamRecord, steps: Any, lost: int) -> Chunk:
        """Make a chunk, and note the doubt first, since an interrupted call does nothing more."""
        chunk = record.begin(steps, lost)
        _in_doubt[self._key] = record, self._options
        return chunk

    def _settle(
        self, record: StreamRecord, chunk: Chunk, outcome: Reply | Refused
    ) -> Call[Reply | None]:
        """Give a reply that stands, or raise; or mend the stream, and give None for a resend."""
        if isinstance(outcome, Refused):
            if outcome.status == HTTPStatus.NOT_FOUND:
                yield from self._resume(record)
                return None
            if outcome.status not in _FAULTS_OF_A_CHUNK:
                raise outcome
            record.withdraw(chunk)
            if not record.doubts:
                _in_doubt.pop(self._key, None)
            stood = outcome.problem.get("expected_offset", record.offset)
            may_be_misread = outcome.status == HTTPStatus.UNPROCESSABLE_ENTITY
        else:
            stood = outcome["hole"]["start"] if "hole" in outcome else chunk.offset
            may_be_misread = outcome["version"] != record.version

        # The server may have lost its latest steps, or kept those of a push that raised.
        is_astray = stood < record.offset or (stood > record.offset and stood in chunk.doubts)
        if is_astray or (may_be_misread and not (yield from self._has_same_channels(record))):
            yield from self._server.ask("DELETE", *self._path)
            yield from self._resume(record)
            return None
        if isinstance(outcome, Refused):
            raise outcome
        return outcome

    def _accept(self, record: StreamRecord, chunk: Chunk, reply: Reply) -> StreamAnswer:
        answer = StreamAnswer.model_validate(reply)
        record.accept(chunk, reply)
        _in_doubt.pop(self._key, None)
        return answer

    def _has_same_channels(self, record: StreamRecord) -> Call[bool]:
        """Ask how the server reads this stream's steps, and follow it if it has only been moved."""
        try:
            status = yield from self._ask("GET")
        except Refused as refusal:
            if refusal.status != HTTPStatus.NOT_FOUND:
                raise
            return False  # so the current version read the chunk
        if tuple(status.get("channels") or ()) != tuple(record.channels or ()):
            return False
        record.take_options(status)
        return True

    def _close(self) -> Call[None]:
        was_open, self._closed = self._record is not None and not self._closed, True
        if was_open:
            with suppress(Refused, Unreachable):  # then it expires by itself, and any doubt stays
                yield from self._server.ask("DELETE", *self._path, retry=False)
                _in_doubt.pop(self._key, None)

    def _resume(self, record: StreamRecord) -> Call[None]:
        log.info("resuming stream %r at offset %d", self.id, record.offset)
        try:
            yield from self._ask("PUT", record.opening())
        except Refused as refusal:
            if refusal.status != HTTPStatus.CONFLICT or "expected_offset" in refusal.problem:
                raise
            model = yield from describe_model(self._server, self._model)
            record.move_to(model)
            log.warning(
                "stream %r goes on with version %s: its own is gone", self.id, model.version
            )
            yield from self._ask("PUT", record.opening())

    def _ask(
        self, method: str, fields: Any = None, query: dict[str, str] | None = None
    ) -> Call[Reply]:
        body = None if fields is None else Body(as_json(fields))
        content = yield from self._server.ask(method, *self._path, body=body, query=query)
        reply: Reply = orjson.loads(content)
        return reply
