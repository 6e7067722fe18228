"""Reads the chunks of `POST /streams` from JSON, so that a bad one fails alone."""

from collections.abc import Sized
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from tcn_service.api.wire import json_body
from tcn_service.api.wire.stream_schemas import AppendManyRequest, StreamChunk
from tcn_service.problems import Problem
from tcn_service.streams.queue import Chunk

_AT_ONCE = 1024  # chunks; validating holds the GIL, and builds an error for each bad one
_ENVELOPES = TypeAdapter(list[StreamChunk])


class Chunks(NamedTuple):
    """A request's chunks. One that couldn't be read has its outcome, and perhaps no stream."""

    chunks: list[Chunk]
    steps: int
    place: str = "chunks[{}].steps"
    channels: tuple[str, ...] | None = None
    is_arrow: bool = False


def read_chunks(content: bytes) -> Chunks:
    sent, chunks = json_body.parse(content, AppendManyRequest).chunks, list[Chunk]()
    for start in range(0, len(sent), _AT_ONCE):
        lot = sent[start : start + _AT_ONCE]
        try:
            chunks += [
                Chunk(one.stream, one.steps, one.offset, one.every, one.hole, at)
                for at, one in enumerate(_ENVELOPES.validate_python(lot), start)
            ]
        except ValidationError:
            chunks += [_read_chunk(one, at) for at, one in enumerate(lot, start)]
    return Chunks(chunks, sum([len(one.steps) for one in chunks if isinstance(one.steps, Sized)]))


def stream_named_in(sent: Any) -> Any:
    stream = sent.get("stream") if isinstance(sent, dict) else None
    return stream.encode(errors="replace").decode() if isinstance(stream, str) else None


def _read_chunk(sent: Any, at: int) -> Chunk:
    try:
        one = json_body.validate(sent, StreamChunk, f"chunks[{at}]")
    except Problem as problem:
        return Chunk(stream_named_in(sent), None, index=at, outcome=problem.with_traceback(None))
    return Chunk(one.stream, one.steps, one.offset, one.every, one.hole, at)
