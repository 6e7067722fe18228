"""A stream's state as the bytes that `operations.lua` keeps.

Replicas of different releases share these bytes, so any change to them needs a new `FORMAT`.
"""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import orjson

from tcn_model.runtime.history import History
from tcn_service.problems import Overloaded
from tcn_service.streams.state import Commit, LastAppend, StreamState

FORMAT = 1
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
    return _position(state.epoch, state.offset, state.last)


def write_state(state: StreamState) -> Arguments:
    """terms, position, answer, trace, ring, size"""
    steps, window = state.history.steps(), state.history.window
    terms = {
        "format": FORMAT,
        "version": state.version,
        "hop": state.hop,
        "window": window,
        "type": steps.dtype.str,
        "shape": steps.shape[1:],
        "reserved": state.reserved,
    }
    ring = _RING_MARK + np.roll(steps, state.offset - len(steps), axis=0).tobytes()
    last, size = state.last, b"%d" % state.size
    return orjson.dumps(terms), position(state), last.answer, last.trace, ring, size


def write_commit(commit: Commit) -> Arguments:
    """id, expected, position, answer, trace, growth, place, steps, wrapped"""
    state, steps, last = commit.state, commit.steps, commit.last
    window, end = state.history.window, state.offset + len(steps)
    if len(steps) > window:
        steps = steps[-window:]
    content = steps.tobytes()
    step_bytes, place = len(content) // len(steps), (end - len(steps)) % window
    room = (window - place) * step_bytes
    return (
        identifier(*commit.key),
        position(state),
        _position(state.epoch, end, last),
        last.answer,
        last.trace,
        b"%d" % commit.growth,
        b"%d" % (len(_RING_MARK) + place * step_bytes),
        content[:room],
        content[room:],
    )


def read_state(record: Sequence[bytes]) -> StreamState:
    expiry, written_terms, written_position, answer, trace, ring = record
    terms = orjson.loads(written_terms)
    if terms["format"] != FORMAT:
        raise Overloaded(
            f"expected a stored stream of format {FORMAT}, got format {terms['format']}; "
            "it needs a replica of the release that opened it"
        )
    epoch, written_offset, digest = written_position.split(b" ", 2)
    offset = int(written_offset)
    steps = np.frombuffer(ring[len(_RING_MARK) :], terms["type"]).reshape(-1, *terms["shape"])
    return StreamState(
        epoch.decode(),
        terms["version"],
        terms["hop"],
        offset,
        History(terms["window"], np.roll(steps, len(steps) - offset, axis=0)),
        terms["reserved"],
        LastAppend(digest, answer, trace),
        seconds(expiry),
    )


def seconds(milliseconds: bytes) -> float:
    return int(milliseconds) / 1000


def _position(epoch: str, offset: int, last: LastAppend) -> bytes:
    return b"%s %d %s" % (epoch.encode(), offset, last.digest)
