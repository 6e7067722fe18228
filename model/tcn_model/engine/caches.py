"""Runs the stream plans on slots that hold streams' activations."""

from collections import deque
from collections.abc import Sequence
from copy import copy
from functools import cache, lru_cache, partial

import numpy as np

from tcn_model.arrays import Array, Floats, Indices, Steps, whole_rows
from tcn_model.engine.bindings import BoundPlan, LoneStep, States
from tcn_model.engine.chunk_places import ChunkPlaces
from tcn_model.engine.provider import Provider
from tcn_model.engine.tiles import stack
from tcn_model.graph.model_file import ModelParts
from tcn_model.plans.stream_plans import write_chunk_plan, write_clearing_plan, write_step_plan
from tcn_model.plans.stream_state import StreamLayout

Numbers = Sequence[int] | Indices

_MOST_CLEARED_BYTES = 2**22  # in one run, which makes that much of blanks


class Caches:
    _many_streams: int | None = 48  # from here on, a step's copies cost more than its nodes
    states: States
    _host_rows: dict[str, Array]

    def __init__(self, parts: ModelParts, provider: Provider, slots: int) -> None:
        self._layout = layout = StreamLayout(parts.program)
        self._provider = provider
        self._classes = len(parts.spec.classes)
        self._sessions = {
            "step": provider.open(write_step_plan(parts, layout), few_shapes=True),
            "chunk": provider.open(write_chunk_plan(parts, layout)),
            "clearing": provider.open(write_clearing_plan(layout)),
        }
        self._open_many_steps = cache(  # late, since most models never have that many streams
            lambda: provider.open(write_step_plan(parts, layout, by_layer=True), few_shapes=True)
        )
        self._cleared_at_once = 1 + _MOST_CLEARED_BYTES // layout.slot_bytes
        # Not methods: a cycle through them would keep the states after the caches are dropped.
        places = lru_cache(64)(partial(ChunkPlaces, layout))
        self._places = places
        self._by_shape = lru_cache(32)(lambda steps, streams: places(steps).by_shape(streams))
        self._allocate(slots)

    def emptied(self, slots: int) -> Caches:
        """The same plans, on new slots."""
        caches = copy(self)
        caches._allocate(slots)
        return caches

    def host_rows(self) -> dict[str, Array]:
        """Views of the states, if those are in the host's memory."""
        if not self._host_rows:
            self._host_rows = {name: whole_rows(one.numpy()) for name, one in self.states.items()}
        return self._host_rows

    def clear(self, slots: Sequence[int]) -> None:
        for start in range(0, len(slots), self._cleared_at_once):
            some = np.array(slots[start : start + self._cleared_at_once])
            self._plans["clearing"].run({"slots": some.reshape(-1, 1, 1)})

    def lone_step(self, slot: int, offset: int, step: Steps) -> Floats:
        try:
            plan = self._lone_steps.pop()
        except IndexError:
            plan = LoneStep(self._sessions["step"], self.states, step, self._classes)
        answer = plan.run(slot, offset, step)
        self._lone_steps.append(plan)
        return answer

    def step(self, slots: Numbers, offsets: Numbers, steps: Steps) -> Floats:
        """Take one step, a row of `steps`, into each slot, and answer [streams, classes]."""
        are_many = self._many_streams and len(slots) >= self._many_streams
        if are_many and "many steps" not in self._plans:
            self._plans["many steps"] = BoundPlan(self._open_many_steps(), self.states)
        return self._plans["many steps" if are_many else "step"].run(
            step_feed(slots, offsets, steps)
        )

    def chunk(
        self,
        slots: Sequence[int],
        offsets: Sequence[int],
        chunks: Sequence[Steps],
        wanted: Sequence[Sequence[int]],
    ) -> Floats:
        """Take a chunk into each slot, the longest first, and answer at each wanted offset.

        A pooled model's chunks must be of one length, and can be answered only at their end.
        """
        lengths = list(map(len, chunks))
        steps, streams = lengths[0], len(chunks)
        slot_ids, starts, counts = np.array([slots, offsets, lengths])
        stacked = stack(chunks, lengths).swapaxes(0, 1)  # [steps, streams, ...]
        feed = self._by_shape(steps, streams) | self._places(steps).by_stream(
            slot_ids, starts, counts
        )
        feed["steps"] = np.ascontiguousarray(stacked).reshape(-1, *stacked.shape[2:])
        if self._layout.pools:
            feed |= {"slots": slot_ids[:, None], "ends": (starts + steps)[:, None]}
            return self._plans["chunk"].run(feed)[list(map(bool, wanted))]
        rows = _rows(offsets, wanted)
        feed["wanted"] = rows if len(rows) else np.zeros(1, np.int64)  # a head needs a row
        return self._plans["chunk"].run(feed)[: len(rows)]

    def _allocate(self, slots: int) -> None:
        self.capacity = slots
        self._host_rows = {}
        self.states = {
            state.name: self._provider.allocate(
                (slots * state.rows, state.width), state.blank.dtype
            )
            for state in self._layout.states
        }
        self._plans = {name: BoundPlan(one, self.states) for name, one in self._sessions.items()}
        self._lone_steps: deque[LoneStep] = deque()  # those that no thread is using


def step_feed(slots: Numbers, offsets: Numbers, steps: Steps) -> dict[str, Array]:
    cursors = np.array([slots, offsets], np.int64).reshape(2, -1, 1, 1)
    return {"steps": steps, "slots": cursors[0], "offsets": cursors[1]}


def _rows(offsets: Sequence[int], wanted: Sequence[Sequence[int]]) -> Array:
    """The chunk plan's rows for the wanted offsets, stream by stream."""
    streams, rows = len(offsets), list[int]()
    for stream, (start, ends) in enumerate(zip(offsets, wanted, strict=True)):
        first = stream - (start + 1) * streams
        if isinstance(ends, range):
            rows += range(
                first + ends.start * streams, first + ends.stop * streams, ends.step * streams
            )
        else:
            rows += [first + end * streams for end in ends]
    return np.array(rows, np.int64)
