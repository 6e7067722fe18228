"""A stream as the bytes that `operations.lua` keeps.

What a release has stored must open in every later one, so any change here needs a new `FORMAT`.
Format 2 added options, events, restarts and moves. Format 3 tells a chosen window from the default,
and keeps a hash of each unknown token. Notes name the offset that they belong to, since replicas
that knew only format 1 left them alone as they appended.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import orjson

from tcn_model.arrays import Steps
from tcn_model.streams.append import Hole
from tcn_model.streams.events import Event, OpenEvent
from tcn_model.streams.options import StreamOptions
from tcn_model.streams.table import Standing
from tcn_service.problems import Overloaded
from tcn_service.streams.state import UNKNOWN_VERSION, Notes, RecentEvents, Saved, Stream

FORMAT = 3
_RING_MARK = b"s"

Arguments = tuple[bytes, ...]


class Outcome(IntEnum):
    MISSING = 0
    DONE = 1
    TOO_MANY_STREAMS = 2
    TOO_MANY_BYTES = 3
    NEEDS_MODEL = 4
    IN_DOUBT = 5


class Commit(NamedTuple):
    """The arguments of the script's `append`."""

    id: bytes
    expected: bytes
    position: bytes
    answer: bytes
    notes: bytes
    trace: bytes
    recent: bytes  # empty to leave them as they are, like `terms`
    growth: bytes
    place: bytes  # in the ring, of `steps`; any that are `wrapped` go at its start
    steps: bytes
    wrapped: bytes
    terms: bytes
    breaks: bytes  # whether the ring starts afresh
    is_stated: bytes  # whether the client stated the offset


def as_id(key: str) -> bytes:
    return key.encode(errors="surrogatepass")


def position(stream: Stream, offset: int, digest: bytes) -> bytes:
    """What a writer must find unchanged."""
    life = f"{stream.epoch}.{stream.moves}" if stream.moves else stream.epoch
    return b"%s %d %s" % (life.encode(), offset, digest)


def write_stream(saved: Saved) -> Arguments:
    """terms, position, answer, notes, trace, recent, ring, size"""
    stream, standing = saved
    steps = standing.steps
    assert steps is not None
    return (
        _write_terms(stream, standing, steps),
        position(stream, standing.offset, stream.notes.digest),
        *_write_last(standing, stream.notes),
        _write_recent(stream.recent),
        _RING_MARK + np.roll(steps, standing.first_kept - standing.origin, axis=0).tobytes(),
        b"%d" % stream.size,
    )


def write_commit(
    stream: Stream, after: Standing, notes: Notes, steps: Steps, breaks: bool, is_stated: bool
) -> Commit:
    window, (format_, expected) = after.window, stream.stored_as
    steps = steps[-window:]
    content = steps.tobytes()
    step_bytes, place = (
        len(content) // len(steps),
        (after.offset - len(steps) - after.origin) % window,
    )
    room = (window - place) * step_bytes
    recent = stream.recent.followed_by(notes.events) if stream.recent and notes.events else None
    return Commit(
        as_id(stream.key),
        expected,
        position(stream, after.offset, notes.digest),
        *_write_last(after, notes),
        _write_recent(recent),
        b"%d" % (notes.unreserved - stream.notes.unreserved),
        b"%d" % (len(_RING_MARK) + place * step_bytes),
        content[:room],
        content[room:],
        _write_terms(stream, after, steps) if breaks or format_ < FORMAT else b"",
        b"%d" % breaks,
        b"%d" % is_stated,
    )


def read_stream(
    key: str,
    expiry: bytes,
    written_terms: bytes,
    written_position: bytes,
    answer: bytes,
    written_notes: bytes,
    trace: bytes = b"",
    recent: bytes = b"",
    ring: bytes | None = None,
) -> Saved:
    """A page of streams leaves the last three out."""
    terms = orjson.loads(written_terms)
    if terms["format"] > FORMAT:
        raise Overloaded(
            f"expected a stored stream of format {FORMAT} or below, got format {terms['format']}; "
            "it needs a replica of the release that opened it"
        )
    life, written_offset, digest = written_position.split(b" ", 2)
    epoch, _, moves = life.decode().partition(".")
    offset, origin, window = int(written_offset), terms.get("origin", 0), terms["window"]
    stated = {name: terms.get(name) for name in StreamOptions.model_fields}
    options = StreamOptions(**stated | {"window": None if terms.get("is_default") else window})
    standing = Standing(options, window, None, offset, origin, answer, bool(answer))
    standing.expires_at, standing.stride = seconds(expiry), terms.get("stride", 1)
    if ring is not None:
        steps = np.frombuffer(ring, terms["type"], offset=len(_RING_MARK))
        steps = steps.reshape(-1, *terms["shape"])
        standing.steps = np.roll(steps, len(steps) + origin - offset, axis=0)

    notes = Notes(digest, trace, unreserved=len(trace))
    if written_notes and (fields := orjson.loads(written_notes))[0] == offset:
        _, watch, earlier_answer, open_events, events, hole, reply, unreserved = fields
        standing.watch, standing.answer = (
            bytes.fromhex(watch),
            answer or bytes.fromhex(earlier_answer),
        )
        standing.open_events = tuple(OpenEvent(**one) for one in open_events)
        told = tuple(Event(**one) for one in events)
        notes = Notes(digest, trace, told, hole and Hole(**hole), reply, len(trace) + unreserved)
    stream = Stream(key, epoch, terms["version"], options, terms["reserved"], _read_recent(recent))
    stream.notes, stream.moves = notes, int(moves or 0)
    stream.stored_as = terms["format"], written_position
    return Saved(stream, standing)


def read_listed(key: str, expiry: bytes, *fields: bytes) -> Saved:
    """Read a page's stream. Of one in a later format, nothing is known but its key and expiry."""
    try:
        return read_stream(key, expiry, *fields)
    except Overloaded:
        options = StreamOptions()
        stream = Stream(key, "", UNKNOWN_VERSION, options, 0)
        return Saved(stream, Standing(options, 0, None, expires_at=seconds(expiry)))


def seconds(milliseconds: bytes) -> float:
    return int(milliseconds) / 1000


def _write_terms(stream: Stream, standing: Standing, steps: Steps) -> bytes:
    terms = {
        "format": FORMAT,
        "version": stream.version,
        **stream.options.model_dump(),
        "window": standing.window,
        "is_default": stream.options.window is None,
        "type": steps.dtype.str,
        "shape": steps.shape[1:],
        "reserved": stream.reserved,
        "origin": standing.origin,
    }
    return orjson.dumps(terms | {"stride": standing.stride} if standing.stride > 1 else terms)


def _write_last(standing: Standing, notes: Notes) -> tuple[bytes, bytes, bytes]:
    """answer, notes, trace"""
    answer, earlier = (standing.answer, b"") if standing.is_answered else (b"", standing.answer)
    fields = (
        *(standing.watch.hex(), earlier.hex(), standing.open_events),
        *(notes.events, notes.hole, notes.reply, notes.unreserved - len(notes.trace)),
    )
    written = orjson.dumps((standing.offset, *fields), option=orjson.OPT_SERIALIZE_NUMPY)
    return answer, written if any(fields) else b"", notes.trace


def _write_recent(recent: RecentEvents | None) -> bytes:
    return orjson.dumps(tuple(recent)) if recent else b""


def _read_recent(recent: bytes) -> RecentEvents | None:
    if not recent:
        return None
    since, events = orjson.loads(recent)
    return RecentEvents(since, tuple(Event(**fields) for fields in events))
