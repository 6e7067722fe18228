"""The detector, against a reference that takes one point at a time."""

import json
from itertools import pairwise

import numpy as np
import pytest
from pydantic import TypeAdapter

import tcn_model
from tcn_model.errors import InputError
from tcn_model.spec import Description, EventRule
from tcn_model.streams.detector import Detector
from tcn_model.streams.events import EventOptions, OpenEvent, OpenEvents, cut_short
from tests.linear_models import write_linear_model

CLASSES = ("calm", "leak", "jam")
STATE = TypeAdapter(OpenEvents)


def reference_events(rules, probabilities, hop, classes=CLASSES):
    events, under_way = [], {}
    for index, row in enumerate(probabilities.tolist()):
        offset, ends, starts = (index + 1) * hop, [], []
        for label, value in zip(classes, row, strict=True):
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
            sent = json.dumps([vars(event) for event in reversed(after)])
            state = detector.restore(STATE.validate_json(sent), end)
            assert state == after
            events += new
        assert as_tuples(events) == expected
        total += len(expected)
    assert total > 500


@pytest.mark.parametrize(
    ("reduction", "options"),
    [("none", {}), ("last", {"hop": 2}), ("mean", {"window": 5}), ("max", {"window": 9, "hop": 4})],
)
def test_a_stream_in_any_chunks_reports_the_batchs_events(tmp_path, reduction, options):
    rules = dict.fromkeys(CLASSES[1:], EventRule(on=0.8, off=0.4, min_steps=3, hold_steps=2))
    description = Description(classes=CLASSES, channels=CLASSES, events=rules)
    model = tcn_model.load(
        write_linear_model(tmp_path / "m.onnx", description, np.eye(3), reduction)
    )
    random = np.random.default_rng(0)
    steps = random.normal(4 * np.eye(3)[random.integers(0, 3, 250).repeat(10)])
    hop, window = options.get("hop", 1), options.get("window", 1)
    windows = [steps[max(0, end - window) : end] for end in range(hop, len(steps) + 1, hop)]
    probabilities = np.vstack([answer.values for answer in model.predict(windows, events=False)])
    expected = reference_events(rules, probabilities, hop)
    assert len(expected) > 80

    found = [model.predict([steps], events=True, **options)[0].events]
    for count in (2, 40, 1000):
        cuts = np.unique(random.integers(1, len(steps), count))
        stream = model.stream(events=True, **options)
        found.append([one for chunk in np.split(steps, cuts) for one in stream.push(chunk).events])
    for events in found:
        assert as_tuples(events) == [
            (*one[:-1], pytest.approx(one[-1], abs=1e-4)) for one in expected
        ]


LEAKS = Detector(CLASSES, {"leak": EventRule(on=0.8, off=0.5, min_steps=2, hold_steps=1)})


def leaking(*values):
    return np.array([[0, value, 0] for value in values], np.float32)


@pytest.mark.parametrize(
    ("values", "spans"), [((0, 1, 1, 1), [(1, 4)]), ((0, 1, 1, 0), [(1, 3)]), ((0, 0, 0, 1), [])]
)
def test_a_break_in_the_history_ends_only_the_events_that_were_reported(values, spans):
    state, _ = LEAKS.step((), LEAKS.points(0, 4), leaking(*values))
    assert [(event.start, event.end) for event in cut_short(state, 4)] == spans


def test_a_flood_of_events_is_refused():
    flood = leaking(*[1, 1, 0, 0] * 50)
    assert len(LEAKS.events(flood, most=100)) == 100
    with pytest.raises(InputError, match="at most 99"):
        LEAKS.events(flood, most=99)


@pytest.mark.parametrize(
    "state",
    [
        [OpenEvent("jam", 3, 0.9, True)],
        [OpenEvent("leak", 3, 0.9, True)] * 2,
        [OpenEvent("leak", 10, 0.9, True)],
        [OpenEvent("leak", 3, 0.9, False, below_since=5)],
        [OpenEvent("leak", 3, 0.9, True, below_since=3)],
        [OpenEvent("leak", 3, 0.9, True, below_since=10)],
    ],
)
def test_a_state_that_no_stream_could_be_in_is_refused(state):
    with pytest.raises(InputError, match="open_events"):
        LEAKS.restore(state, offset=10)


@pytest.mark.parametrize(
    ("given", "on", "off"),
    [({"on": 0.9}, 0.9, 0.5), ({"on": 0.3}, 0.3, 0.3), ({"off": 0.9}, 0.9, 0.9)],
)
def test_one_threshold_pushes_the_other_along(given, on, off):
    rule = EventOptions(**given).applied_to(LEAKS.rules["leak"])
    assert rule == EventRule(on=on, off=off, min_steps=2, hold_steps=1)
