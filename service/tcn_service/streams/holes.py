"""How a stream goes on after steps that its device lost."""

from dataclasses import replace

import numpy as np

from tcn_model import Model
from tcn_model.arrays import Steps
from tcn_model.engine.history import History
from tcn_model.streams.events import Event, cut_short
from tcn_service.problems import Problem
from tcn_service.streams.chunks import Chunk
from tcn_service.streams.state import Hole, LastAppend, StreamState, origin_of


def choose_hole(chunk: Chunk, state: StreamState) -> Hole | None:
    end, choice, spec = chunk.offset, chunk.hole, chunk.model.spec
    if end is None or end == state.offset or choice is None:
        return None
    takes_gaps = spec.gaps and spec.channels is not None
    if choice == "auto":
        is_short = end - state.offset < state.history.window
        choice = "gaps" if takes_gaps and is_short else "restart"
    if choice == "gaps" and not takes_gaps:
        raise Problem(
            "hole: expected 'restart' or 'auto', since this model was trained without gaps, "
            "got 'gaps'; `tcn train --allow-gaps` makes one that takes them"
        )
    return Hole(state.offset, end, choice)


def breaks_history(hole: Hole, state: StreamState) -> bool:
    """Gaps that fill a window leave no more of the steps before them than a restart does."""
    return hole.taken_as == "restart" or hole.end - hole.start >= state.history.window


def gaps(model: Model, count: int) -> Steps:
    return np.full((count, *model.reader.no_steps.shape[1:]), np.nan, np.float32)


def after_break(model: Model, state: StreamState, hole: Hole) -> tuple[StreamState, list[Event]]:
    """The stream at the far side of such a hole, and the ends of its events under way."""
    window = state.history.window
    steps = gaps(model, window) if hole.taken_as == "gaps" else model.reader.no_steps
    history = History(window, steps)
    fresh = replace(
        state,
        offset=hole.end,
        history=history,
        origin=origin_of(history, hole.end),
        last=LastAppend(recent=state.last.recent),
        cache=None,
    )
    ends = cut_short(state.last.open_events, hole.start)
    # They are news to a client that has seen everything up to the hole.
    return fresh, [replace(event, offset=hole.end) for event in ends]
