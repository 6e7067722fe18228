"""The streams of one version of a model, in columns, a row each.

A stream is its options, its offset and its last raw steps, with what its last append left. The
table holds no activations and doesn't refer to the engine, so it outlives a model that is unloaded.
"""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import count, repeat
from numbers import Integral
from threading import Lock
from typing import NamedTuple

import numpy as np

from tcn_model.arrays import Array, Floats, Indices, Records, Steps, as_floats
from tcn_model.compiled import compiled
from tcn_model.engine.engine import Engine
from tcn_model.engine.slots import free
from tcn_model.errors import InputError
from tcn_model.framing import window_start
from tcn_model.inputs import InputReader
from tcn_model.spec import ModelSpec
from tcn_model.streams.checks import Checks, follow
from tcn_model.streams.detector import NO_TRACKERS, TRACKER, choose_detector, open_events
from tcn_model.streams.events import OpenEvents
from tcn_model.streams.options import StreamOptions

ROW = np.dtype(
    [
        ("key", "i8"),  # no two streams ever have the same; 0 in a row that is free
        ("offset", "i8"),
        ("origin", "i8"),  # the offset from which its history runs unbroken
        ("window", "i8"),
        ("hop", "i8"),
        ("event_hop", "i8"),  # 0 if events are off
        ("ring", "i8"),  # step t lies at `ring + t % window` among the steps
        ("trackers", "i8"),
        ("tracker_count", "i8"),
        ("slot", "i8"),  # where its cache last was
        ("asked_at", "i8"),  # when it last wanted one, by the pool's clock
        ("answered_at", "i8"),  # the offset of its latest answer, or -1
        ("last_length", "i8"),  # these three describe its last chunk, to recognise a repeat
        ("last_every", "i8"),
        ("last_was_insistent", "?"),
        ("is_spoiled", "?"),  # its history overflows the network
        ("min_confidence", "f8"),
        ("sample_rate", "f8"),
        ("expires_at", "f8"),
    ],
    align=True,
)
# In spreads from a channel's mean; or, if those aren't known, as it stands.
_ORDINARY_SPREADS, _ORDINARY_VALUE = 1e3, 1e6
_FEW_STEPS = 2**16  # whose memory is not worth a move
_keys = count(1)


class Columns(NamedTuple):
    """Growing makes new arrays, so an append that is under way can go on reading the old ones."""

    rows: Records
    answers: Floats  # [rows, classes]
    watches: Array  # [rows, *watch]
    steps: Floats  # the rows' rings, end to end
    trackers: Records  # the rows' trackers, end to end


@dataclass(slots=True)
class Standing:
    """One stream, apart from any table."""

    options: StreamOptions
    window: int
    steps: Steps | None  # its last ones, at most a window; None where they weren't read
    offset: int = 0
    origin: int = 0
    answer: bytes = b""  # float32 [classes], the last that was worked out
    is_answered: bool = False  # whether that is for `offset`
    watch: bytes = b""
    open_events: OpenEvents = ()
    expires_at: float = math.inf
    stride: int = 1

    @property
    def first_kept(self) -> int:
        return max(self.origin, self.offset - self.window)

    @property
    def start(self) -> int:
        """The first of the steps that its answer is for."""
        return self.origin + window_start(self.offset - self.origin, self.window, self.stride)

    @property
    def history(self) -> Steps:
        """Its steps from `start` on."""
        assert self.steps is not None
        return self.steps[self.start - self.first_kept :]


class StreamTable:
    """Threads may share one, and each row belongs to one of them at a time."""

    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self.reader = InputReader(spec, marks_unknown_tokens=True)
        self.checks = Checks(spec)
        self.detector = lru_cache(64)(partial(choose_detector, spec))  # by `events` and `hop`
        self.takes_tokens, self.watch_shape = spec.channels is None, self.checks.blank.shape
        self.lock = Lock()  # for writing
        no_steps = as_floats(self.reader.no_steps)
        self.columns = Columns(
            np.zeros(0, ROW),
            np.zeros((0, len(spec.classes)), np.float32),
            np.zeros((0, *self.watch_shape)),
            no_steps,
            NO_TRACKERS,
        )
        # For each channel, the size of value up to which the network is taken not to overflow.
        self.ordinary = np.full(no_steps.shape[1], _ORDINARY_VALUE if spec.channels else math.inf)
        if seen := spec.statistics:
            self.ordinary = np.abs(seen.mean) + _ORDINARY_SPREADS * np.abs(seen.spread)
        self._free: list[int] = []
        # The rings and trackers of closed streams, by their sizes.
        self._spare: defaultdict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        self._steps_used = self._trackers_used = self._steps_live = 0

    def __len__(self) -> int:
        return len(self.columns.rows) - len(self._free)

    def choose_window(self, window: int | None) -> int:
        spec = self.spec
        if window is None or window == spec.window:
            return spec.window
        if spec.readout != "pooled":
            raise InputError(
                f"window: expected {spec.window}, the receptive field, got {window}; "
                "only a pooled model can take another"
            )
        if isinstance(window, bool) or not isinstance(window, Integral) or window < 1:
            raise InputError(f"window: expected a whole number of steps above 0, got {window!r}")
        if window < spec.stride:
            raise InputError(
                f"window: expected at least a frame, {spec.stride} steps, got {window}"
            )
        return int(window)

    def begin(
        self, options: StreamOptions, steps: Steps | None = None, offset: int = 0, start: int = 0
    ) -> Standing:
        """A new stream, or one that resumes with these steps before `offset`.

        Its frames count from `start`.
        """
        window = self.choose_window(options.window)
        steps = (self.reader.no_steps if steps is None else steps)[-window:]
        watch = self.checks.blank.copy()
        follow(watch, self.checks.limits, 0.0, as_floats(steps), float(window))
        stride, packed = self.spec.stride, self.checks.pack(watch)
        origin = offset - len(steps) if len(steps) < window else start % stride
        return Standing(options, window, steps, offset, origin, watch=packed, stride=stride)

    def add(self, stream: Standing) -> int:
        """Give a stream a row."""
        assert stream.steps is not None
        options, window, offset = stream.options, stream.window, stream.offset
        detector = self.detector(options.events, options.hop or 1)
        trackers = detector.trackers(stream.open_events) if detector else NO_TRACKERS
        fields = {
            "key": next(_keys),
            "offset": offset,
            "origin": stream.origin,
            "window": window,
            "hop": options.hop or 1,
            "event_hop": detector.hop if detector else 0,
            "tracker_count": len(trackers),
            "answered_at": offset if stream.is_answered else 0 if stream.answer else -1,
            "min_confidence": options.min_confidence or 0,
            "sample_rate": options.sample_rate or 0,
            "expires_at": stream.expires_at,
        }
        with self.lock:
            row, ring, first = self._make_room(window, len(trackers))
            columns, fields = self.columns, fields | {"ring": ring, "trackers": first}
            columns.rows[row] = tuple(map(fields.get, ROW.names or (), repeat(0)))
            if stream.answer:
                columns.answers[row] = np.frombuffer(stream.answer, np.float32)
            columns.watches[row] = self.checks.unpack(stream.watch)
            columns.trackers[first : first + len(trackers)] = trackers
            write_ring(columns.steps, ring, window, offset, 0, as_floats(stream.steps))
        return row

    def remove(self, row: int, engine: Engine | None) -> None:
        """Free a row, and its cache if the model is loaded."""
        with self.lock:
            record = self.columns.rows[row]
            if engine:
                stepper = engine.stepper
                free(stepper.pool, stepper.slots, int(record["slot"]), int(record["key"]))
            record["key"], record["expires_at"] = 0, math.inf
            self._free.append(row)
            self._steps_live -= (window := int(record["window"]))
            self._spare[window, int(record["tracker_count"])].append(
                (int(record["ring"]), int(record["trackers"]))
            )
            if 4 * self._steps_live + len(self.columns.rows) + _FEW_STEPS < self._steps_used:
                self._repack(0, 0)

    def read(self, row: int, options: StreamOptions, with_steps: bool = True) -> Standing:
        rows, answers, watches, _, trackers = self.columns
        stream = self.standing(options, rows[row], answers[row], watches[row], trackers)
        if with_steps:
            stream.steps = self.last_steps(row, stream.offset - stream.first_kept)
        return stream

    def standing(
        self, options: StreamOptions, row: Records, answer: Floats, watch: Array, trackers: Records
    ) -> Standing:
        """A stream without its steps, from its part of each column."""
        offset, answered_at = int(row["offset"]), row["answered_at"]
        return Standing(
            options,
            int(row["window"]),
            None,
            offset,
            int(row["origin"]),
            answer.tobytes() if answered_at >= 0 else b"",
            bool(0 < answered_at == offset),
            self.checks.pack(watch),
            self.open_events(row, trackers) if row["event_hop"] else (),
            float(row["expires_at"]),
            self.spec.stride,
        )

    def open_events(self, row: Records, trackers: Records) -> OpenEvents:
        return open_events(self.spec.classes, trackers[row["trackers"] :][: row["tracker_count"]])

    def last_steps(self, row: int, count: int) -> Steps:
        columns = self.columns
        record = columns.rows[row]
        places = (
            record["ring"]
            + np.arange(record["offset"] - count, record["offset"]) % record["window"]
        )
        return self.as_steps(columns.steps[places])

    def as_steps(self, floats: Floats) -> Steps:
        """The reverse of `as_floats`."""
        return floats.view(np.int64).ravel() if self.takes_tokens else floats

    def expired(self, now: float) -> Indices:
        return np.flatnonzero(self.columns.rows["expires_at"] <= now)

    def _make_room(self, steps: int, trackers: int) -> tuple[int, int, int]:
        """Take a row, a ring and a run of trackers, and give where each is."""
        old = self.columns
        if not self._free:
            size = len(old.rows)
            rows, answers, watches = (_resized(column, max(8, 2 * size)) for column in old[:3])
            self.columns = Columns(rows, answers, watches, old.steps, old.trackers)
            self.columns.rows["expires_at"][size:] = math.inf
            self._free = list(reversed(range(size, len(self.columns.rows))))
        if spare := self._spare.get((steps, trackers)):
            places = spare.pop()
        else:
            has_room = self._trackers_used + trackers <= len(old.trackers)
            if not has_room or self._steps_used + steps > len(old.steps):
                self._repack(steps, trackers)
            places = self._steps_used, self._trackers_used
            self._steps_used += steps
            self._trackers_used += trackers
        self._steps_live += steps
        return self._free.pop(), *places

    def _repack(self, more_steps: int, more_trackers: int) -> None:
        """Move the live rings and trackers to new arrays, with as much room again.

        Memory is backed only as it is written, so a window costs nothing until it fills.
        """
        old = self.columns
        rows = _resized(old.rows, len(old.rows))
        live = int(rows["tracker_count"][rows["key"] != 0].sum())
        # With room for a row's worth of each, so that the work of a move is spread over as many.
        steps = _resized(old.steps[:0], 2 * (self._steps_live + more_steps) + len(rows))
        trackers = np.zeros(2 * (live + more_trackers) + len(rows), TRACKER)
        _move(rows, old.steps, old.trackers, steps, trackers)
        self.columns = Columns(rows, old.answers, old.watches, steps, trackers)
        self._steps_used, self._trackers_used = self._steps_live, live
        self._spare.clear()


def _resized(column: Array, size: int) -> Array:
    resized = np.zeros((size, *column.shape[1:]), column.dtype)
    resized[: len(column)].view(np.uint8)[:] = column.view(np.uint8)  # records copy slowly
    return resized


@compiled
def write_ring(rings: Floats, ring: int, window: int, end: int, gaps: int, steps: Floats) -> None:
    """Write gaps and then steps, which end at the offset `end`."""
    first = end - len(steps)
    for offset in range(max(first - gaps, end - window), end):
        place = ring + offset % window
        for channel in range(rings.shape[1]):
            rings[place, channel] = steps[offset - first, channel] if offset >= first else np.nan


@compiled
def _move(
    rows: Records, steps: Floats, trackers: Records, to_steps: Floats, to_trackers: Records
) -> None:
    ring = first = 0
    for row in rows:
        if row.key:
            for offset in range(max(row.origin, row.offset - row.window), row.offset):
                place = offset % row.window
                for channel in range(steps.shape[1]):
                    to_steps[ring + place, channel] = steps[row.ring + place, channel]
            for at in range(row.tracker_count):
                to_trackers[first + at] = trackers[row.trackers + at]
            row.ring, row.trackers = ring, first
            ring, first = ring + row.window, first + row.tracker_count
