"""Plays a recorded sequence through the stream path."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from tcn_model.arrays import Floats, Indices, Steps
from tcn_model.engine.engine import Engine
from tcn_model.engine.history import History
from tcn_model.engine.stepper import Advance
from tcn_model.inputs import overflow_error
from tcn_model.streams.detector import Detector
from tcn_model.streams.events import Event

_CHUNK_STEPS = 2048


def play(
    engine: Engine, steps: Steps, window: int, offsets: Indices, locate: Callable[[int], str]
) -> Iterator[Floats]:
    """What a new stream answers at these ascending offsets, in pieces of [offsets, classes]."""
    key, history = object(), History(window, steps[:0])
    try:
        for start in range(0, len(steps), _CHUNK_STEPS):
            chunk = steps[start : start + _CHUNK_STEPS]
            first, last = np.searchsorted(offsets, [start, start + len(chunk)], side="right")
            wanted = offsets[first:last].tolist()
            [answers] = engine.advance([Advance(key, start, history, chunk, wanted)])
            if not (is_finite := np.isfinite(answers).all(axis=1)).all():
                raise overflow_error(locate(wanted[is_finite.argmin()] - 1))
            history.extend(chunk)
            yield answers
    finally:
        engine.forget(key)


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
        offsets = np.array(detector.points(0, len(steps)), np.int64)
        answer = np.concatenate(list(play(engine, steps, window, offsets, "step {}".format)))
    return detector.events(answer, most)
