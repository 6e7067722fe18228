"""The one append: a chunk of any length for each of any number of streams.

    append = Append(table, engine, chunks, steps)    # admit: a status for each; changes nothing
    append.run()                                     # plan, network, checks, detector
    append.apply()                                   # the only write to the table

Every interface comes through here. A store commits between the last two, and refuses what it can't.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from tcn_model.arrays import Array, Floats, Indices, Records, Steps, as_floats
from tcn_model.compiled import compiled, compiled_without_gil
from tcn_model.engine.engine import Engine
from tcn_model.engine.slots import (
    NO_SLOT,
    SCRATCH,
    cached_up_to,
    free,
    keep,
    lend,
    weigh_plans,
)
from tcn_model.engine.stepper import Run, Stepper
from tcn_model.streams.checks import Checks, InputWarning, follow
from tcn_model.streams.detector import (
    IDLE,
    NO_TRACKERS,
    UNLIMITED,
    Finding,
    as_events,
    open_events,
    scan,
)
from tcn_model.streams.events import Event, OpenEvents, cut_short
from tcn_model.streams.options import StreamOptions
from tcn_model.streams.table import Standing, StreamTable, write_ring

HoleChoice = Literal["auto", "gaps", "restart"]
HOLES: dict[HoleChoice | None, int] = {None: 0, "auto": 1, "gaps": 2, "restart": 3}
_, _AUTO, _GAPS, _RESTART = HOLES.values()
ANY_OFFSET = -1


class Chunk(NamedTuple):
    """What is asked of one stream. An append takes these as the rows of a matrix."""

    row: int
    length: int
    offset: int = ANY_OFFSET
    every: int = 0
    hole: int = HOLES[None]
    is_insistent: bool = False  # it wants an answer even between hops
    most_events: int = UNLIMITED


class Status(IntEnum):
    TAKEN = 0
    EXPIRED = 1
    MISPLACED = 2  # its offset is not the stream's
    TAKES_NO_GAPS = 3
    OVERFLOWED = 4
    TOO_MANY_EVENTS = 5
    REFUSED = 6  # by the caller, for a reason of its own


@dataclass(frozen=True)
class Hole:
    """Steps that a device lost."""

    start: int
    end: int
    taken_as: Literal["gaps", "restart"]


WORK = np.dtype(
    [
        ("status", "i8"),
        ("row", "i8"),
        ("first", "i8"),  # of its steps, among those of all the chunks
        ("gaps", "i8"),  # steps of NaN that go before them
        ("found_at", "i8"),  # the stream's offset before it
        ("hole", "i8"),  # how the steps from there to its own were taken, if there are any
        ("most_events", "i8"),
        ("start", "i8"),  # of the stream's window after it
        ("first_wanted", "i8"),
        ("wanted", "i8"),  # how many answers the network must give
        ("lowest", "i8"),  # the first and last of their offsets
        ("highest", "i8"),
        ("cost", "i8"),  # in multiply-adds
        ("slot", "i8"),  # that it has borrowed
        ("breaks", "?"),  # the history before it no longer counts
        ("is_answered", "?"),
        ("runs_to_end", "?"),
        ("warns", "?"),
        ("has_events", "?"),  # that are under way
        ("has_extras", "?"),  # its reply may hold more than its position and answer
        ("is_unusual", "?"),  # it has a hole or a trace, or more steps than the ring keeps
    ],
    align=True,
)
_SLOT, _POSITION, _IS_FRESH, _FIRST, _COUNT, _FIRST_WANTED, _WANTED, _WINDOW = range(8)  # of a run


class Append:
    """`work` has each chunk's status, and `rows` its stream's row as the chunk would leave it.

    The caller keeps any other append off these streams until it has called `apply`, as it must
    once it has called `run`. That may be in another thread.
    """

    def __init__(
        self, table: StreamTable, engine: Engine, chunks: Indices, steps: Steps, now: float = 0.0
    ) -> None:
        """`chunks` are of different streams, and `steps` holds their steps end to end."""
        self.table, self._engine, self.steps = table, engine, as_floats(steps)
        self._columns, self._stepper = table.columns, engine.stepper
        self.trackers, self.events = NO_TRACKERS, dict[int, list[Event]]()
        stepper, takes_gaps = self._stepper, table.spec.gaps
        self.work, self.rows, self.cost, self.answer_count, self._has_trackers = _admit(
            self._columns.rows,
            chunks,
            self.steps,
            table.ordinary,
            takes_gaps,
            now,
            stepper.pool,
            stepper.slots,
        )

    def run(self) -> None:
        """Work out what each chunk would leave. This changes no stream."""
        table, work, rows, columns = self.table, self.work, self.rows, self._columns
        stepper = self._stepper = self._engine.stepper
        checks = table.checks
        runs, steps, self.wanted, are_single = _plan(
            work, rows, self.steps, columns.steps, stepper.pool, stepper.slots
        )
        if table.spec.vocabulary:
            steps = np.maximum(table.as_steps(steps), 0)  # to the network, unknown tokens are alike
        if are_single:
            self.values = stepper.step(runs[_SLOT], runs[_POSITION], steps)
        else:
            self.values = self._run_any(stepper, runs, steps)
        self.answers, self.watches, self.refused = _check(
            work,
            rows,
            self.steps,
            self.values,
            columns.answers,
            columns.watches,
            checks.blank,
            checks.limits,
        )
        if self._has_trackers:
            self._detect()

    def refuse(self, at: int) -> None:
        self.work["status"][at] = Status.REFUSED

    def apply(self, expires_at: float = math.inf) -> None:
        """Write the chunks that were taken to the table, and drop the caches of the others."""
        table, stepper = self.table, self._stepper
        with table.lock:
            _apply(
                self.work,
                self.rows,
                self.steps,
                self.answers,
                self.watches,
                self.trackers,
                *table.columns,
                table.ordinary,
                stepper.pool,
                stepper.slots,
                expires_at,
            )

    def abandon(self) -> None:
        """In place of `apply`, take none of the chunks."""
        statuses = self.work["status"]
        statuses[statuses == Status.TAKEN] = Status.REFUSED
        self.answers, self.watches = self._columns.answers, self._columns.watches  # none is read
        self.apply()

    def answers_at(self, at: int) -> tuple[Indices, Floats]:
        """Every answer that one chunk had worked out, with their offsets."""
        first, count = self.work[["first_wanted", "wanted"]][at].item()
        own = slice(first, first + count)
        return self.wanted[own] + self.rows["origin"][at], self.values[own]

    def trace(self, at: int) -> Floats:
        """One chunk's answers at the multiples of its `every`."""
        end, length, every = self.rows[["offset", "last_length", "last_every"]][at].item()
        offsets, values = self.answers_at(at)
        return values[(offsets % every == 0) & (offsets > end - length)] if every else values[:0]

    def steps_of(self, at: int) -> Steps:
        """The steps that one chunk brought."""
        firsts = self.work["first"][at : at + 2].tolist()
        return self.table.as_steps(self.steps[firsts[0] : firsts[1] if firsts[1:] else None])

    def hole(self, at: int) -> Hole | None:
        start, taken_as = self.work[["found_at", "hole"]][at].item()
        if not taken_as:
            return None
        offset, length = self.rows[["offset", "last_length"]][at].item()
        return Hole(start, offset - length, "gaps" if taken_as == _GAPS else "restart")

    def warner(self) -> Callable[[int], list[InputWarning]]:
        """Give what words a chunk's warnings on demand, and keeps no steps or model alive."""
        return partial(_warnings, self.table.checks, self.watches, self.rows)

    def open_events(self, at: int) -> OpenEvents:
        first, count = self.rows["trackers"].item(at), self.rows["tracker_count"].item(at)
        return open_events(self.table.spec.classes, self.trackers[first : first + count])

    def standing(self, at: int, options: StreamOptions) -> Standing:
        """The stream as its chunk leaves it, without its steps."""
        parts = self.rows[at], self.answers[at], self.watches[at], self.trackers
        return self.table.standing(options, *parts)

    def _run_any(self, stepper: Stepper, planned: Indices, steps: Steps) -> Floats:
        wanted = self.wanted.tolist()
        values = np.empty((len(wanted), self._engine.classes), np.float32)
        cached, batched, windows = [], [], []
        for slot, position, is_fresh, first, count, start, answers, window in planned.T.tolist():
            own = slice(start, start + answers)
            run = Run(slot, position, is_fresh, steps[first:][:count], wanted[own], values[own])
            if slot == NO_SLOT:
                batched.append(run)
                windows.append(window)
            else:
                cached.append(run)
        if cached:
            stepper.run(cached)
        if batched:
            self._engine.classify_windows(batched, windows)
        return values

    def _detect(self) -> None:
        classes, work, before = self.table.spec.classes, self.work, self._columns
        self.trackers, findings, breaks, self.refused = _detect(
            work, self.rows, self.wanted, self.values, before.trackers
        )
        for at in breaks:  # the ends are news to a client that has seen all up to the hole
            first, count = before.rows[["trackers", "tracker_count"]][work["row"][at]].item()
            under_way, hole = open_events(classes, before.trackers[first:][:count]), self.hole(at)
            assert hole
            if ends := cut_short(under_way, hole.start):
                self.events[at] = [replace(event, offset=hole.end) for event in ends]
        by_chunk: dict[int, list[Finding]] = {}
        for at, finding in findings:
            by_chunk.setdefault(at, []).append(finding)
        for at, own in by_chunk.items():
            self.events.setdefault(at, []).extend(as_events(classes, own))


def _warnings(checks: Checks, watches: Array, rows: Records, at: int) -> list[InputWarning]:
    return checks.warnings(watches[at], rows["offset"].item(at), rows["sample_rate"].item(at))


@compiled
def _admit(
    table: Records,
    chunks: Indices,
    steps: Floats,
    ordinary: Array,
    takes_gaps: bool,
    now: float,
    pool: Records,
    slots: Records,
) -> tuple[Array, Array, int, int, bool]:
    """Place each chunk in its stream, and count its answers and their cost."""
    works: Records = np.zeros(len(chunks), WORK)
    rows = np.empty(len(chunks), table.dtype)
    first = cost = answers = trackers = 0
    for at, work in enumerate(works):
        work.row, length, offset, every, hole, is_insistent, work.most_events = chunks[at]
        rows[at] = table[work.row]
        row = rows[at]
        work.first, work.found_at, work.slot = first, row.offset, NO_SLOT
        first += length
        offset = row.offset if offset == ANY_OFFSET else offset
        lost = offset - row.offset
        if row.expires_at <= now:
            work.status = Status.EXPIRED
        elif lost < 0 or (lost and not hole):
            work.status = Status.MISPLACED
        elif lost and hole == _GAPS and not takes_gaps:
            work.status = Status.TAKES_NO_GAPS
        if work.status:
            continue

        if lost or row.is_spoiled:
            is_filled = hole == _GAPS or (hole == _AUTO and takes_gaps and lost < row.window)
            work.hole = _GAPS if is_filled and not row.is_spoiled else _RESTART
            work.gaps = min(lost, row.window) if work.hole == _GAPS else 0
            # Gaps that fill a window leave no more of the steps before them than a restart does.
            work.breaks = work.hole == _RESTART or work.gaps == row.window
        if work.breaks:
            row.origin, row.slot, row.answered_at = offset - work.gaps, SCRATCH, -1
        row.offset, row.is_spoiled = offset + length, False
        row.last_length, row.last_every, row.last_was_insistent = length, every, is_insistent
        work.is_unusual = work.hole or every or length > row.window
        work.start = max(row.origin, row.offset - row.window)
        work.is_answered = is_insistent or row.offset // row.hop > work.found_at // row.hop
        # Steps that no answer needs are not run, unless they might spoil later answers.
        work.runs_to_end = work.is_answered or _is_wild(steps[work.first : first], ordinary)

        wanted = work.lowest = _next_wanted(work, row, offset - work.gaps)
        while wanted <= row.offset:
            work.wanted, work.highest = work.wanted + 1, wanted
            wanted = _next_wanted(work, row, wanted)
        if work.wanted:
            suits_cache, _, stepping_cost, batch_cost = _weigh(work, row, pool, slots)
            work.cost = stepping_cost if suits_cache else batch_cost
        cost, answers, trackers = (
            cost + work.cost,
            answers + work.wanted,
            trackers + row.tracker_count,
        )
    return works, rows, cost, answers, trackers > 0


@compiled
def _is_wild(steps: Floats, ordinary: Array) -> bool:
    for step in steps:
        for channel in range(len(step)):
            if abs(step[channel]) > ordinary[channel]:
                return True
    return False


@compiled
def _next_wanted(work: Records, row: Records, after: int) -> int:
    """The next offset that the reply, its trace or the detector needs; or one past the end."""
    end, sent_from = row.offset, row.offset - row.last_length
    wanted = end if work.runs_to_end and after < end else end + 1
    if row.last_every:
        wanted = min(wanted, (max(after, sent_from) // row.last_every + 1) * row.last_every)
    if row.event_hop:
        after = max(after, sent_from) if work.breaks else after
        wanted = min(wanted, (after // row.event_hop + 1) * row.event_hop)
    return int(wanted)


@compiled
def _weigh(
    work: Records, row: Records, pool: Records, slots: Records
) -> tuple[bool, int, int, int]:
    """To the engine, a stream begins where its history does."""
    end, lowest, highest = (
        row.offset - row.origin,
        work.lowest - row.origin,
        work.highest - row.origin,
    )
    start, cached = end - row.last_length - work.gaps, cached_up_to(slots, row.slot, row.key)
    return weigh_plans(pool, cached, start, end, row.window, lowest, highest, work.wanted)


@compiled
def _plan(
    works: Records, rows: Records, steps: Floats, rings: Floats, pool: Records, slots: Records
) -> tuple[Indices, Floats, Indices, bool]:
    """Give each chunk that wants answers a run: a plan, and the steps that the plan needs.

    A cache catches up on the steps that it has missed, or is rebuilt, from the stream's ring.
    """
    count = 0
    for work in works:
        count += work.wanted > 0 and not work.status
    runs = np.empty((_WINDOW + 1, count), np.int64)
    count = length = answers = 0
    are_single = runs.shape[1] > 0
    for at, work in enumerate(works):
        row = rows[at]
        if work.status or not work.wanted:
            continue
        suits_cache, begin, stepping_cost, batch_cost = _weigh(work, row, pool, slots)
        is_fresh = begin != cached_up_to(slots, row.slot, row.key)
        if suits_cache:
            work.slot = lend(pool, slots, row.slot, row.key)
            if work.slot == NO_SLOT and stepping_cost < batch_cost:
                work.slot = SCRATCH
        if work.slot == NO_SLOT:
            begin = max(0, work.lowest - row.origin - row.window)
        size, work.first_wanted = row.offset - row.origin - begin, answers
        run = runs[:, count]
        run[_SLOT], run[_POSITION], run[_IS_FRESH] = work.slot, begin, is_fresh
        run[_FIRST], run[_COUNT], run[_WINDOW] = length, size, row.window
        run[_FIRST_WANTED], run[_WANTED] = answers, work.wanted
        are_single &= size == 1 and work.slot > SCRATCH and not is_fresh
        count, length, answers = count + 1, length + size, answers + work.wanted

    gathered, wanted = np.empty((length, steps.shape[1]), np.float32), np.empty(answers, np.int64)
    count = length = 0
    for at, work in enumerate(works):
        row = rows[at]
        if work.status or not work.wanted:
            continue
        sent_from = row.offset - row.last_length
        for offset in range(row.origin + runs[_POSITION, count], row.offset):
            is_sent = offset >= sent_from
            source = steps if is_sent else rings
            place = work.first + offset - sent_from if is_sent else row.ring + offset % row.window
            is_gap = sent_from - work.gaps <= offset < sent_from
            for channel in range(steps.shape[1]):
                gathered[length, channel] = np.nan if is_gap else source[place, channel]
            length += 1
        offset = work.lowest
        for index in range(work.first_wanted, work.first_wanted + work.wanted):
            wanted[index], offset = offset - row.origin, _next_wanted(work, row, offset)
        count += 1
    return runs, gathered, wanted, are_single


@compiled
def _check(
    works: Records,
    rows: Records,
    steps: Floats,
    values: Floats,
    old_answers: Floats,
    old_watches: Array,
    blank: Array,
    limits: Array,
) -> tuple[Floats, Array, int]:
    """Refuse the chunks whose answers overflowed, and take the others through the input checks."""
    answers = np.empty((len(works), values.shape[1]), np.float32)
    watches = np.empty((len(works), *blank.shape))
    refused = 0
    for at, work in enumerate(works):
        row, own = rows[at], values[work.first_wanted : work.first_wanted + work.wanted]
        for value in own[: 0 if work.status else len(own)].flat:
            if not math.isfinite(value):
                work.status = Status.OVERFLOWED
        refused += work.status != 0
        if work.is_answered and not work.status:
            row.answered_at = row.offset
        _copy(
            own[-1] if work.is_answered and not work.status else old_answers[work.row], answers[at]
        )
        _copy(blank if work.breaks else old_watches[work.row], watches[at])
        if not work.status:
            # A warning covers all the steps that the chunk's answers rest on.
            span = row.window + (row.offset - work.lowest if work.wanted else 0)
            sent = steps[work.first : work.first + row.last_length]
            work.warns = follow(watches[at], limits, work.gaps, sent, float(span))
            has_options = row.sample_rate or row.event_hop or row.last_every
            work.has_extras = work.warns or work.hole or has_options
    return answers, watches, refused


@compiled
def _copy(source: Array, target: Array) -> None:
    for at in range(source.size):
        target.flat[at] = source.flat[at]


@compiled_without_gil
def _detect(
    works: Records, rows: Records, wanted: Indices, values: Floats, old_trackers: Records
) -> tuple[Array, list[tuple[int, Finding]], list[int], int]:
    """Take copies of the streams' trackers through their answers. `rows` then point at those."""
    count = 0
    for row in rows:
        count += row.tracker_count
    trackers = np.empty(count, old_trackers.dtype)
    findings = []
    breaks = []
    count = refused = 0
    for at, work in enumerate(works):
        row = rows[at]
        own = trackers[count : count + row.tracker_count]
        for index in range(len(own)):
            own[index] = old_trackers[row.trackers + index]
            if work.breaks:
                own[index].phase = own[index].below_since = IDLE
        row.trackers, count = count, count + len(own)
        if len(own) and not work.status:
            first, last = work.first_wanted, work.first_wanted + work.wanted
            offsets = wanted[first:last] + row.origin
            found = scan(own, offsets, values[first:last], row.event_hop, work.most_events)
            if len(found) > work.most_events:
                work.status = Status.TOO_MANY_EVENTS
                found.clear()
            elif work.breaks:
                breaks.append(at)
            for finding in found:
                findings.append((at, finding))
            for tracker in own:
                work.has_events |= tracker.phase != IDLE
        refused += work.status != 0
    return trackers, findings, breaks, refused


@compiled
def _apply(
    works: Records,
    rows: Records,
    steps: Floats,
    answers: Floats,
    watches: Array,
    trackers: Records,
    table: Records,
    table_answers: Floats,
    table_watches: Array,
    rings: Floats,
    table_trackers: Records,
    ordinary: Array,
    pool: Records,
    slots: Records,
    expires_at: float,
) -> None:
    for at, work in enumerate(works):
        row, old = rows[at], table[work.row]
        sent = steps[work.first : work.first + row.last_length]
        if work.status:
            free(pool, slots, work.slot, row.key)
            if work.status == Status.OVERFLOWED and not _is_wild(sent, ordinary):
                # Then earlier steps are at fault, and would refuse every chunk from here on.
                old.is_spoiled = _is_wild(rings[old.ring : old.ring + old.window], ordinary)
            continue
        if work.slot != old.slot and (work.wanted or work.breaks):
            free(pool, slots, old.slot, row.key)
        if work.slot > SCRATCH:
            keep(slots, work.slot, row.offset - row.origin)
            row.slot = work.slot
        for index in range(row.tracker_count):
            table_trackers[old.trackers + index] = trackers[row.trackers + index]
        ring, first_tracker = old.ring, old.trackers  # which may have moved meanwhile
        table[work.row] = row
        old.ring, old.trackers, old.expires_at = ring, first_tracker, expires_at
        write_ring(rings, ring, row.window, row.offset, work.gaps, sent)
        _copy(answers[at], table_answers[work.row])
        _copy(watches[at], table_watches[work.row])
