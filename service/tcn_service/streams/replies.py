"""Streams as the fields of a reply: those of an append, and one stream's status."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property

import numpy as np

from tcn_model.answers.labels import choose, name_choices
from tcn_model.spec import ModelSpec
from tcn_model.streams.append import Append
from tcn_model.streams.events import EventOptions
from tcn_model.streams.table import Standing, StreamTable
from tcn_service.problems import NotFound
from tcn_service.replies import Reply, answer, answer_by_step, answer_fields, answers
from tcn_service.streams.queue import Chunk
from tcn_service.streams.state import Notes, Saved


class Answers:
    """What an append answers, in columns. Nothing is worded until it is read."""

    def __init__(
        self, version: str, append: Append, streams: Sequence[str], notes: Mapping[int, Notes]
    ) -> None:
        self.version, self.append, self.spec = version, append, append.table.spec
        self._streams, self._notes = streams, notes
        self.chosen = choose(append.answers, self.spec.thresholds, append.rows["min_confidence"])

    @cached_property
    def labels(self) -> list[object]:
        return name_choices(self.spec.classes, self.append.answers, self.chosen)

    @cached_property
    def replies(self) -> list[Reply]:
        work, version = self.append.work, self.version
        positions = self._streams, work["start"].tolist(), work["end"].tolist()
        verdicts = answers(self.spec, self.append.answers, self.labels)
        replies = [
            {"stream": stream, "version": version, "start": start, "offset": offset, **verdict}
            if is_answered
            else {"stream": stream, "version": version, "start": start, "offset": offset}
            for stream, start, offset, verdict, is_answered in zip(
                *positions, verdicts, work["is_answered"].tolist(), strict=True
            )
        ]
        for at, fields in self.extras.items():
            replies[at] |= fields
        return replies

    @cached_property
    def extras(self) -> dict[int, Reply]:
        """For the chunks that have any: a `step`, warnings, events, a hole and a trace."""
        append, work, rows, found = self.append, self.append.work, self.append.rows, {}
        noted = (work["has_extras"] | bool(self.spec.delay)).nonzero()[0]
        flags = (work["warns"], rows["sample_rate"], work["has_events"], rows["event_hop"])
        columns = (column[noted].tolist() for column in flags) if len(noted) else ()
        for at, warns, has_rate, has_open, has_events in zip(noted.tolist(), *columns, strict=True):
            fields = found[at] = Reply()
            if self.spec.delay and work["is_answered"][at]:
                fields |= _about(self.spec, int(work["end"][at]))
            if (warns or has_rate) and (warnings := append.warnings(at)()):
                fields["warnings"] = warnings
            if has_open:
                fields["open_events"] = append.open_events(at)
            if has_events:
                fields["events"] = append.events.get(at, ())
            if notes := self._notes.get(at):
                row = rows[at]
                fields |= _hole_and_trace(self.spec, notes, row["min_confidence"])
                _number_trace(
                    self.spec, fields, row["offset"], row["last_length"], row["last_every"]
                )
        return found


def reply_to(chunk: Chunk) -> Reply:
    """The reply for a chunk that was taken or repeated. For one that was refused, it raises."""
    outcome = chunk.outcome
    if isinstance(outcome, Exception):
        chunk.outcome = None  # or the traceback would close a cycle through the chunk's steps
        raise outcome
    reply: Reply = outcome.replies[chunk.at] if isinstance(outcome, Answers) else outcome
    return reply


def position(stream: str, version: str, standing: Standing) -> Reply:
    return {
        "stream": stream,
        "version": version,
        "start": standing.start,
        "offset": standing.offset,
    }


def summary(stream: str, table: StreamTable, saved: Saved, values: bytes | None) -> Reply:
    """Where a stream stands, with its warnings and its events under way.

    `values` is its answer: empty if it has none yet, and None to leave the answer out.
    """
    standing, options = saved.standing, saved.stream.options
    reply = position(stream, saved.stream.version, standing)
    if values:
        reply |= answer(table.spec, np.frombuffer(values, np.float32), options.min_confidence)
        reply |= _about(table.spec, standing.offset)
    elif values is not None:
        reply |= dict.fromkeys(answer_fields(table.spec))
    watch = table.checks.unpack(standing.watch)
    if warnings := table.checks.warnings(watch, standing.offset, options.sample_rate):
        reply["warnings"] = warnings
    if standing.open_events:
        reply["open_events"] = standing.open_events
    return reply


def last_reply(stream: str, table: StreamTable, saved: Saved) -> Reply:
    """The reply to a stream's last append, but for a trace's offsets, which its chunk tells."""
    standing, notes = saved.standing, saved.stream.notes
    if notes.reply:
        return dict(notes.reply)
    reply = summary(stream, table, saved, standing.answer if standing.is_answered else None)
    if saved.stream.recent:
        reply["events"] = notes.events
    return reply | _hole_and_trace(table.spec, notes, standing.options.min_confidence)


def repeated_reply(chunk: Chunk, length: int, table: StreamTable, saved: Saved) -> Reply:
    reply = last_reply(chunk.stream, table, saved)
    _number_trace(table.spec, reply, saved.standing.offset, length, chunk.every or 0)
    return reply


def events_so_far(saved: Saved) -> Reply:
    """What a client needs to catch up, if it may have missed replies."""
    recent, under_way = saved.stream.recent, saved.standing.open_events
    if not recent:
        return {}
    reply: Reply = {"recent_events": recent.events, "recent_events_since": recent.since}
    return reply | {"open_events": under_way} if under_way else reply


def status(stream: str, table: StreamTable, saved: Saved, values: bytes) -> Reply:
    options, events = saved.stream.options, saved.stream.options.events
    stated = {
        "event_options": (
            events.model_dump(exclude_none=True) if isinstance(events, EventOptions) else events
        ),
        "min_confidence": options.min_confidence,
        "sample_rate": options.sample_rate,
    }
    return {
        **summary(stream, table, saved, values),
        **events_so_far(saved),
        "channels": table.spec.channels,
        "window": saved.standing.window,
        "is_default_window": options.window is None,
        "hop": options.hop or 1,
        **{name: value for name, value in stated.items() if value is not None},
        "expires_at": expiry(saved.standing),
    }


def expiry(standing: Standing) -> datetime:
    return datetime.fromtimestamp(standing.expires_at, UTC)


def not_open(stream: str) -> NotFound:
    return NotFound(
        f"stream {stream!r:.140} is not open: it has expired, was closed or never began; "
        "open or resume it with PUT"
    )


def _about(spec: ModelSpec, offset: int) -> Reply:
    """Name the step that a delayed answer is about. The first answers are all about step 0."""
    return {"step": max(0, offset - 1 - spec.delay)} if spec.delay else {}


def _hole_and_trace(spec: ModelSpec, notes: Notes, min_confidence: float | None) -> Reply:
    fields: Reply = {"hole": notes.hole} if notes.hole else {}
    if notes.trace:
        values = np.frombuffer(notes.trace, np.float32)
        fields["trace"] = answer_by_step(spec, values, min_confidence)
    return fields


def _number_trace(spec: ModelSpec, reply: Reply, end: int, length: int, every: int) -> None:
    if every:
        trace = reply.get("trace") or answer_by_step(spec, np.empty(0, np.float32))
        offsets = range((end - length) // every * every + every, end + 1, every)
        reply["trace"] = {"offsets": list(offsets), **trace}
