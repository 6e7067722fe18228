"""Event scores, against a reference that compares every reported event with every true one."""

from itertools import groupby, pairwise
from math import ceil

import numpy as np
import pytest

from tcn_model.data.labels import Labels
from tcn_model.scoring.event_scores import EventLog
from tcn_model.spec import EventRule
from tcn_model.streams.detector import Detector
from tests.streams.test_events import CLASSES, random_case, reference_events


def reference_counts(label, holds, events):
    """For one recording."""
    runs = [list(run) for held, run in groupby(range(len(holds)), holds.__getitem__) if held]
    ends = {start: end for kind, name, start, end, *_ in events if (kind, name) == ("end", label)}
    delays, false, repeats, false_steps = {}, 0, 0, 0
    for kind, name, start, _, offset, _ in events:
        if (kind, name) != ("start", label):
            continue
        covered = set(range(start, ends.get(start, len(holds))))
        false_steps += sum(not holds[step] for step in covered)
        timely = (run for run in runs if run[0] - start <= ceil(len(run) / 4))
        if (run := next(filter(covered.intersection, timely), None)) is None:
            false += 1
        elif run[0] in delays:
            repeats += 1
        else:
            delays[run[0]] = max(0, offset - 1 - run[0])
    return np.array([len(runs), len(delays), sum(delays.values()), false, repeats, false_steps])


@pytest.mark.parametrize("seed", range(3))
def test_the_counts_are_the_references_however_the_probabilities_are_cut(seed):
    random, totals = np.random.default_rng(seed), 0
    for _ in range(40):
        rules, _, hop = random_case(random)
        # Each recording ends calm, so that the reference need not end the events under way.
        recordings = [np.pad(random_case(random)[1], [(0, 16), (0, 0)]) for _ in range(3)]
        lengths = [hop * len(one) for one in recordings]
        codes = random.integers(0, 3, sum(lengths)).repeat(random.integers(1, 30, sum(lengths)))
        truth = Labels(CLASSES, codes[: sum(lengths)], per_step=True)
        log, joined = EventLog(Detector(CLASSES, rules, hop), lengths), np.concatenate(recordings)
        for piece in np.split(joined, np.sort(random.integers(0, len(joined), 5))):
            log.add(piece)

        for label, ours in log.scores(truth, None).per_class.items():
            holds = (truth.codes == CLASSES.index(label)).tolist()
            expected = sum(
                reference_counts(label, holds[start:end], reference_events(rules, one, hop))
                for one, (start, end) in zip(
                    recordings, pairwise(np.cumsum([0, *lengths])), strict=True
                )
            )
            delay = ours.delay.mean * ours.found if ours.delay else 0
            counts = [ours.count, ours.found, delay, ours.false_alarms, ours.repeats]
            assert [*counts, ours.false_steps] == pytest.approx(expected.tolist())
            totals += expected
    assert totals.min() > 20


def scores_of(truth, shown):
    """Each is a string of 0 and 1 for each recording."""
    codes, values = (np.array(list("".join(one)), int) for one in (truth, shown))
    detector = Detector(("calm", "leak"), {"leak": EventRule(on=0.8, off=0.5)})
    log = EventLog(detector, list(map(len, truth)))
    log.add(np.eye(2, dtype=np.float32)[values])
    return log.scores(Labels(("calm", "leak"), codes, per_step=True), None)


def test_an_alarm_that_is_always_on_finds_nothing():
    scores = scores_of(["0000111100001111"], ["1" * 16])
    assert (scores.count, scores.found, scores.false_alarms, scores.false_steps) == (2, 0, 1, 8)


def test_no_event_runs_on_into_the_next_recording():
    scores = scores_of(["0011", "1100"], ["0001", "1110"])
    assert (scores.count, scores.found, scores.delay.mean, scores.false_steps) == (2, 2, 0.5, 1)
