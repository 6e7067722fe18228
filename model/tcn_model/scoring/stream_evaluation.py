"""Plays a dataset through a model's stream path, and scores what a client would have seen."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, inf

import numpy as np

from tcn_model.answers.labels import choose
from tcn_model.arrays import Array, Floats, Indices
from tcn_model.data.dataset import Dataset
from tcn_model.data.labels import Labels
from tcn_model.data.sampling import shuffled_and_joined
from tcn_model.model import Model
from tcn_model.scoring.evaluation import labels_to_score
from tcn_model.scoring.event_scores import Delay, EventLog, EventScores, are_equal, stretches
from tcn_model.streams.detector import choose_detector
from tcn_model.streams.events import EventOptions
from tcn_model.streams.playback import play

_MOST_MULTIPLY_ADDS = 3e11  # several seconds on one core
_FEWEST_HOPS_A_WINDOW = 4


@dataclass(frozen=True, kw_only=True)
class StreamScores:
    window: int
    hop: int
    joined: bool  # whether the stream was made of the data's sequences, shuffled
    count: int  # of labelled steps
    accuracy: float  # of the latest answer, at each step
    ends: int  # the sequences that were joined; or in recordings, the stretches of one label
    accuracy_at_ends: float  # of the answer for the last step of each
    changes: int  # of the true label
    followed: int  # those after which the answer was right before the next change
    delay: Delay | None  # from such a change to the first right answer
    events: EventScores | None


def evaluate_stream(
    model: Model,
    dataset: Dataset,
    *,
    window: int | None = None,
    hop: int | None = None,
    seed: int = 0,
    events: EventOptions | bool | None = None,
    most_steps: float = inf,
) -> StreamScores:
    """Play and score the data. Sequences with one label are joined, up to `most_steps` of them."""
    joined = None
    if not dataset.require_labels().per_step:
        joined = shuffled_and_joined(dataset, seed, most_steps)
        dataset = joined.recording
    truth, lengths = labels_to_score(dataset, model.spec, per_step=True), dataset.lengths()
    if model.thresholds:
        truth = replace(truth, codes=truth.indicators())
    window = model.table.choose_window(window)
    hop = hop or _affordable_hop(model, window, sum(lengths))
    detector = choose_detector(model.spec, events, hop)
    log = detector and EventLog(detector, lengths)

    spans, is_labelled = stretches(truth.codes, lengths), truth.is_labelled()
    spans = spans[is_labelled[spans[:, 0]]]
    last_steps = joined.last_steps if joined else spans[:, 1] - 1
    offsets = np.concatenate([np.arange(1, length + 1) for length in lengths])
    delay = model.spec.delay
    every = detector.hop if detector else 1 if delay else hop
    is_point = offsets % every == 0
    is_asked = is_point.copy()
    is_asked[last_steps] = True

    answers = np.zeros_like(truth.codes)
    first_steps = dataset.bounds()[:-1]
    sequences = dataset.as_input_of(model.spec)
    for index, (first, steps) in enumerate(zip(first_steps, sequences, strict=True)):
        rows = first + np.flatnonzero(is_asked[first : first + len(steps)])
        locate = partial(dataset.locate, index)
        ends = offsets[rows[~is_point[rows]]].tolist()
        played = play(model.table, model.engine, steps, window, every, ends, locate)
        for piece in _about_each_step(played, delay):
            taken, rows = rows[: len(piece)], rows[len(piece) :]
            decided = Labels(model.classes, choose(piece, model.thresholds))
            answers[taken] = decided.renamed(model.classes, truth.names).codes
            if log:
                log.add(piece[is_point[taken]])

    latest = np.arange(len(offsets)) - offsets % hop
    is_right = are_equal(answers[latest], truth.codes) & (offsets >= hop)
    changes = spans[offsets[spans[:, 0]] > 1]
    delays = _delays(is_right, changes) + delay
    rate = dataset.sample_rate or model.spec.sample_rate
    return StreamScores(
        window=window,
        hop=hop,
        joined=joined is not None,
        count=int(is_labelled.sum()),
        accuracy=float(is_right[is_labelled].mean()),
        ends=len(last_steps),
        accuracy_at_ends=float(are_equal(answers[last_steps], truth.codes[last_steps]).mean()),
        changes=len(changes),
        followed=len(delays),
        delay=Delay.of(delays, rate),
        events=log.scores(truth, rate) if log else None,
    )


def _about_each_step(pieces: Iterator[Floats], delay: int) -> Iterator[Floats]:
    """Move each answer back to the step that it is about. The last one stands for the rest."""
    dropped = 0
    for piece in pieces:
        early = min(delay - dropped, len(piece))
        dropped += early
        yield piece[early:]
    if dropped:
        yield piece[-1:].repeat(dropped, axis=0)


def _affordable_hop(model: Model, window: int, steps: int) -> int:
    """Choose a hop that keeps the run short, as each answer of a pooled model costs a window."""
    if model.spec.readout != "pooled":
        return 1
    window = min(window, steps)
    needed = ceil(steps * window * model.multiply_adds / _MOST_MULTIPLY_ADDS)
    return max(1, min(needed, window // _FEWEST_HOPS_A_WINDOW))


def _delays(is_right: Array, spans: Indices) -> Indices:
    """Count the steps until the first right answer, in each span that has one."""
    right_steps = np.append(np.flatnonzero(is_right), len(is_right))
    firsts = right_steps[np.searchsorted(right_steps, spans[:, 0])]
    return np.compress(firsts < spans[:, 1], firsts - spans[:, 0])
