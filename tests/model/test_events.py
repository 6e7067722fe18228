"""The detector, against a reference that takes one point at a time."""

import json
from itertools import pairwise

import numpy as np
import pytest
from pydantic import TypeAdapter

from tcn_model.runtime.events import Detector, OpenEvents, step_all
from tcn_model.spec import EventRule

CLASSES = ("calm", "leak", "jam")
STATE = TypeAdapter(OpenEvents)


def reference_events(rules, probabilities, hop):
    events, under_way = [], {}
    for index, row in enumerate(probabilities.tolist()):
        offset, ends, starts = (index + 1) * hop, [], []
        for label, value in zip(CLASSES, row, strict=True):
            if (rule := rules.get(label)) is None:
                continue
            if label not in under_way and value >= rule.on:
                under_way[label] = {"start": offset - hop, "peak": value, "told": False}
            if (event := under_way.get(label)) is None:
                continue
            if value >= rule.off:
                event.update(last=offset, peak=max(event["peak"], value))
                if not event["told"] and offset - event["start"] >= rule.min_steps:
                    event["told"] = True
                    starts.append(("start", label, event["start"], None, offset, event["peak"]))
            elif not event["told"]:
                del under_way[label]
            elif offset - event["last"] > rule.hold_steps:
                ends.append(("end", label, event["start"], event["last"], offset, event["peak"]))
                del under_way[label]
        events += ends + starts
    return events


def as_tuples(events):
    return [tuple(vars(event).values()) for event in events]


def random_case(random):
    rules = {}
    for label in random.permutation(CLASSES)[: random.integers(1, 4)].tolist():
        off, on = sorted(random.integers(1, 9, 2) / 8)
        least, hold = random.choice([1, 1, 2, 5, 12]), random.choice([0, 0, 1, 4, 15])
        rules[label] = EventRule(on=on, off=off, min_steps=least, hold_steps=hold)
    # Eighths, so that many fall exactly on a threshold.
    levels = random.integers(0, 9, (40, len(CLASSES))) / 8
    probabilities = levels.repeat(random.integers(1, random.choice([2, 4, 12]), 40), axis=0)
    return rules, probabilities.astype(np.float32), int(random.choice([1, 1, 3, 7]))


@pytest.mark.parametrize("seed", range(4))
def test_events_are_the_same_for_any_chunking_and_resume(seed):
    random, total = np.random.default_rng(seed), 0
    for _ in range(100):
        rules, probabilities, hop = random_case(random)
        detector, expected = (
            Detector(CLASSES, rules, hop),
            reference_events(rules, probabilities, hop),
        )
        assert as_tuples(detector.events(probabilities)) == expected

        steps = len(probabilities) * hop
        cuts = random.integers(0, steps, random.choice([3, 30, 200])).tolist()
        state, events = (), []
        for offset, end in pairwise(sorted({0, *cuts, steps})):
            points, chunk = detector.points(offset, end), probabilities[offset // hop : end // hop]
            after, new = detector.step(state, points, chunk)
            (together,) = step_all([detector], [state], [points], [chunk])
            assert together == (after, new)
            sent = json.dumps([vars(event) for event in reversed(after)])
            state = detector.restore(STATE.validate_json(sent), end)
            assert state == after
            events += new
        assert as_tuples(events) == expected
        total += len(expected)
    assert total > 500
