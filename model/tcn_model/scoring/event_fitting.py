"""Fits a model's default event rules to its validation data.

That data often holds only a few events, which many rules get right. So the search starts from a
rule that suits events of their length, and each move away from it must pay for itself. The classes
first move together, and then each on its own.
"""

import time
from collections.abc import Callable, Sequence
from functools import cache, cached_property
from itertools import chain, takewhile
from math import ceil, inf
from statistics import fmean

import numpy as np
from scipy.special import expit, logit

from tcn_model.arrays import Floats, Indices
from tcn_model.data.labels import Labels
from tcn_model.scoring.event_scores import EventLog, match, true_events
from tcn_model.spec import Description, EventRule
from tcn_model.streams.detector import Detector
from tcn_model.streams.events import usual_classes, usual_rule

# A rule, as moves from the usual one: of both thresholds, `off` alone, `min_steps`, `hold_steps`.
_Moves = tuple[int, ...]
_UNMOVED = (0, 0, 0, 0)
_REACH = (range(-5, 5), range(-3, 3), range(-4, 4), range(-4, 2))
_LOG_ODDS_A_MOVE = 0.7  # a move doubles the odds, as it doubles a duration
_USUAL_MIN_SHARE, _USUAL_HOLD_SHARE = 1 / 16, 1 / 4  # of a short event's length
_SHORT = 0.25  # the quantile

# Costs, in false alarms. So is an event's whole length of delay, or of alarm past its end.
_MISS, _MOVE = 2, 0.5

_MOST_EVENTS, _FEWEST_EVENTS_A_CLASS = 400, 10  # true ones to fit to
_MOST_CLASSES = _MOST_EVENTS // _FEWEST_EVENTS_A_CLASS  # rarer ones move only with the rest
_HOPELESS_RATIO = 10  # of reported events to true ones
_PIECE_STEPS = 8192


def fit_event_rules(
    model: Description,
    truth: Labels,
    probabilities: Floats,
    lengths: Sequence[int],
    seconds: float = inf,
) -> dict[str, EventRule] | None:
    """Fit rules to [steps, classes] probabilities, of recordings that are laid end to end.

    After `seconds`, it settles for the best rules that it has found.
    """
    deadline = time.perf_counter() + seconds
    if model.predicts_next_token:
        return None
    sizes = {
        label: np.diff(true_events(truth, label, lengths)).ravel() for label in usual_classes(model)
    }
    all_sizes = np.concatenate(list(sizes.values()))
    if not len(all_sizes):
        return {label: usual_rule(model, label) for label in sizes}
    trials = {
        label: _Trial(
            usual_rule(model, label),
            probabilities[:, model.classes.index(label)],
            # Taken as one recording, since a run of the detector for each would cost far more.
            true_events(truth, label, [sum(lengths)]),
            own if len(own) else all_sizes,
            max(_MOST_EVENTS // len(sizes), _FEWEST_EVENTS_A_CLASS),
        )
        for label, own in sizes.items()
    }
    commonest = sorted(sizes, key=lambda label: -len(sizes[label]))[:_MOST_CLASSES]
    # A class with no true event would only learn to be silent.
    costs = {label: trials[label].cost for label in commonest if len(sizes[label])}
    shared = _search(lambda moves: sum(cost(moves) for cost in costs.values()), _UNMOVED, deadline)
    own = {
        label: _search(cost, shared, deadline) for label, cost in costs.items() if len(costs) > 1
    }
    return {label: trial.rule(own.get(label, shared)) for label, trial in trials.items()}


def _search(cost: Callable[[_Moves], float], start: _Moves, deadline: float) -> _Moves:
    """Take the best change of one setting, until none helps."""

    def with_moves(moves: _Moves) -> float:
        return cost(moves) + _MOVE * sum(abs(a - b) for a, b in zip(moves, start, strict=True))

    best = start
    while time.perf_counter() < deadline:
        changes = [
            (*best[:axis], move, *best[axis + 1 :])
            for axis, reach in enumerate(_REACH)
            for move in reach
        ]
        in_time = takewhile(lambda _: time.perf_counter() < deadline, changes)
        if (better := min(chain([best], in_time), key=with_moves)) == best:
            break
        best = better
    return best


class _Trial:
    """Tries rules on one class's probabilities."""

    def __init__(
        self, usual: EventRule, values: Floats, true: Indices, sizes: Indices, most_events: int
    ) -> None:
        end = true[most_events, 0] if len(true) > most_events else len(values)
        self._column, self._true = values[:end, None], true[:most_events]
        self._log_odds = logit([usual.on, usual.off])
        self._size = float(np.quantile(sizes, _SHORT))
        pauses = true[1:, 0] - true[:-1, 1]  # a hold that is longer merges two events
        self._pause = float(np.quantile(pauses, _SHORT)) if len(pauses) else self._size
        self._costs = cache(self._run)

    @cached_property
    def _values(self) -> Floats:
        return self._column.copy()  # a column is slow to scan where it lies

    def rule(self, moves: _Moves) -> EventRule:
        level, off_alone, min_steps, hold_steps = moves
        shifts = _LOG_ODDS_A_MOVE * np.array([level, level + off_alone])
        on, off = (float(f"{value:.3g}") for value in expit(self._log_odds + shifts))
        return EventRule(
            on=on,
            off=min(on, off),
            min_steps=ceil(self._size * _USUAL_MIN_SHARE * 2.0**min_steps),
            hold_steps=int(min(self._size, self._pause) * _USUAL_HOLD_SHARE * 2.0**hold_steps),
        )

    def cost(self, moves: _Moves) -> float:
        """Cost a rule at three levels, since on new recordings the model is more sure, or less."""
        level, *rest = moves
        return fmean(self._costs(self.rule((level + shift, *rest))) for shift in (-1, 0, 1))

    def _run(self, rule: EventRule) -> float:
        log = EventLog(Detector([""], {"": rule}), [len(self._values)])
        most = _HOPELESS_RATIO * max(len(self._true), _FEWEST_EVENTS_A_CLASS)
        for start in range(0, len(self._values), _PIECE_STEPS):
            log.add(self._values[start : start + _PIECE_STEPS])
            if len(log.reported("")) > most:
                return most * len(self._values) / min(start + _PIECE_STEPS, len(self._values))
        matches = match(self._true, log.reported(""))
        late = np.minimum(matches.delays / matches.lengths[matches.found], 1).sum()
        return float(
            _MISS * (len(self._true) - len(matches.found))
            + matches.false_alarms
            + matches.repeats
            + late
            + matches.false_steps / matches.lengths.mean()
        )
