"""Takes a round of chunks through the append and into the store.

Nothing is answered before it is stored. With a shared store, the table's row is only a state that
the stream once had. That is good enough to append to, since the store takes a chunk only if the
stream is still there; but a refusal stands only once the row is known to be current.
"""

import asyncio
import math
from array import array
from collections import defaultdict
from collections.abc import Awaitable, Sequence
from functools import partial

import numpy as np

from tcn_model.arrays import Indices
from tcn_model.inputs import overflow_error
from tcn_model.streams.append import HOLES, Append, ChunkHeader
from tcn_model.streams.detector import too_many_events
from tcn_model.streams.stages import ANY_OFFSET, Status
from tcn_service.limits import MOST_RECENT_EVENTS
from tcn_service.models.versions import Versions
from tcn_service.problems import Conflict, Overloaded, Problem
from tcn_service.replies import Reply
from tcn_service.scheduler import WORTH_A_THREAD, Scheduler, by_size
from tcn_service.streams.queue import Chunk, Done
from tcn_service.streams.reading import read_steps
from tcn_service.streams.replies import Answers, not_open, repeated_reply
from tcn_service.streams.state import EVENT_BYTES, NO_NOTES, Notes, Stream, digest_in, digest_of
from tcn_service.streams.store import StreamStore
from tcn_service.streams.workload import Job, cost_of, divide, refuse_past_limits
from tcn_service.telemetry.metrics import count_append

_ATTEMPTS = 8  # for a chunk whose stream other replicas keep moving


class Rounds:
    def __init__(self, scheduler: Scheduler, store: StreamStore, versions: Versions) -> None:
        self._scheduler = scheduler
        self._store = store
        self._versions = versions
        self._find = store.directory.streams.get

    async def take(self, chunks: list[Chunk], done: Done, attempts: int = _ATTEMPTS) -> None:
        """Give each chunk its outcome, and pass it to `done` without waiting for slower ones."""
        by_table: defaultdict[object, list[Chunk]] = defaultdict(list)
        missing: defaultdict[str, list[Chunk]] = defaultdict(list)
        for chunk in chunks:
            stream, call = self._find(chunk.key), chunk.call
            if chunk.outcome:
                done([chunk])
            elif stream is None or (call.epoch and call.epoch != stream.epoch):
                chunk.outcome = not_open(chunk.stream)
                missing[call.name].append(chunk)
            else:  # a call that takes long to read goes apart from the others
                chunk.target = stream
                by_table[(stream.home, call) if call.size > WORTH_A_THREAD else stream.home].append(
                    chunk
                )
        lots = [self._take_lot(lot, done, attempts) for lot in by_table.values()]
        await _together(lots + [self._look_again(lot, done, attempts) for lot in missing.values()])

    async def start(self, chunk: Chunk, stream: Stream) -> None:
        """Append to a stream that has a row and is not stored, and store nothing."""
        chunk.target = stream
        await self._append(*await self._admit([chunk]), is_stored=False)

    async def _take_lot(self, chunks: list[Chunk], done: Done, attempts: int) -> None:
        """Take chunks whose streams are in one table."""
        try:
            append, admitted = await self._admit(chunks)
            if not (jobs := divide(append, admitted)):
                await self._append(append, admitted)
        except Exception as error:
            for chunk in chunks:
                chunk.outcome = chunk.outcome or _bare(error)
            done(chunks)
            return
        del append  # its steps are read again for each job
        taken = [chunk for chunk in chunks if type(chunk.outcome) is Answers]
        done(taken)
        rest: list[Awaitable[None]] = [self._take_job(job, done, attempts) for job in jobs]
        if len(taken) < len(chunks):
            refused = [one for one in chunks if one.outcome and type(one.outcome) is not Answers]
            rest += [self._look_again(refused, done, attempts)] if refused else []
        await _together(rest)

    async def _take_job(self, job: Job, done: Done, attempts: int) -> None:
        for lot in job:
            await self._take_lot(lot, done, attempts)

    async def _admit(self, chunks: list[Chunk]) -> tuple[Append, list[Chunk]]:
        """Read the chunks' steps, and make the append of those that can be read."""
        home = chunks[0].target.home
        model = await self._versions.get(home.name, home.version)
        home.use(model)
        chunks, lengths, steps = await by_size(chunks[0].call.size, read_steps, home.table, chunks)
        append = Append(
            home.table, model.engine, _headers(chunks, lengths), steps, self._store.now()
        )
        refuse_past_limits(append, chunks)
        return append, chunks

    async def _append(self, append: Append, chunks: list[Chunk], is_stored: bool = True) -> None:
        """Run an append, commit it, apply it, and give its chunks their outcomes."""
        if not chunks:
            return
        home, expires_at = chunks[0].target.home, math.inf
        try:
            await self._scheduler.advance(append.engine, append.run, len(chunks), cost_of(append))
            notes = _take_notes(append)
            if is_stored:
                expires_at, refusals = await self._store.commit(append, chunks, notes)
                home.expires_at = max(home.expires_at, expires_at)
                for at, problem in refusals.items():
                    append.refuse(at)
                    chunks[at].outcome = problem or _contended(chunks[at].stream)
        except BaseException:
            append.abandon()
            raise
        append.apply(expires_at)

        answers = Answers(home.version, append, [chunk.stream for chunk in chunks], notes)
        for at, status in enumerate(append.work["status"].tolist()):
            chunk = chunks[at]
            if status:
                chunk.outcome = chunk.outcome or _refusal(append, at, chunk)
            else:
                chunk.outcome, chunk.at = answers, at
                if chunk.target.notes is not NO_NOTES or at in notes:
                    self._store.directory.note(chunk.target, notes.get(at, NO_NOTES))
        count_append(home.name, append, answers.chosen)

    async def _look_again(self, chunks: list[Chunk], done: Done, attempts: int) -> None:
        """Let refusals and repeats stand if their rows were current, and try the others again."""
        name, keys = chunks[0].call.name, [chunk.key for chunk in chunks]
        seen = list(map(self._find, keys))
        try:
            failures = await self._store.refresh(keys, name, partial(self._versions.get, name))
        except Exception as error:
            failures = dict.fromkeys(keys, _bare(error))
        again = []
        for chunk, stream in zip(chunks, seen, strict=True):
            if chunk.key in failures:
                chunk.outcome = failures[chunk.key]
            elif self._find(chunk.key) is not stream:
                chunk.outcome = None if attempts > 1 else _contended(chunk.stream)
            if chunk.outcome:
                done([chunk])
            else:
                again.append(chunk)
        await self.take(again, done, attempts - 1)


def _headers(chunks: list[Chunk], lengths: list[int]) -> Indices:
    """Write each chunk's `ChunkHeader` as a row of one matrix, without making the tuples."""
    cells: list[int] = []
    for chunk, length in zip(chunks, lengths, strict=False):
        call, offset = chunk.call, chunk.offset
        cells += (
            chunk.target.row,
            length,
            ANY_OFFSET if offset is None else offset,
            chunk.every or 0,
            HOLES[chunk.hole],
            call.is_insistent,
            call.most_events,
        )
    return np.frombuffer(array("q", cells), np.int64).reshape(-1, len(ChunkHeader._fields))


def _take_notes(append: Append) -> dict[int, Notes]:
    notes = {}
    for at in {*append.work["is_unusual"].nonzero()[0].tolist(), *append.events}:
        trace, events = append.trace(at).tobytes(), append.events.get(at, ())
        unreserved = len(trace) + EVENT_BYTES * max(0, len(events) - MOST_RECENT_EVENTS)
        notes[at] = Notes(digest_in(append, at), trace, events, append.hole(at), None, unreserved)
    return notes


def _refusal(append: Append, at: int, chunk: Chunk) -> Problem | Reply:
    """Word a status; or for a repeat of the stream's last chunk, give that one's reply."""
    match append.work["status"][at]:
        case Status.EXPIRED:
            return not_open(chunk.stream)
        case Status.OVERFLOWED:
            return Problem(str(overflow_error(chunk.place)))
        case Status.TOO_MANY_EVENTS:
            return Problem(str(too_many_events(chunk.call.most_events)))
        case Status.TAKES_NO_GAPS:
            return Problem(
                "hole: expected 'restart' or 'auto', since this model was trained without gaps, "
                "got 'gaps'; `tcn train --allow-gaps` makes one that takes them"
            )
    assert chunk.offset is not None
    steps, expected = append.steps_of(at), int(append.work["found_at"][at])
    digest = digest_of(chunk.offset, chunk.every or 0, chunk.call.is_insistent, steps)
    if digest == chunk.target.last_digest():
        return repeated_reply(chunk, len(steps), append.table, chunk.target.saved(with_steps=False))
    advice = "; if the steps between are lost, say so with `hole`" * (chunk.offset > expected)
    return Conflict(
        f"offset: expected {expected}, where stream {chunk.stream!r} stands, "
        f"got {chunk.offset}{advice}",
        expected_offset=expected,
    )


def _contended(stream: str) -> Overloaded:
    return Overloaded(
        f"other writers kept moving stream {stream!r}, and this chunk was not stored; send it again"
    )


def _bare(error: Exception) -> Exception:
    """A refusal's frames would keep a whole round in memory; a fault's are for the log."""
    return error.with_traceback(None) if isinstance(error, Problem | MemoryError) else error


async def _together(calls: Sequence[Awaitable[None]]) -> None:
    if calls:
        await (calls[0] if len(calls) == 1 else asyncio.gather(*calls))
