"""Reads the chunks of one request: all at once if it can, or so that a bad one fails alone."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, chain, pairwise
from typing import Any

from pydantic import TypeAdapter, ValidationError

from tcn_model import InputError, Model
from tcn_model.arrays import Steps
from tcn_model.streams.events import MOST_EVENTS
from tcn_service.api.wire.json_body import validate
from tcn_service.api.wire.stream_schemas import StreamChunk
from tcn_service.limits import MOST_REQUEST_EVENTS
from tcn_service.problems import Problem
from tcn_service.streams.chunks import Chunk, Unreadable

_AT_ONCE = 1024  # chunks; validating holds the GIL, and builds an error for each bad one
_ENVELOPES = TypeAdapter(list[StreamChunk])


def read_envelopes(sent: list[Any]) -> list[StreamChunk | Unreadable]:
    """All but the steps, which each stream's own version of the model must read."""
    envelopes: list[StreamChunk | Unreadable] = []
    for start in range(0, len(sent), _AT_ONCE):
        lot = sent[start : start + _AT_ONCE]
        try:
            envelopes += _ENVELOPES.validate_python(lot)
        except ValidationError:
            envelopes += [_read_envelope(one, at) for at, one in enumerate(lot, start)]
    return envelopes


def read_chunks(
    envelopes: list[StreamChunk | Unreadable], models: Sequence[Model | Problem]
) -> list[Chunk | Unreadable]:
    """`models` has one for each envelope that could be read."""
    sent = [one.steps for one in envelopes if not isinstance(one, Unreadable)]
    readers = zip(models, _read_together(sent, models), strict=True)
    most = min(MOST_EVENTS, MOST_REQUEST_EVENTS // (len(envelopes) or 1))
    chunks: list[Chunk | Unreadable] = []
    for at, one in enumerate(envelopes):
        if isinstance(one, Unreadable):
            chunks.append(one)
            continue
        model, steps = next(readers)
        if isinstance(model, Problem):
            chunks.append(Unreadable(one.stream, model))
            continue
        place = f"chunks[{at}].steps"
        try:
            steps = model.reader.read(one.steps, place) if steps is None else steps
        except InputError as error:
            chunks.append(Unreadable(one.stream, Problem(str(error))))
            continue
        stream, offset, every, hole = one.stream, one.offset, one.every, one.hole
        chunks.append(
            Chunk(stream, model, steps, offset, every, hole, one.steps, None, place, most)
        )
    return chunks


def stream_named_in(sent: Any) -> str | None:
    stream = sent.get("stream") if isinstance(sent, dict) else None
    return stream.encode(errors="replace").decode() if isinstance(stream, str) else None


def _read_envelope(sent: Any, index: int) -> StreamChunk | Unreadable:
    try:
        return validate(sent, StreamChunk, f"chunks[{index}]")
    except Problem as problem:
        return Unreadable(stream_named_in(sent), problem)


def _read_together(sent: list[Any], models: Sequence[Model | Problem]) -> Sequence[Steps | None]:
    """Nearly all the cost of reading a short list of steps is in the call. None is for unread."""
    are_alike = set(map(type, sent)) == {list} and all(sent) and len(set(models)) == 1
    if are_alike and isinstance(models[0], Model):
        with suppress(InputError):
            steps = models[0].reader.read(list(chain.from_iterable(sent)))
            if len(steps) == len(sent):
                return list(steps[:, None])
            ends = accumulate(map(len, sent), initial=0)
            return [steps[start:end] for start, end in pairwise(ends)]
    return [None] * len(sent)
