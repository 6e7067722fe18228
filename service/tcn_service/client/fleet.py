"""Pushes a chunk to each of many streams in one request, with every promise of a single push."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson
import pyarrow as pa

from tcn_model.errors import InputError, TCNError
from tcn_service.api.wire.stream_schemas import StreamAnswer
from tcn_service.client.connection import Body, Call, Connection, Refused, Retries
from tcn_service.client.encoding import as_json
from tcn_service.client.record import Chunk, Reply, StreamRecord
from tcn_service.client.streams import MOST_RESUMES, TrackedStream, chunk_fields
from tcn_service.limits import MOST_OPENINGS

_ARROW = "application/vnd.apache.arrow.stream"
_NO_CHANNELS = {"stream", "offset"}  # columns that Arrow's form has another use for


class PartlyRefused(TCNError):
    """Some streams of a push took none of their steps, and the others took all of theirs.

    `results` holds, in the order of the streams, each one's answer or its error.
    """

    def __init__(self, message: str, results: list[StreamAnswer | TCNError]) -> None:
        super().__init__(message, results)
        self.results = results

    def __str__(self) -> str:
        return str(self.args[0])


class _Part:
    """One stream's part in a push. It is pending while it has neither a reply nor an error."""

    __slots__ = ("chunk", "error", "lost", "record", "reply", "resumes", "steps", "stream")
    record: StreamRecord
    chunk: Chunk

    def __init__(self, stream: TrackedStream, steps: Any, lost: int) -> None:
        self.stream, self.steps, self.lost = stream, steps, lost
        self.reply: Reply | None = None
        self.error: TCNError | None = None
        self.resumes = 0

    def fail(self, error: InputError | Refused) -> None:
        """Keep a fault of this stream's own. A lasting overload fails the whole push."""
        if isinstance(error, Refused) and error.may_pass:
            raise error
        self.error = error

    def settle(self, outcome: Reply | Refused) -> Call[None]:
        try:
            self.reply = yield from self.stream._settle(self.record, self.chunk, outcome)
        except (InputError, Refused) as error:
            return self.fail(error)
        if self.reply is None:
            self.resumes += 1
            if self.resumes == MOST_RESUMES:
                raise self.stream._lost_too_often()


def check_streams(server: Connection, streams: Sequence[TrackedStream]) -> None:
    homes = {(stream._server, stream._model) for stream in streams}
    if streams and homes != {(server, streams[0]._model)}:
        raise InputError("expected streams that are all of this client, and of one model")
    if len({stream.id for stream in streams}) < len(streams):
        raise InputError("expected different streams; join the chunks of one that comes twice")


def push(
    streams: Sequence[TrackedStream], chunks: Any, lost: Sequence[int] | None, every: int | None
) -> Call[list[StreamAnswer]]:
    """Send the chunks until each is answered or refused, and only then accept the answers.

    So a push that is cut short leaves all its chunks in doubt, and they are taken back.
    """
    lost = [0] * len(streams) if lost is None else lost
    for name, given in ("chunks", chunks), ("lost", lost):
        if (count := len(given) if hasattr(given, "__len__") else "no list") != len(streams):
            raise InputError(f"{name}: expected {len(streams)}, one for each stream, got {count}")
    parts = list(map(_Part, streams, chunks, lost, strict=True))
    yield from _open(parts)

    retries = None
    while pending := [part for part in parts if not (part.reply or part.error)]:
        overloaded = []
        for part, reply in (yield from _send(pending, every)):
            outcome = Refused(reply["status"], reply) if "status" in reply else reply
            if isinstance(outcome, Refused) and outcome.may_pass:
                overloaded.append((part, outcome))
            else:
                yield from part.settle(outcome)
        if overloaded:
            retries = retries or Retries(streams[0]._server.retry_for, overloaded[0][1])
            if pause := retries.next_pause():
                yield pause
            else:
                for part, refusal in overloaded:
                    part.error = refusal

    results: list[Any] = [
        part.stream._accept(part.record, part.chunk, part.reply) if part.reply else part.error
        for part in parts
    ]
    if failed := [part for part in parts if part.error]:
        raise PartlyRefused(
            f"{len(failed)} of {len(parts)} streams took none of their steps; "
            f"the first is {failed[0].stream.id!r}: {failed[0].error}",
            results,
        )
    return results


def _open(parts: list[_Part]) -> Call[None]:
    """Open the new streams together. One that is refused there goes on alone, to retry or fail."""
    new = [part.stream for part in parts if not (part.stream._record or part.stream._closed)]
    statuses: dict[str, Reply] = {}
    for start in range(0, len(new), MOST_OPENINGS):
        lot = new[start : start + MOST_OPENINGS]
        body = Body(as_json({"streams": [{"stream": one.id, **one._options} for one in lot]}))
        content = yield from lot[0]._server.ask("PUT", lot[0]._model, "streams", body=body)
        results = orjson.loads(content)["results"]
        statuses |= {one["stream"]: one for one in results if "status" not in one}
    for part in parts:
        try:
            part.record = yield from part.stream._open(statuses.get(part.stream.id))
        except (InputError, Refused) as error:
            part.fail(error)


def _send(parts: list[_Part], every: int | None) -> Call[list[tuple[_Part, Reply]]]:
    """Send the chunks that can be sent, and give each one's reply or problem details."""
    for part in parts:
        try:
            part.chunk = part.stream._begin(part.record, part.steps, part.lost)
        except InputError as error:
            part.fail(error)
    if not (parts := [part for part in parts if not part.error]):
        return []
    body = (every is None and _as_arrow(parts)) or _as_json(parts, every)
    first = parts[0].stream
    content = yield from first._server.ask("POST", first._model, "streams", body=body)
    replies = (
        _read_arrow(content) if body.media_type == _ARROW else orjson.loads(content)["results"]
    )
    return list(zip([part for part in parts if not part.error], replies, strict=True))


def _as_json(parts: list[_Part], every: int | None) -> Body:
    chunks = []
    for part in parts:
        try:
            fields = {"stream": part.stream.id, **chunk_fields(part.chunk, every)}
            chunks.append(orjson.Fragment(as_json(fields)))
        except InputError as error:
            part.fail(error)
    return Body(orjson.dumps({"chunks": chunks}))


def _as_arrow(parts: list[_Part]) -> Body | None:
    """Write a row for each step, unless JSON alone can hold these chunks or explain their fault."""
    version, channels = parts[0].record.version, parts[0].record.channels
    arrays = [
        steps
        for part in parts
        if isinstance(steps := part.chunk.steps, np.ndarray)
        if len(steps) and not part.lost and part.record.version == version
    ]
    if len(arrays) < len(parts) or not channels or _NO_CHANNELS.intersection(channels):
        return None
    if np.isinf(values := np.concatenate(arrays)).any():
        return None
    lengths = np.array(list(map(len, arrays)))
    shifts = np.array([part.chunk.offset for part in parts]) - (lengths.cumsum() - lengths)
    ids = pa.DictionaryArray.from_arrays(
        np.arange(len(parts), dtype=np.int32).repeat(lengths),
        pa.array([part.stream.id for part in parts], pa.string()),
    )
    columns = [ids, shifts.repeat(lengths) + np.arange(len(values)), *values.T.copy()]
    batch = pa.record_batch(columns, names=["stream", "offset", *channels])
    with pa.ipc.new_stream(file := io.BytesIO(), batch.schema) as writer:
        writer.write_batch(batch)
    return Body(file.getvalue(), _ARROW)


def _read_arrow(content: bytes) -> list[Reply]:
    """Turn the reply's rows into those that JSON would have given."""
    batch = pa.ipc.open_stream(content).read_next_batch()
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    statuses, details = columns.pop("status").to_pylist(), columns.pop("details").to_pylist()
    by_class = columns.pop("probabilities")
    replies = _as_dicts(list(columns), list(columns.values()))
    if pa.types.is_struct(by_class.type):
        classes = by_class.flatten()
        has_nulls = any(one.null_count for one in classes)  # between hops, or across versions
        for reply, row in zip(replies, _as_dicts(by_class.type.names, classes), strict=True):
            if has_nulls:
                row = {name: value for name, value in row.items() if value is not None}
            reply["probabilities"] = row or None
    for at, (status, more) in enumerate(zip(statuses, details, strict=True)):
        if status != 200:
            replies[at] = {"stream": replies[at]["stream"], "status": status}
        if more:
            replies[at] |= orjson.loads(more)
    return replies


def _as_dicts(names: list[str], columns: list[pa.Array]) -> list[Reply]:
    rows = zip(*[column.to_pylist() for column in columns], strict=True)
    return [dict(zip(names, row)) for row in rows]  # noqa: B905 (a keyword slows it by half)
