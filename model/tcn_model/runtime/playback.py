"""Plays a recorded sequence through the stream path."""

from collections.abc import Sequence

import numpy as np

from tcn_model.arrays import Floats, Steps
from tcn_model.runtime.engine import Engine
from tcn_model.runtime.events import Detector, Event
from tcn_model.runtime.history import History
from tcn_model.runtime.inputs import require_finite
from tcn_model.runtime.stepper import Advance

_CHUNK_STEPS = 8192


def play(engine: Engine, steps: Steps, window: int, offsets: Sequence[int]) -> Floats:
    """[offsets, classes]: what a new stream answers at these ascending offsets."""
    key, history = object(), History(window, steps[:0])
    bounds = range(0, len(steps) + _CHUNK_STEPS, _CHUNK_STEPS)
    firsts = np.searchsorted(offsets, bounds, side="right").tolist()
    answers = []
    try:
        for start, first, last in zip(bounds, firsts, firsts[1:], strict=False):
            chunk = steps[start : start + _CHUNK_STEPS]
            answers += engine.advance([Advance(key, start, history, chunk, offsets[first:last])])
            history.extend(chunk)
    finally:
        engine.forget(key)
    require_finite(answers, lambda _: "steps")
    return np.concatenate(answers)


def sequence_events(
    detector: Detector,
    engine: Engine,
    steps: Steps,
    answer: Floats,
    window: int,
    most: int | None = None,
) -> Sequence[Event]:
    """The events that a stream of these steps reports. `answer` is their batch answer."""
    if answer.ndim == 1:  # only a per-step model's answer tells how it got there
        answer = play(engine, steps, window, detector.points(0, len(steps)))
    return detector.events(answer, most)
