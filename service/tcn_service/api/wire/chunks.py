"""Reads the chunks of `POST /streams` from JSON, so that a bad one fails alone."""

from contextlib import suppress
from itertools import accumulate, count, pairwise
from operator import length_hint
from typing import Any, NamedTuple

import msgspec
from pydantic import TypeAdapter

from tcn_model.streams.append import HoleChoice
from tcn_service.api.wire import json_body
from tcn_service.api.wire.schemas import Count
from tcn_service.api.wire.stream_schemas import AppendManyRequest, Offset, StreamChunk, StreamId
from tcn_service.limits import MOST_CHUNKS, MOST_JSON_LISTS
from tcn_service.problems import Problem
from tcn_service.streams.queue import Chunk


class _Sent(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A chunk's fields, unchecked, with its steps still as text."""

    stream: Any
    steps: msgspec.Raw
    offset: Any = None
    every: Any = None
    hole: Any = None


class _Body(msgspec.Struct, forbid_unknown_fields=True):
    chunks: list[_Sent]


_BODY = msgspec.json.Decoder(_Body)
_COLUMNS = TypeAdapter(
    tuple[list[StreamId], list[Offset | None], list[Count | None], list[HoleChoice | None]]
)


class Chunks(NamedTuple):
    """A request's chunks. One that couldn't be read has its outcome, and perhaps no stream."""

    chunks: list[Chunk]
    steps: int
    place: str = "chunks[{}].steps"
    channels: tuple[str, ...] | None = None
    is_arrow: bool = False


def read_chunks(content: bytes) -> Chunks:
    chunks = None
    if content.count(b"{") <= MOST_CHUNKS + 1 and content.count(b"[") < MOST_JSON_LISTS:
        with suppress(ValueError, RecursionError, Problem):  # reading them singly names the fault
            chunks = _read_by_column(content)
    if chunks is None:
        chunks = list(map(_read_chunk, json_body.parse(content, AppendManyRequest).chunks, count()))
    return Chunks(chunks, sum(map(length_hint, [chunk.steps for chunk in chunks])))


def _read_by_column(content: bytes) -> list[Chunk]:
    """Check each field for all chunks at once, and read their steps as one block of numbers."""
    sent = map(msgspec.structs.astuple, _BODY.decode(content).chunks)
    ids, raw, *options = map(list, zip(*sent, strict=True))
    _COLUMNS.validate_python((ids, *options), strict=True)
    texts = list(map(bytes, raw))
    try:
        steps = _cut_from_one_block(texts)
    except ValueError:  # there are gaps or tokens among them
        steps = list(map(json_body.load, texts))
    return list(map(Chunk, ids, steps, *options, count()))


def _cut_from_one_block(texts: list[bytes]) -> list[Any]:
    if {text[0] for text in texts} != {ord("[")}:
        raise ValueError("some steps are not a list")
    block = json_body.load_block(b"[%b]" % b",".join([text[1:-1] for text in texts]))
    if block.ndim == 2:
        lengths = [text.count(b"[") - 1 for text in texts]
    else:
        lengths = [text.count(b",") + 1 for text in texts]
    return [block[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]


def stream_named_in(sent: Any) -> Any:
    stream = sent.get("stream") if isinstance(sent, dict) else None
    return stream.encode(errors="replace").decode() if isinstance(stream, str) else None


def _read_chunk(sent: Any, at: int) -> Chunk:
    try:
        one = json_body.validate(sent, StreamChunk, f"chunks[{at}]")
    except Problem as problem:
        return Chunk(stream_named_in(sent), None, index=at, outcome=problem.with_traceback(None))
    return Chunk(one.stream, one.steps, one.offset, one.every, one.hole, at)
