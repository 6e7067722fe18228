"""A stream's state as the fields of a reply."""

from datetime import UTC, datetime

import numpy as np

from tcn_model import Model
from tcn_model.streams.events import EventOptions
from tcn_service.replies import Reply, answer, answer_by_step, answer_fields
from tcn_service.streams.chunks import Chunk
from tcn_service.streams.state import StreamState


def position(stream: str, state: StreamState) -> Reply:
    return {
        "stream": stream,
        "version": state.version,
        "start": state.start,
        "offset": state.offset,
    }


def standing(stream: str, model: Model, state: StreamState, values: bytes | None) -> Reply:
    """Where it stands, with its warnings and its events under way.

    `values` is its answer: empty if it has none yet, and None to leave the answer out.
    """
    reply, last, options = position(stream, state), state.last, state.options
    if values:
        reply |= answer(model, np.frombuffer(values, np.float32), None, options.min_confidence)
    elif values is not None:
        reply |= dict.fromkeys(answer_fields(model))
    if warnings := model.checks.warnings(last.watch, state.offset, options.sample_rate):
        reply["warnings"] = warnings
    if last.open_events:
        reply["open_events"] = last.open_events
    return reply


def last_reply(stream: str, model: Model, state: StreamState) -> Reply:
    """The reply to its last append, but for the offsets of a trace, which only the chunk tells."""
    last = state.last
    if last.reply:
        return dict(last.reply)
    reply = standing(stream, model, state, last.answer or None)
    if last.recent:
        reply["events"] = last.events
    if last.hole:
        reply["hole"] = last.hole
    if last.trace:
        reply["trace"] = _trace(model, state, last.trace)
    return reply


def reply_to(chunk: Chunk, state: StreamState) -> Reply:
    """The reply to the chunk that was the stream's last."""
    reply = last_reply(chunk.stream, chunk.model, state)
    if chunk.every:
        trace = reply.get("trace") or _trace(chunk.model, state, b"")
        reply["trace"] = {"offsets": list(chunk.traced(state.offset)), **trace}
    return reply


def events_so_far(state: StreamState) -> Reply:
    """What a client needs to catch up, if it may have missed replies."""
    last = state.last
    if not last.recent:
        return {}
    reply: Reply = {"recent_events": last.recent.events, "recent_events_since": last.recent.since}
    return reply | {"open_events": last.open_events} if last.open_events else reply


def terms(state: StreamState) -> Reply:
    options, events = state.options, state.options.events
    stated = {
        "event_options": (
            events.model_dump(exclude_none=True) if isinstance(events, EventOptions) else events
        ),
        "min_confidence": options.min_confidence,
        "sample_rate": options.sample_rate,
    }
    return {
        "window": state.history.window,
        "hop": options.hop,
        **{name: value for name, value in stated.items() if value is not None},
        "expires_at": expiry(state),
    }


def expiry(state: StreamState) -> datetime:
    return datetime.fromtimestamp(state.expires_at, UTC)


def _trace(model: Model, state: StreamState, values: bytes) -> Reply:
    rows = np.frombuffer(values, np.float32)
    return answer_by_step(model, rows, None, state.options.min_confidence)
