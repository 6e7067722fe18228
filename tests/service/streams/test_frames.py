"""Served streams of models that run on frames, with and without a store."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.cluster import Replica
from benchmarks.commands import TCN
from tests.processes import run
from tests.service.calls import client_of
from tests.service.checks import assert_problem

FRAMED = ["frames-pooled", "frames-last", "frames-steps"]
EVENTS = {"on": 0.4, "off": 0.3}


@pytest.fixture
def server(either_server):
    return either_server


def values(reply):
    return list(reply["probabilities"].values())


@pytest.mark.parametrize("name", FRAMED)
def test_frames_count_from_a_restart_and_a_resumed_stream_keeps_them(client, case_named, name):
    case, path = case_named(name), f"{name}/streams/framed"
    steps, window = case.signal(np.random.default_rng(0), 900), client.put(path).json()["window"]
    origin = offset = 1001  # where no frame of a stream from 0 would begin
    for size in [3, 1, 1, 30, 301, 2, 1, 200, 1, 1, 1, 1, 5]:
        chunk = case.as_json(steps[offset - origin :][:size])
        reply = client.post(path, json={"steps": chunk, "offset": offset, "hole": "restart"}).json()
        offset += size
        assert reply["start"] == origin + case.start_at(offset - origin, window)
        assert_allclose(values(reply), case.expected_at(steps, offset - origin, window), atol=1e-4)
        saved = client.get(path, params={"history": True}).json()
        assert (saved["start"], len(saved["history"])) == (reply["start"], offset - reply["start"])
        assert client.put(path, json=saved).status_code == 200
        if size in (1, 200):
            client.delete(path)
            assert_allclose(values(client.put(path, json=saved).json()), values(reply), atol=1e-4)
    client.delete(path)


def test_a_window_must_hold_a_frame(client):
    reply = client.put("frames-pooled/streams/narrow", json={"window": 7})
    assert_problem(reply, 422, "at least a frame, 8 steps")


def test_delayed_answers_and_events_outlive_a_crash(empty_store, case_named, tmp_path):
    case, path = case_named("frames-steps"), "/v1/models/frames-steps/streams/delayed"
    steps, delay = case.signal(np.random.default_rng(1), 600), case.description.delay
    replies = []
    for ends in ([0, 2, 7, 8, 301], [301, 302, 303, 450, 600]):
        with Replica(tmp_path, case.path, empty_store) as replica, client_of(replica.ready()) as to:
            to.put(path, json={"events": EVENTS})
            for start, end in pairwise(ends):
                body = {"steps": case.as_json(steps[start:end]), "offset": start, "every": 1}
                replies.append(to.post(path, json=body).json())
            body = {"sequences": [case.as_json(steps)], "events": EVENTS}
            [batch] = to.post("/v1/models/frames-steps/predict", json=body).json()["predictions"]
    assert [reply["step"] for reply in replies] == [0, 1, 2, 295, 296, 297, 444, 594]
    traces = np.hstack([values(reply["trace"]) for reply in replies])
    assert_allclose(traces[:, delay:], np.array(values(batch))[:, :-delay], atol=1e-4)
    events = [one | {"peak": 0} for reply in replies for one in reply["events"]]
    assert events == [one | {"peak": 0} for one in batch["events"]]
    assert len(events) > 4


def test_every_thins_a_batch_to_the_steps_of_a_trace(server_in_memory, case_named):
    case, client = case_named("frames-steps"), client_of(server_in_memory)
    sequences = [case.signal(np.random.default_rng(2), length) for length in (30, 3)]
    body = {"sequences": list(map(case.as_json, sequences)), "every": 7, "top_k": 3}
    with client:
        long, short = client.post("/v1/models/frames-steps/predict", json=body).json()[
            "predictions"
        ]
        assert_problem(client.post("/v1/models/frames-pooled/predict", json=body), 422, "every")
    assert (long["steps"], short["steps"], short["labels"]) == ([6, 13, 20, 27], [], [])
    by_class = [long["probabilities"][name] for name in case.description.classes]
    assert_allclose(np.transpose(by_class), case.expected(sequences[0])[6::7], atol=1e-4)


def test_the_command_gives_a_delayed_answer_its_own_step_and_time(server_in_memory):
    rows = "time,x,y,z\n" + "".join(f"{100 + step},1,2,3\n" for step in range(9))
    done = run(TCN, "stream", server_in_memory.url, "frames-steps", input=rows)
    header, *lines = (line.split(",")[:3] for line in done.stdout.splitlines())
    assert header == ["time", "offset", "step"]
    assert lines[5:] == [[str(100 + step), str(step + 6), str(step)] for step in range(4)]
