"""Devices that lose steps, and say so."""

import numpy as np
import pytest

from tests.service.checks import assert_answer, assert_problem, id_of, open_stream
from tests.service.streams.fleet.pumps import outline, readings


@pytest.mark.parametrize("name", ["steps-wide", "last-gaps", "pooled"])
def test_after_any_holes_the_answer_is_the_batch_answer_from_start(client, case_named, name):
    case, random = case_named(name), np.random.default_rng(0)
    path, takes_gaps = open_stream(client, name), case.description.gaps
    window = client.get(path).json()["window"]
    steps, offset, origin, taken = case.signal(random, 60 * window), 0, 0, set()
    for turn in range(40):
        lost = int(random.choice([0, 0, 1, 3, window - 1, window, window + 5]))
        choice = random.choice(["auto", "restart", "gaps"][: 2 + takes_gaps])
        start, end = offset + lost, offset + lost + int(random.choice([1, 2, window // 2]))
        body = {
            "offset": start,
            "steps": case.as_json(steps[start:end]),
            "hole": choice,
            "every": 2,
        }
        reply = client.post(path, json=body).json()
        assert client.post(path, json=body).json() == reply

        is_gaps = choice == "gaps" or (choice == "auto" and takes_gaps and lost < window)
        hole = {"start": offset, "end": start, "taken_as": "gaps" if is_gaps else "restart"}
        assert reply.get("hole") == (hole if lost else None)
        if lost:
            steps[offset:start], origin = np.nan, origin if is_gaps else start
            taken.add(hole["taken_as"])
        offset = end
        assert (reply["start"], reply["offset"]) == (max(origin, end - window), end)
        assert_answer(reply, case.expected_at(steps[origin:], end - origin, window))
        trace = reply["trace"]
        assert trace["offsets"] == [at for at in range(start + 1, end + 1) if at % 2 == 0]
        if trace["offsets"]:
            expected = case.expected_at(steps[origin:], trace["offsets"][0] - origin, window)
            first = [column[0] for column in trace["probabilities"].values()]
            assert first == pytest.approx(expected, abs=1e-4)
        if turn % 5 == 0:
            path = open_stream(client, name, **client.get(path, params={"history": True}).json())
    assert len(taken) == 1 + takes_gaps


def test_events_run_through_short_gaps_as_they_do_in_a_batch(client, case_named):
    case, options = case_named("steps-wide"), {"events": {"on": 0.4, "off": 0.35}}
    steps = case.signal(np.random.default_rng(0), 90)
    steps[40:43] = np.nan
    path, events = open_stream(client, "steps-wide", **options), []
    for start, end in [(0, 40), (43, 90)]:
        body = {"offset": start, "steps": case.as_json(steps[start:end]), "hole": "gaps"}
        events += client.post(path, json=body).json()["events"]
    batch = client.post("/steps-wide/predict", json={"sequences": [case.as_json(steps)], **options})
    assert outline(events) == outline(batch.json()["predictions"][0]["events"]) != []


def test_a_restart_ends_the_events_under_way_and_tells_of_it_once(client):
    path = open_stream(client, "pump")
    client.post(path, json={"steps": readings(".LLL")})
    body = {"offset": 2**52, "steps": readings("LL"), "hole": "auto"}
    reply = client.post(path, json=body).json()
    assert outline(reply["events"]) == [("end", "leak", 1, 4), ("start", "leak", 2**52, None)]
    assert min(event["offset"] for event in reply["events"]) > 4
    assert client.post(path, json=body).json() == reply
    assert client.get(path).json()["recent_events"][1:] == reply["events"]
    after = client.post(path, json={"steps": readings("L")}).json()
    assert (after["events"], "hole" in after) == ([], False)


def test_a_hole_is_never_assumed_and_a_refused_one_changes_nothing(client):
    path, step = open_stream(client, "pump"), readings("L")
    client.post(path, json={"steps": readings("LL")})
    before = client.get(path).json()
    assert_problem(client.post(path, json={"offset": 5, "steps": step}), 409, "`hole`")
    assert_problem(client.post(path, json={"offset": 1, "steps": step, "hole": "auto"}), 409)
    gaps = client.post(path, json={"offset": 5, "steps": step, "hole": "gaps"})
    assert_problem(gaps, 422, "trained without gaps")
    chunks = [
        {"stream": id_of(path), "offset": 2, "steps": [[1]]},
        {"stream": id_of(path), "offset": 3, "steps": step, "hole": "auto"},
    ]
    results = client.post("/pump/streams", json={"chunks": chunks}).json()["results"]
    assert [result["status"] for result in results] == [422, 409]
    assert client.get(path).json() == before
