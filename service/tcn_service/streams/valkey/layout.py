"""A stream's state as the bytes that `operations.lua` keeps.

Replicas of different releases share these bytes, so any change to them needs a new `FORMAT`.
Format 2 added options, events, restarts and moves. A stream with none of those is still written as
format 1, so that in a rolling upgrade the older replicas can serve it. They leave its `notes` alone
as they append, so notes name the offset that they belong to.
"""

from dataclasses import replace
from enum import IntEnum

import numpy as np
import orjson

from tcn_model.engine.history import History
from tcn_model.streams.events import Event, EventOptions, OpenEvent
from tcn_service.problems import Overloaded
from tcn_service.streams.state import Commit, Hole, LastAppend, Options, RecentEvents, StreamState

FORMAT = 2
_RING_MARK = b"s"

Arguments = tuple[bytes, ...]


class Outcome(IntEnum):
    MISSING = 0
    DONE = 1
    TOO_MANY_STREAMS = 2
    TOO_MANY_BYTES = 3
    NEEDS_MODEL = 4


def identifier(name: str, part: str) -> bytes:
    """Of a stream or a model's version. With the length in front, no two pairs give the same."""
    return f"{len(name)}:{name}:{part}".encode(errors="surrogatepass")


def position(state: StreamState) -> bytes:
    return _position(state, state.offset, state.last)


def write_state(state: StreamState) -> Arguments:
    """terms, position, answer, notes, trace, recent, ring, size"""
    steps, last = state.history.steps(), state.last
    terms = {
        "format": 1,
        "version": state.version,
        "hop": state.options.hop,
        "window": state.history.window,
        "type": steps.dtype.str,
        "shape": steps.shape[1:],
        "reserved": state.reserved,
    }
    options = state.options
    if replace(options, hop=1) != Options() or last.recent or state.origin or state.moves:
        events = options.events
        terms |= {
            "format": FORMAT,
            "events": events.model_dump() if isinstance(events, EventOptions) else events,
            "min_confidence": options.min_confidence,
            "sample_rate": options.sample_rate,
            "origin": state.origin,
        }
    return (
        orjson.dumps(terms),
        position(state),
        last.answer,
        _write_notes(last, state.offset),
        last.trace,
        _write_recent(last.recent),
        _RING_MARK + np.roll(steps, state.start - state.origin, axis=0).tobytes(),
        b"%d" % state.size,
    )


def write_commit(commit: Commit) -> Arguments:
    """id, expected, position, answer, notes, trace, recent, growth, place, steps, wrapped"""
    state, steps, last = commit.state, commit.steps, commit.last
    window, end = state.history.window, state.offset + len(steps)
    if len(steps) > window:
        steps = steps[-window:]
    content = steps.tobytes()
    step_bytes, place = len(content) // len(steps), (end - len(steps) - state.origin) % window
    room = (window - place) * step_bytes
    return (
        identifier(*commit.key),
        position(state),
        _position(state, end, last),
        last.answer,
        _write_notes(last, end),
        last.trace,
        b"" if last.recent is state.last.recent else _write_recent(last.recent),
        b"%d" % commit.growth,
        b"%d" % (len(_RING_MARK) + place * step_bytes),
        content[:room],
        content[room:],
    )


def read_state(
    expiry: bytes,
    written_terms: bytes,
    written_position: bytes,
    answer: bytes,
    notes: bytes,
    trace: bytes = b"",
    recent: bytes = b"",
    ring: bytes = _RING_MARK,
) -> StreamState:
    """A page of streams leaves the last three out."""
    terms = orjson.loads(written_terms)
    if terms["format"] > FORMAT:
        raise Overloaded(
            f"expected a stored stream of format {FORMAT} or below, got format {terms['format']}; "
            "it needs a replica of the release that opened it"
        )
    life, written_offset, digest = written_position.split(b" ", 2)
    epoch, _, moves = life.decode().partition(".")
    offset, origin = int(written_offset), terms.get("origin", 0)
    steps = np.frombuffer(ring[len(_RING_MARK) :], terms["type"]).reshape(-1, *terms["shape"])
    events = terms.get("events")
    options = Options(
        terms["hop"],
        EventOptions(**events) if isinstance(events, dict) else events,
        terms.get("min_confidence"),
        terms.get("sample_rate"),
    )
    last = LastAppend(digest, answer, trace, recent=_read_recent(recent), unreserved=len(trace))
    if notes:
        _read_notes(last, notes, offset)
    return StreamState(
        epoch,
        terms["version"],
        options,
        offset,
        History(terms["window"], np.roll(steps, len(steps) + origin - offset, axis=0)),
        terms["reserved"],
        last,
        origin,
        int(moves or 0),
        seconds(expiry),
    )


def seconds(milliseconds: bytes) -> float:
    return int(milliseconds) / 1000


def _position(state: StreamState, offset: int, last: LastAppend) -> bytes:
    life = f"{state.epoch}.{state.moves}" if state.moves else state.epoch
    return b"%s %d %s" % (life.encode(), offset, last.digest)


def _write_notes(last: LastAppend, offset: int) -> bytes:
    notes = (
        last.watch.hex(),
        last.earlier_answer.hex(),
        last.open_events,
        last.events,
        last.hole,
        last.reply,
        last.unreserved - len(last.trace),
    )
    return orjson.dumps((offset, *notes), option=orjson.OPT_SERIALIZE_NUMPY) if any(notes) else b""


def _read_notes(last: LastAppend, written: bytes, offset: int) -> None:
    written_at, *notes = orjson.loads(written)
    if written_at == offset:
        watch, earlier_answer, open_events, events, hole, last.reply, unreserved = notes
        last.watch, last.earlier_answer = bytes.fromhex(watch), bytes.fromhex(earlier_answer)
        last.open_events = tuple(OpenEvent(**fields) for fields in open_events)
        last.events = tuple(Event(**fields) for fields in events)
        last.hole = hole and Hole(**hole)
        last.unreserved += unreserved


def _write_recent(recent: RecentEvents | None) -> bytes:
    return orjson.dumps(tuple(recent)) if recent else b""


def _read_recent(recent: bytes) -> RecentEvents | None:
    if not recent:
        return None
    since, events = orjson.loads(recent)
    return RecentEvents(since, tuple(Event(**fields) for fields in events))
