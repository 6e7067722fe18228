"""Takes a round of chunks through the append and into the store.

Nothing is answered before it is stored. With a shared store, the table's row is only a state that
the stream once had. That is good enough to append to, since the store takes a chunk only if the
stream is still there; but a refusal stands only once the row is known to be current.
"""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Awaitable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import numpy as np

from tcn_model.arrays import Indices
from tcn_model.inputs import overflow_error
from tcn_model.streams.append import ANY_OFFSET, HOLES, Append, Status
from tcn_model.streams.detector import too_many_events
from tcn_service.limits import (
    MOST_PROBABILITIES,
    MOST_RECENT_EVENTS,
    MOST_RECOMPUTED_STEPS,
    MOST_STEPS,
    MOST_TRACE_POINTS,
)
from tcn_service.models.versions import Versions
from tcn_service.problems import Conflict, Overloaded, Problem, TooLarge
from tcn_service.replies import Reply
from tcn_service.scheduler import BATCH_COST, WORTH_A_THREAD, Scheduler, by_size
from tcn_service.streams.queue import Call, Chunk, Done
from tcn_service.streams.reading import read_steps
from tcn_service.streams.replies import Answers, not_open, repeated_reply
from tcn_service.streams.state import EVENT_BYTES, NO_NOTES, Notes, Stream, digest_in, digest_of
from tcn_service.streams.store import Commit, StreamStore
from tcn_service.telemetry.metrics import count_append

_ATTEMPTS = 8  # for a chunk whose stream other replicas keep moving
_MOST_COST = 16 * BATCH_COST  # of one run for several chunks, which bounds its memory too
_PROBABILITY_COST = _MOST_COST // MOST_PROBABILITIES

Item = TypeVar("Item")


class Rounds:
    def __init__(self, scheduler: Scheduler, store: StreamStore, versions: Versions) -> None:
        self._scheduler = scheduler
        self._store = store
        self._versions = versions
        self._streams = store.directory.streams

    async def take(self, chunks: list[Chunk], done: Done, attempts: int = _ATTEMPTS) -> None:
        """Give each chunk its outcome, and pass it to `done` without waiting for slower ones."""
        groups: defaultdict[tuple[object, object], list[Chunk]] = defaultdict(list)
        find, refused = self._streams.get, []
        for chunk in chunks:
            stream, call = find(chunk.key), chunk.call
            if chunk.outcome:
                refused.append(chunk)
            elif stream is None or (call.epoch and call.epoch != stream.epoch):
                chunk.outcome = not_open(chunk.stream)
                groups[None, call.name].append(chunk)
            else:  # a call that takes long to read goes apart from the others
                groups[stream.home, call.size > WORTH_A_THREAD and call].append(chunk)
        done(refused)
        await _together([self._settle(own, done, attempts) for own in groups.values()])

    async def start(self, chunk: Chunk, stream: Stream) -> None:
        """Append to a stream that has a row and is not stored, and store nothing."""
        await self._append([chunk], [stream], is_stored=False)

    async def _settle(self, chunks: list[Chunk], done: Done, attempts: int) -> None:
        """Append chunks of one table, and try again those that met a row that was out of date."""
        try:
            streams = [self._streams.get(chunk.key) for chunk in chunks]
            parts = [] if chunks[0].outcome else await self._append(chunks, streams)  # type: ignore[arg-type]
        except Exception as error:
            _fail(chunks, error)
            done(chunks)
            return
        if parts:
            done([chunk for chunk in chunks if chunk.outcome])
            await _together([self._settle_in_turn(run, done, attempts) for run in parts])
            return
        unsure = [pair for pair in zip(chunks, streams, strict=True) if _is_unsure(pair[0])]
        done([chunk for chunk in chunks if not _is_unsure(chunk)] if unsure else chunks)
        if unsure:
            await self._look_again(unsure, done, attempts)

    async def _settle_in_turn(self, parts: list[list[Chunk]], done: Done, attempts: int) -> None:
        for part in parts:
            await self._settle(part, done, attempts)

    async def _append(
        self, chunks: list[Chunk], streams: list[Stream], is_stored: bool = True
    ) -> list[list[list[Chunk]]]:
        """Read, admit, run, commit, apply and answer. Or divide what is too much for one run."""
        home, store = streams[0].home, self._store
        model = await self._versions.get(home.name, home.version)
        read, lengths, steps = await by_size(chunks[0].call.size, read_steps, home.table, chunks)
        if len(read) < len(chunks):
            streams = [one for one, its in zip(streams, chunks, strict=True) if not its.outcome]
        if not (chunks := read):
            return []

        append = Append(
            home.table, model.engine, _ask(chunks, streams, lengths), steps, store.now()
        )
        recomputed = _refuse_past_limits(append, chunks)
        cost = append.cost + append.answer_count * len(model.classes) * _PROBABILITY_COST
        if cost > BATCH_COST and (parts := _divide(append, chunks, streams)):
            return parts
        for call, count in recomputed.items():
            call.recomputed += count

        home.use(model)
        try:
            await self._scheduler.advance(model.engine, append.run, len(chunks), cost)
            notes = _take_notes(append)
            expires_at = math.inf
            if is_stored:
                commit = Commit(append, streams, notes, partial(_states_offset, chunks))
                expires_at, refusals = await store.commit(commit)
                for at, problem in refusals.items():
                    append.refuse(at)
                    chunks[at].outcome = problem or _contended(chunks[at].stream)
        except BaseException:
            append.abandon()
            raise
        append.apply(expires_at)

        home.expires_at = max(home.expires_at, expires_at if is_stored else 0)
        answers = Answers(home.version, append, [chunk.stream for chunk in chunks], notes)
        statuses = append.work["status"].tolist()
        for at, (chunk, stream) in enumerate(zip(chunks, streams, strict=True)):
            if statuses[at]:
                chunk.outcome = chunk.outcome or _refusal(append, at, chunk, stream)
                continue
            chunk.outcome, chunk.at = answers, at
            if stream.notes is not NO_NOTES or at in notes:
                store.directory.bytes += stream.note(notes.get(at, NO_NOTES)) * is_stored
        count_append(home.name, append, answers.chosen)
        return []

    async def _look_again(
        self, unsure: list[tuple[Chunk, Stream | None]], done: Done, attempts: int
    ) -> None:
        chunks, name = [chunk for chunk, _ in unsure], unsure[0][0].call.name
        load = partial(self._versions.get, name)
        try:
            failures = await self._store.refresh([chunk.key for chunk in chunks], name, load)
        except Exception as error:
            failures = dict.fromkeys([chunk.key for chunk in chunks], _bare(error))  # type: ignore[arg-type]
        settled, again = [], []
        for chunk, stream in unsure:
            chunk.outcome = failures.get(chunk.key, chunk.outcome)
            if chunk.key in failures or self._streams.get(chunk.key) is stream:
                settled.append(chunk)
            elif attempts == 1:
                chunk.outcome = _contended(chunk.stream)
                settled.append(chunk)
            else:
                chunk.outcome = None
                again.append(chunk)
        done(settled)
        await self.take(again, done, attempts - 1)


def _ask(chunks: list[Chunk], streams: list[Stream], lengths: list[int]) -> Indices:
    """The chunks as the append takes them, in the columns of `tcn_model.streams.append.Chunk`."""
    cells: list[int] = []
    for chunk, stream, length in zip(chunks, streams, lengths, strict=True):
        call, offset = chunk.call, chunk.offset
        cells += (
            stream.row,
            length,
            ANY_OFFSET if offset is None else offset,
            chunk.every or 0,
            HOLES[chunk.hole],
            call.is_insistent,
            call.most_events,
        )
    return np.array(cells, np.int64).reshape(len(chunks), -1)


def _refuse_past_limits(append: Append, chunks: list[Chunk]) -> Counter[Call]:
    """Refuse chunks that ask for too many answers. Give the steps that each call runs again."""
    spec, recomputed = append.table.spec, Counter[Call]()
    is_pooled, most = spec.readout == "pooled", MOST_PROBABILITIES // len(spec.classes)
    if append.answer_count <= min(most, MOST_TRACE_POINTS) and not is_pooled:
        return recomputed
    full: list[int] = []
    rows = append.rows[["offset", "origin", "window", "last_length", "event_hop"]].tolist()
    for at, wanted in enumerate(append.work["wanted"].tolist()):
        chunk, (end, origin, window, length, event_hop) = chunks[at], rows[at]
        is_full = is_pooled and end - origin > window
        room = max(1, min(most, MOST_RECOMPUTED_STEPS // window)) if is_full else most
        if wanted > 1 and (problem := _too_many_answers(chunk, end, length, event_hop, room)):
            chunk.outcome = problem
            append.refuse(at)
        elif wanted and is_full:
            recomputed[chunk.call] += wanted * window
            full.append(at)
    for at in full:
        call = chunks[at].call
        if call.count > 1 and (steps := call.recomputed + recomputed[call]) > MOST_STEPS:
            append.refuse(at)
            chunks[at].outcome = TooLarge(
                f"expected a request to run at most {MOST_STEPS:,} steps of full windows, and this "
                f"one needs {steps:,} or more; send fewer chunks, or raise `every` or `hop`"
            )
    return recomputed


def _too_many_answers(chunk: Chunk, end: int, length: int, hop: int, room: int) -> Problem | None:
    def multiples(of: int | None) -> int:
        return end // of - (end - length) // of if of else 0

    if (points := multiples(chunk.every)) > (most := min(room, MOST_TRACE_POINTS)):
        return Problem(
            f"every: expected at most {most} trace points from one chunk, got {points}; "
            "raise `every`, or send shorter chunks"
        )
    if (points := multiples(hop)) > room:
        return Problem(
            f"events: expected a chunk that needs at most {room} answers, got one that needs "
            f"{points}; send shorter chunks"
        )
    return None


def _divide(append: Append, chunks: list[Chunk], streams: list[Stream]) -> list[list[list[Chunk]]]:
    """Divide a round into jobs that go side by side, each of runs that go one after another.

    Small calls share a job. A large one has its own, so that it keeps no small one waiting.
    """
    work, classes = append.work, len(append.table.spec.classes)
    costs = (work["cost"] + work["wanted"] * classes * _PROBABILITY_COST) * (work["status"] == 0)
    cost_of = dict(zip(chunks, costs.tolist(), strict=True))
    by_call: defaultdict[Call, list[Chunk]] = defaultdict(list)
    for chunk in chunks:
        if not chunk.outcome:
            by_call[chunk.call].append(chunk)
    totals = {call: sum(map(cost_of.__getitem__, own)) for call, own in by_call.items()}
    jobs = [
        list(_packed([one for call in calls for one in by_call[call]], cost_of, _MOST_COST))
        for calls in _packed(sorted(totals, key=totals.__getitem__), totals, BATCH_COST)
    ]
    return jobs if sum(map(len, jobs)) > 1 else []


def _packed(items: Iterable[Item], costs: dict[Item, int], most: int) -> Iterator[list[Item]]:
    """Pack items in order, into lots that cost at most so much or have only one."""
    lot: list[Item] = []
    total = 0
    for item in items:
        if lot and total + costs[item] > most:
            yield lot
            lot, total = [], 0
        lot.append(item)
        total += costs[item]
    if lot:
        yield lot


def _take_notes(append: Append) -> dict[int, Notes]:
    notes = {}
    for at in {*append.work["is_unusual"].nonzero()[0].tolist(), *append.events}:
        trace, events = append.trace(at).tobytes(), append.events.get(at, ())
        unreserved = len(trace) + EVENT_BYTES * max(0, len(events) - MOST_RECENT_EVENTS)
        notes[at] = Notes(digest_in(append, at), trace, events, append.hole(at), None, unreserved)
    return notes


def _refusal(append: Append, at: int, chunk: Chunk, stream: Stream) -> Problem | Reply:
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
    if digest == stream.last_digest():
        return repeated_reply(chunk, len(steps), append.table, stream.saved(with_steps=False))
    advice = "; if the steps between are lost, say so with `hole`" * (chunk.offset > expected)
    return Conflict(
        f"offset: expected {expected}, where stream {chunk.stream!r} stands, "
        f"got {chunk.offset}{advice}",
        expected_offset=expected,
    )


def _states_offset(chunks: list[Chunk], at: int) -> bool:
    return chunks[at].offset is not None and not chunks[at].call.assumes_offset


def _is_unsure(chunk: Chunk) -> bool:
    return type(chunk.outcome) is not Answers


def _contended(stream: str) -> Overloaded:
    return Overloaded(
        f"other writers kept moving stream {stream!r}, and this chunk was not stored; send it again"
    )


def _fail(chunks: list[Chunk], error: Exception) -> None:
    for chunk in chunks:
        chunk.outcome = chunk.outcome or _bare(error)


def _bare(error: Exception) -> Exception:
    """A refusal's frames would keep a whole round in memory; a fault's are for the log."""
    return error.with_traceback(None) if isinstance(error, Problem | MemoryError) else error


async def _together(calls: list[Awaitable[None]]) -> None:
    await (calls[0] if len(calls) == 1 else asyncio.gather(*calls))
