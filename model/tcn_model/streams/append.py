"""The one append: a chunk of any length for each of any number of streams.

    append = Append(table, engine, chunks, steps)    # admit: a status for each; changes nothing
    append.run()                                     # plan, network, checks, detector
    append.apply()                                   # the only write to the table

Every interface comes through here. A store commits between the last two, and refuses what it can't.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Literal, NamedTuple

import numpy as np

from tcn_model.arrays import Array, Floats, Indices, Records, Steps, as_floats
from tcn_model.engine.engine import Engine
from tcn_model.engine.slots import NO_SLOT
from tcn_model.engine.stepper import Run
from tcn_model.streams.checks import Checks, InputWarning
from tcn_model.streams.detector import NO_TRACKERS, UNLIMITED, as_events
from tcn_model.streams.events import Event, OpenEvents, cut_short
from tcn_model.streams.options import StreamOptions
from tcn_model.streams.stages import (
    ANY_OFFSET,
    AUTO,
    GAPS,
    NO_HOLE,
    RESTART,
    Status,
    admit,
    apply,
    check,
    detect,
    gather,
    plan,
)
from tcn_model.streams.table import Standing, StreamTable

HoleChoice = Literal["auto", "gaps", "restart"]
HOLES: dict[HoleChoice | None, int] = {
    None: NO_HOLE,
    "auto": AUTO,
    "gaps": GAPS,
    "restart": RESTART,
}
_RUN = "slot", "run_from", "is_fresh", "run_length", "first_wanted", "wanted"


class ChunkHeader(NamedTuple):
    """What is asked of one stream. An append takes these as the rows of a matrix."""

    row: int
    length: int
    offset: int = ANY_OFFSET
    every: int = 0
    hole: int = NO_HOLE
    is_insistent: bool = False  # it wants an answer even between hops
    most_events: int = UNLIMITED


@dataclass(frozen=True)
class Hole:
    """Steps that a device lost."""

    start: int
    end: int
    taken_as: Literal["gaps", "restart"]


class Append:
    """`work` has a record for each chunk, with its status and the row that it would leave.

    The caller keeps any other append off these streams until it has called `apply`, as it must
    once it has called `run`. That may be in another thread.
    """

    trackers = NO_TRACKERS

    def __init__(
        self, table: StreamTable, engine: Engine, chunks: Indices, steps: Steps, now: float = 0.0
    ) -> None:
        """`chunks` are of different streams, and `steps` holds their steps end to end."""
        self.table, self.engine, self.steps = table, engine, as_floats(steps)
        self.events: dict[int, list[Event]] = {}
        self._columns, self._stepper = columns, stepper = table.columns, engine.stepper
        self.work, self.cost, self.answer_count, self._has_trackers = admit(
            columns.rows,
            chunks,
            self.steps,
            table.ordinary,
            table.spec.gaps,
            now,
            stepper.pool,
            stepper.slots,
        )

    def run(self) -> None:
        """Work out what each chunk would leave. This changes no stream."""
        table, work, sent, count = self.table, self.work, self.steps, len(self.work)
        _, old_answers, old_watches, rings, _ = self._columns
        stepper = self._stepper = self.engine.stepper

        cursors = np.empty((2, count), np.int64)
        length, wanted, are_single = plan(work, stepper.pool, stepper.slots, cursors)
        steps = np.empty((length, sent.shape[1]), np.float32)
        self._wanted = np.empty(wanted, np.int64)
        gather(work, sent, rings, steps, self._wanted)
        if table.takes_tokens:
            steps = table.as_steps(steps).clip(0)  # to the network, unknown tokens are alike
        values = self._values = stepper.step(cursors, steps) if are_single else self._run(steps)

        self.answers = answers = np.empty((count, values.shape[1]), np.float32)
        self.watches = watches = np.empty((count, *table.watch_shape))
        limits = table.checks.limits
        self.refused = check(work, sent, values, old_answers, old_watches, limits, answers, watches)
        if self._has_trackers:
            self._detect()

    def refuse(self, at: int) -> None:
        work = self.work[at]
        if not work["status"]:
            self.cost, self.answer_count = (
                self.cost - work["cost"],
                self.answer_count - work["wanted"],
            )
        work["status"] = Status.REFUSED

    def apply(self, expires_at: float = math.inf) -> None:
        """Write the chunks that were taken to the table, and drop the caches of the others."""
        table, stepper = self.table, self._stepper
        with table.lock:
            rows, answers, watches, rings, trackers = table.columns
            apply(
                self.work,
                self.steps,
                self.answers,
                self.watches,
                self.trackers,
                rows,
                answers,
                watches,
                rings,
                trackers,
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

    @property
    def rows(self) -> Records:
        """The streams' rows, as their chunks would leave them."""
        return self.work["row"]

    def answers_at(self, at: int) -> tuple[Indices, Floats]:
        """Every answer that one chunk had worked out, with their offsets."""
        work = self.work[at]
        own = slice(work["first_wanted"], work["first_wanted"] + work["wanted"])
        return self._wanted[own] + work["row"]["origin"], self._values[own]

    def trace(self, at: int) -> Floats:
        """One chunk's answers at the multiples of its `every`."""
        row, (offsets, values) = self.rows[at], self.answers_at(at)
        if not (every := row["last_every"]):
            return values[:0]
        first = row["offset"] - row["last_length"]
        return values.compress((offsets % every == 0) & (offsets > first), axis=0)

    def steps_of(self, at: int) -> Steps:
        """The steps that one chunk brought."""
        firsts = self.work["first"][at : at + 2].tolist()
        return self.table.as_steps(self.steps[firsts[0] : firsts[1] if firsts[1:] else None])

    def hole(self, at: int) -> Hole | None:
        work = self.work[at]
        if work["hole"] == NO_HOLE:
            return None
        end = int(work["end"] - work["row"]["last_length"])
        return Hole(int(work["found_at"]), end, "gaps" if work["hole"] == GAPS else "restart")

    def warnings(self, at: int) -> Callable[[], list[InputWarning]]:
        """Give what words a chunk's warnings on demand, and keeps no steps or model alive."""
        return partial(_warnings, self.table.checks, self.watches, self.work, at)

    def open_events(self, at: int) -> OpenEvents:
        return self.table.open_events(self.rows[at], self.trackers)

    def standing(self, at: int, options: StreamOptions) -> Standing:
        """The stream as its chunk leaves it, without its steps."""
        parts = self.rows[at], self.answers[at], self.watches[at], self.trackers
        return self.table.standing(options, *parts)

    def _run(self, steps: Steps) -> Floats:
        """Take runs of any lengths through their caches, or else through the batch plan."""
        # Frames are counted by NumPy. Steps are counted in Python, which is quicker with a list.
        wanted, taken = self._wanted if self.table.spec.stride > 1 else self._wanted.tolist(), 0
        values = np.empty((len(wanted), self.engine.classes), np.float32)
        fields = [self.work[name].tolist() for name in _RUN]
        cached, batched, windows = [], [], []
        for slot, position, is_fresh, length, first, count, window in zip(
            *fields, self.rows["window"].tolist(), strict=True
        ):
            own, its_steps = slice(first, first + count), steps[taken : (taken := taken + length)]
            run = Run(slot, position, is_fresh, its_steps, wanted[own], values[own])
            if slot != NO_SLOT:
                cached.append(run)
            elif length:
                batched.append(run)
                windows.append(window)
        if cached:
            self._stepper.run(cached)
        if batched:
            self.engine.classify_windows(batched, windows)
        return values

    def _detect(self) -> None:
        work, before, events, spec = self.work, self._columns, self.events, self.table.spec
        self.trackers, findings, self.refused = detect(
            work, self._wanted, self._values, before.trackers, spec.delay
        )
        for at in work["breaks"].nonzero()[0].tolist():
            under_way = self.table.open_events(before.rows[work["index"][at]], before.trackers)
            if (hole := self.hole(at)) and (ends := cut_short(under_way, hole.start)):
                # They are news to a client that has seen everything up to the hole.
                events[at] = [replace(event, offset=hole.end) for event in ends]
        for at, own in groupby(findings, itemgetter(0)):
            found = as_events(spec.classes, map(itemgetter(1), own), spec.delay)
            events[at] = events.get(at, []) + found


def _warnings(checks: Checks, watches: Array, work: Records, at: int) -> list[InputWarning]:
    row = work[at]["row"]
    return checks.warnings(watches[at], int(row["offset"]), float(row["sample_rate"]))
