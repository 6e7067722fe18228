"""The stages of an append, as compiled loops over a record of work for each chunk."""

import math
from enum import IntEnum

import numpy as np

from tcn_model.arrays import Array, Floats, Indices, Records
from tcn_model.compiled import compiled, compiled_with
from tcn_model.engine.slots import (
    NO_SLOT,
    SCRATCH,
    cached_up_to,
    free,
    keep,
    lend,
    weigh_plans,
    window_start,
)
from tcn_model.streams.checks import follow
from tcn_model.streams.detector import IDLE, Finding, scan
from tcn_model.streams.table import ROW, write_ring

ANY_OFFSET = -1
NO_HOLE, AUTO, GAPS, RESTART = range(4)


class Status(IntEnum):
    TAKEN = 0
    EXPIRED = 1
    MISPLACED = 2  # its offset is not the stream's
    TAKES_NO_GAPS = 3
    OVERFLOWED = 4
    TOO_MANY_EVENTS = 5
    REFUSED = 6  # by the caller, for a reason of its own


WORK = np.dtype(
    [
        # `admit` writes these.
        ("row", ROW),  # a copy of its stream's, which becomes what the chunk would leave
        ("index", "i8"),  # of that row in the table
        ("status", "i8"),
        ("first", "i8"),  # of its steps, among those of all the chunks
        ("gaps", "i8"),  # steps of NaN that go before them
        ("found_at", "i8"),  # the stream's offset before it
        ("hole", "i8"),  # how the steps from there to its own were taken, if there are any
        ("start", "i8"),  # of the stream's window after it
        ("end", "i8"),
        ("wanted", "i8"),  # how many answers the network must give
        ("lowest", "i8"),  # the first and last of their offsets
        ("highest", "i8"),
        ("cost", "i8"),  # in multiply-adds
        ("most_events", "i8"),
        ("breaks", "?"),  # the history before it no longer counts
        ("is_answered", "?"),
        ("runs_to_end", "?"),
        ("is_unusual", "?"),  # it has a hole or a trace, or more steps than the ring keeps
        # `plan` writes these.
        ("is_fresh", "?"),  # its slot holds nothing of use
        ("slot", "i8"),
        ("run_from", "i8"),  # the position of the first step that the network must take
        ("run_length", "i8"),
        ("first_wanted", "i8"),  # of its answers, among those of all the chunks
        # `check` and `detect` write these.
        ("warns", "?"),
        ("has_extras", "?"),  # its reply may hold more than its position and answer
        ("has_events", "?"),  # that are under way
    ],
    align=True,
)


@compiled_with(allocates=True)
def admit(
    table: Records,
    chunks: Indices,
    steps: Floats,
    ordinary: Array,
    takes_gaps: bool,
    now: float,
    pool: Records,
    slots: Records,
) -> tuple[Records, int, int, bool]:
    """Place each chunk in its stream, and count its answers and their cost."""
    works: Records = np.zeros(len(chunks), WORK)
    first = cost = answers = 0
    has_trackers = False
    for at, work in enumerate(works):
        work.index, length, offset, every, hole, is_insistent, work.most_events = chunks[at]
        work.row = table[work.index]
        row = work.row
        work.first, work.found_at, work.slot = first, row.offset, NO_SLOT
        first += length
        offset = row.offset if offset == ANY_OFFSET else offset
        lost = offset - row.offset
        if row.expires_at <= now:
            work.status = Status.EXPIRED
        elif lost < 0 or (lost and hole == NO_HOLE):
            work.status = Status.MISPLACED
        elif lost and hole == GAPS and not takes_gaps:
            work.status = Status.TAKES_NO_GAPS
        if work.status:
            continue

        if lost or row.is_spoiled:
            is_filled = hole == GAPS or (hole == AUTO and takes_gaps and lost < row.window)
            work.hole = GAPS if is_filled and not row.is_spoiled else RESTART
            work.gaps = min(lost, row.window) if work.hole == GAPS else 0
            # Gaps that fill a window leave no more of the steps before them than a restart does.
            work.breaks = work.hole == RESTART or work.gaps == row.window
        if work.breaks:
            row.origin, row.slot, row.answered_at = offset - work.gaps, SCRATCH, -1
        row.offset, row.is_spoiled = offset + length, False
        row.last_length, row.last_every, row.last_was_insistent = length, every, is_insistent
        work.start = row.origin + window_start(row.offset - row.origin, row.window, pool[0].stride)
        work.end = row.offset
        work.is_unusual = work.hole or every or length > row.window
        work.is_answered = is_insistent or work.end // row.hop > work.found_at // row.hop
        # Steps that no answer needs are not run, unless they might spoil later answers.
        work.runs_to_end = work.is_answered or _is_wild(steps[work.first : first], ordinary)

        wanted = work.lowest = _next_wanted(work, offset - work.gaps)
        while wanted <= work.end:
            work.wanted, work.highest = work.wanted + 1, wanted
            wanted = _next_wanted(work, wanted)
        if work.wanted:
            suits_cache, _, stepping_cost, batch_cost = _weigh(work, pool, slots)
            work.cost = stepping_cost if suits_cache else batch_cost
        cost, answers = cost + work.cost, answers + work.wanted
        has_trackers |= row.tracker_count > 0
    return works, cost, answers, has_trackers


@compiled
def plan(works: Records, pool: Records, slots: Records, cursors: Indices) -> tuple[int, int, bool]:
    """Give each chunk that wants answers a run: a slot or the batch plan, and a step to begin at.

    It counts their steps and answers, and says whether all are single steps onto their caches.
    `cursors` gets the slot and position of each run.
    """
    runs = steps = answers = 0
    are_single = pool[0].stride == 1
    for work in works:
        row = work.row
        if work.status or not work.wanted:
            continue
        suits_cache, work.run_from, stepping_cost, batch_cost = _weigh(work, pool, slots)
        work.is_fresh = work.run_from != cached_up_to(slots, row.slot, row.key)
        if suits_cache:
            work.slot = lend(pool, slots, row.slot, row.key, row.asked_at)
            row.asked_at = pool[0].clock
            if work.slot == NO_SLOT and stepping_cost < batch_cost:
                work.slot = SCRATCH
        if work.slot == NO_SLOT:
            work.run_from = window_start(work.lowest - row.origin, row.window, pool[0].stride)
        work.run_length, work.first_wanted = work.end - row.origin - work.run_from, answers
        cursors[0, runs], cursors[1, runs] = work.slot, work.run_from
        are_single &= work.run_length == 1 and work.slot > SCRATCH and not work.is_fresh
        runs, steps, answers = runs + 1, steps + work.run_length, answers + work.wanted
    return steps, answers, are_single and runs > 0


@compiled
def gather(works: Records, sent: Floats, rings: Floats, steps: Floats, wanted: Indices) -> None:
    """Lay the runs' steps end to end, and the positions of their answers.

    A cache catches up on the steps that it has missed, or is rebuilt, from the stream's ring.
    """
    filled = 0
    for work in works:
        row, sent_from = work.row, work.end - work.row.last_length
        for offset in range(work.end - work.run_length, work.end):
            is_sent, is_gap = offset >= sent_from, sent_from - work.gaps <= offset < sent_from
            source = sent if is_sent else rings
            place = work.first + offset - sent_from if is_sent else row.ring + offset % row.window
            for channel in range(steps.shape[1]):
                steps[filled, channel] = np.nan if is_gap else source[place, channel]
            filled += 1
        offset = work.lowest
        for at in range(work.wanted if work.run_length else 0):
            wanted[work.first_wanted + at], offset = offset - row.origin, _next_wanted(work, offset)


@compiled
def check(
    works: Records,
    steps: Floats,
    values: Floats,
    old_answers: Floats,
    old_watches: Array,
    limits: Array,
    answers: Floats,
    watches: Array,
) -> int:
    """Refuse chunks whose answers overflowed, and take the others through the input checks.

    It fills in each chunk's latest answer and its watch, and counts the refused.
    """
    refused = 0
    for at, work in enumerate(works):
        row, last = work.row, work.first_wanted + work.wanted
        for value in values[work.first_wanted : last if work.run_length else 0].flat:
            if not math.isfinite(value):
                work.status = Status.OVERFLOWED
        is_answered = work.is_answered and not work.status
        _copy(values[last - 1] if is_answered else old_answers[work.index], answers[at])
        _copy(old_watches[work.index], watches[at])
        if work.status:
            refused += 1
            continue
        if is_answered:
            row.answered_at = work.end
        # A warning covers all the steps that the chunk's answers rest on.
        span = float(row.window + (work.end - work.lowest if work.wanted else 0))
        sent = steps[work.first : work.first + row.last_length]
        work.warns = follow(watches[at], limits, math.inf if work.breaks else work.gaps, sent, span)
        has_options = row.sample_rate or row.event_hop or row.last_every
        work.has_extras = work.warns or work.hole or has_options
    return refused


@compiled_with(allocates=True, releases_gil=True)
def detect(
    works: Records, wanted: Indices, values: Floats, old_trackers: Records, delay: int
) -> tuple[Records, list[tuple[int, Finding]], int]:
    """Take copies of the streams' trackers through their answers. The rows then point at those."""
    count = 0
    for work in works:
        count += work.row.tracker_count
    trackers: Records = np.empty(count, old_trackers.dtype)
    findings = []
    count = refused = 0
    for at, work in enumerate(works):
        row = work.row
        own = trackers[count : count + row.tracker_count]
        for index in range(len(own)):
            own[index] = old_trackers[row.trackers + index]
            if work.breaks:
                own[index].phase, own[index].below_since = IDLE, 0
        row.trackers, count = count, count + len(own)
        if len(own) and not work.status:
            first, last = work.first_wanted, work.first_wanted + work.wanted
            while first < last and wanted[first] <= delay:  # such an answer is about no step
                first += 1
            offsets = wanted[first:last] + row.origin - delay
            found = scan(own, offsets, values[first:last], row.event_hop, work.most_events)
            if len(found) > work.most_events:
                work.status = Status.TOO_MANY_EVENTS
                found.clear()
            for finding in found:
                findings.append((at, finding))
            for tracker in own:
                work.has_events |= tracker.phase != IDLE
        refused += work.status != 0
    return trackers, findings, refused


@compiled
def apply(
    works: Records,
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
    """Write what the chunks that were taken leave, and settle every slot that was lent."""
    for at, work in enumerate(works):
        row, old = work.row, table[work.index]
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
            keep(pool, slots, work.slot, work.end - row.origin)
            row.slot = work.slot
        for index in range(row.tracker_count):
            table_trackers[old.trackers + index] = trackers[row.trackers + index]
        ring, first_tracker = old.ring, old.trackers  # which may have moved meanwhile
        table[work.index] = row
        old.ring, old.trackers, old.expires_at = ring, first_tracker, expires_at
        write_ring(rings, ring, row.window, work.end, work.gaps, sent)
        _copy(answers[at], table_answers[work.index])
        _copy(watches[at], table_watches[work.index])


@compiled
def _is_wild(steps: Floats, ordinary: Array) -> bool:
    for at in range(len(steps)):
        for channel in range(len(ordinary)):
            if abs(steps[at, channel]) > ordinary[channel]:
                return True
    return False


@compiled
def _next_wanted(work: Records, after: int) -> int:
    """The next offset that the reply, its trace or the detector needs; or one past the end."""
    every, hop, sent_from = work.row.last_every, work.row.event_hop, work.end - work.row.last_length
    wanted = work.end if work.runs_to_end and after < work.end else work.end + 1
    if every:
        wanted = min(wanted, (max(after, sent_from) // every + 1) * every)
    if hop:
        wanted = min(wanted, ((max(after, sent_from) if work.breaks else after) // hop + 1) * hop)
    return int(wanted)


@compiled
def _weigh(work: Records, pool: Records, slots: Records) -> tuple[bool, int, int, int]:
    """Compare the plans. The engine counts positions from where a stream's history begins."""
    row = work.row
    end, cached = work.end - row.origin, cached_up_to(slots, row.slot, row.key)
    lowest, highest = work.lowest - row.origin, work.highest - row.origin
    start = end - row.last_length - work.gaps
    return weigh_plans(pool, cached, start, end, row.window, lowest, highest, work.wanted)


@compiled
def _copy(source: Array, target: Array) -> None:
    for at in range(source.size):
        target.flat[at] = source.flat[at]
