"""Events, warnings and withheld labels in served streams."""

import asyncio
import json
import re
from itertools import pairwise

import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

from benchmarks.cluster import Replica
from tcn_model.spec import EventRule
from tcn_model.streams.events import EventOptions
from tests.architectures import CLASSES
from tests.service.checks import assert_problem, id_of, open_stream
from tests.service.in_process import InProcess
from tests.service.streams.fleet.pumps import outline, readings, write_pump
from tests.streams.test_events import reference_events

FIELDS = ("type", "label", "start", "end", "offset", "peak")


def lively_rule(probabilities, random):
    """A class, and thresholds that it often crosses and never comes within rounding of."""
    column = int(probabilities.std(axis=0).argmax())
    values = np.sort(probabilities[:, column])
    thresholds = []
    for part in np.array_split(values, 5)[2:4]:
        widest = np.diff(part).argmax()
        thresholds.append(float(part[widest : widest + 2].mean()))
    least, hold = random.integers(1, 3), random.integers(0, 3)
    rule = EventRule(off=thresholds[0], on=thresholds[1], min_steps=least, hold_steps=hold)
    return CLASSES[column], rule


def expected_events(case, steps, window, hop, random):
    """Options for events, and what a step-by-step reference makes of torch's answers with them."""
    offsets = range(hop, len(steps) + 1, hop)
    probabilities = np.array([case.expected_at(steps, at, window) for at in offsets])
    label, rule = lively_rule(probabilities, random)
    events = reference_events({label: rule}, probabilities, hop, CLASSES)
    assert len(events) >= 4
    return {"classes": [label], **rule.model_dump()}, events


def assert_events(got, expected):
    got = [tuple(event[field] for field in FIELDS) for event in got]
    assert [event[:-1] for event in got] == [event[:-1] for event in expected]
    assert [event[-1] for event in got] == pytest.approx([e[-1] for e in expected], abs=1e-4)


def socket_of(server, path):
    return connect(f"ws://127.0.0.1:{server.port}/v1/models{path}/ws")


@pytest.mark.parametrize(("name", "hop"), [("steps-wide", 4), ("last-gaps", 1), ("pooled", 2)])
def test_events_are_the_same_for_any_chunking_retry_and_resume(
    server, client, case_named, name, hop
):
    case, random = case_named(name), np.random.default_rng(0)
    steps = np.concatenate([case.signal(random, 30) for _ in range(8)])
    window = client.get(f"/{name}").json()["window"]
    spacing = 1 if name == "steps-wide" else hop  # a per-step model's events take every step
    events, expected = expected_events(case, steps, window, spacing, random)
    options = {"events": events, "hop": hop}
    batch = client.post(f"/{name}/predict", json={"sequences": [case.as_json(steps)], **options})
    assert_events(batch.json()["predictions"][0]["events"], expected)

    def alone(path, body):
        return client.post(path, json=body).json()

    def among_many(path, body):
        chunks = [{"stream": id_of(path), **body}]
        return client.post(f"/{name}/streams", json={"chunks": chunks}).json()["results"][0]

    def in_a_frame(path, body):
        with socket_of(server, path) as socket:
            socket.recv()
            socket.send(json.dumps(body))
            return json.loads(socket.recv())

    for pieces in (1, 6, 60):
        path, got = open_stream(client, name, **options), []
        cuts = random.integers(len(steps), size=pieces - 1).tolist()
        for start, end in pairwise(sorted({0, *cuts, len(steps)})):
            body = {"offset": start, "steps": case.as_json(steps[start:end])}
            body |= {"every": int(random.integers(1, 6))} if random.random() < 0.3 else {}
            send, again = random.choice([alone, among_many, in_a_frame], 2)
            reply = send(path, body)
            got += reply["events"]
            if (fate := random.random()) < 0.3:
                assert again(path, body) == reply
            elif fate < 0.45:
                saved = client.get(path, params={"history": True}).json()
                path = open_stream(client, name, **saved)
            elif fate < 0.6:  # the server has lost it, and the client has only the last reply
                client.delete(path)
                kept = {
                    key: reply.get(key) for key in ("version", "start", "offset", "open_events")
                }
                history = case.as_json(steps[reply["start"] : end])
                path = open_stream(client, name, history=history, **kept, **options)
        assert_events(got, expected)


def test_replicas_that_die_before_they_reply_neither_lose_nor_repeat_an_event(
    case_named, empty_store
):
    case, random = case_named("steps-wide"), np.random.default_rng(1)
    steps = np.concatenate([case.signal(random, 30) for _ in range(6)])
    options, expected = expected_events(case, steps, len(steps), 1, random)

    async def scenario():
        async with (
            InProcess(case.path, state_url=empty_store.url) as here,
            InProcess(case.path, state_url=empty_store.url) as there,
        ):
            await here.open("a", events=EventOptions(**options))
            got, cuts = [], random.integers(len(steps), size=50).tolist()
            for start, end in pairwise(sorted({0, *cuts, len(steps)})):
                first, second = random.permutation([here, there])
                reply = await first.append("a", steps[start:end], start)
                if random.integers(2):
                    reply = await second.append("a", steps[start:end], start)
                got += map(vars, reply["events"])
            assert_events(got, expected)

    asyncio.run(scenario())


def test_a_server_that_is_killed_mid_event_tells_of_its_start_and_its_end_once(
    tmp_path, empty_store
):
    steps, events, unanswered = readings(".LLLL.L...JJ"), [], None
    replica = Replica(tmp_path, write_pump(tmp_path / "pump.onnx"), empty_store)
    stream = f"{replica.url}/v1/models/pump/streams/a"
    for start, end in [(0, 2), (2, 6), (6, 12)]:
        body = {"offset": start, "steps": steps[start:end]}
        with replica:  # killed as this ends, with a reply that the client never got
            replica.ready()
            if unanswered:
                events += httpx.post(stream, json=unanswered).json()["events"]
            else:
                httpx.put(stream)
            last = httpx.post(stream, json=body).json()
        unanswered = body
    assert outline(events + last["events"]) == [
        ("start", "leak", 1, None),
        ("end", "leak", 1, 7),
        ("start", "jam", 10, None),
    ]


def test_a_models_own_rules_are_on_by_default_and_a_repeat_is_counted_once(server, client):
    def counted():
        text = client.get(f"{server.url}/metrics").text
        return sum(map(float, re.findall(r'tcn_events_total\{.*"pump".*\} (\S+)', text)))

    body, before = {"offset": 0, "steps": readings("..LLL.L..J.JJ")}, counted()
    path = open_stream(client, "pump")
    for _ in range(2):
        reply = client.post(path, json=body).json()
    assert outline(reply["events"]) == [
        ("start", "leak", 2, None),
        ("end", "leak", 2, 7),
        ("start", "jam", 11, None),
    ]
    assert counted() == before + 2
    closed = client.delete(path).json()
    assert ([one["label"] for one in closed["open_events"]], "events" in closed) == (["jam"], False)
    assert "events" not in client.post(open_stream(client, "pump", events=False), json=body).json()


def test_a_socket_that_missed_replies_catches_up_from_its_first_message(server, client):
    path = open_stream(client, "pump")
    told = client.post(path, json={"steps": readings("LL.." * 20 + "JJ")}).json()["events"]
    with socket_of(server, path) as socket:
        first = json.loads(socket.recv())
        socket.send(np.float32(readings("..")).tobytes())
        assert outline(json.loads(socket.recv())["events"]) == [("end", "jam", 80, 82)]
    assert first["recent_events"] == told[-32:]
    assert [one for one in told if one["offset"] > first["recent_events_since"]] == told[-32:]
    assert first["open_events"][0]["label"] == "jam"


def test_warnings_follow_the_input_across_chunks_retries_and_a_resume(client):
    def causes(reply):
        return [(one["cause"], one["channel"]) for one in reply.get("warnings", [])]

    path = open_stream(client, "pump")
    assert "warnings" not in client.post(path, json={"steps": readings("....")}).json()
    body = {"offset": 4, "steps": [[40, 0]]}
    assert causes(reply := client.post(path, json=body).json()) == [("out_of_range", "flow")]
    assert client.post(path, json=body).json() == reply
    resumed = open_stream(client, "pump", **client.get(path, params={"history": True}).json())
    assert client.get(resumed).json()["warnings"] == reply["warnings"]

    frozen = [[flow, 0.5] for flow, _ in readings("." * 12)]
    replies = [client.post(path, json={"steps": [step]}).json() for step in frozen]
    assert [causes(reply) for reply in replies] == [[]] * 10 + [[("stuck", "torque")]] * 2
    assert causes(client.post(path, json={"steps": readings(".")}).json()) == []

    for rate, expected in [(50, []), (100, [("sample_rate", None)])]:
        path = open_stream(client, "pump", sample_rate=rate)
        assert causes(client.post(path, json={"steps": readings(".")}).json()) == expected


def test_a_doubtful_label_is_withheld_in_answers_traces_and_statuses(client):
    path = open_stream(client, "pump", min_confidence=0.9)
    reply = client.post(path, json={"steps": readings("L?"), "every": 1}).json()
    assert (reply["label"], reply["trace"]["labels"]) == (None, ["leak", None])
    assert reply["confidence"] == pytest.approx(1 / 3, abs=0.03)
    resumed = open_stream(client, "pump", **client.get(path, params={"history": True}).json())
    assert client.get(resumed).json()["label"] is None
    assert client.post(resumed, json={"steps": readings("J")}).json()["label"] == "jam"


LEAK = {"label": "leak", "start": 0, "peak": 0.9, "confirmed": True}
RESUME = {"offset": 1, "history": [[0, 0]]}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"events": {"classes": ["fire"]}}, "events.classes"),
        ({"events": {"on": 0.2, "off": 0.6}}, "at or below"),
        ({"events": []}, "expected true, false"),
        ({"min_confidence": 2}, "min_confidence"),
        ({"start": 2, "offset": 1}, "start: expected at most"),
        (RESUME | {"open_events": [LEAK | {"start": 1}]}, "open_events[0]"),
        (RESUME | {"open_events": [{"label": "leak"}]}, "open_events[0].start"),
        (RESUME | {"open_events": [LEAK], "events": False}, "events are off"),
    ],
)
def test_bad_options_open_nothing(client, body, words):
    assert_problem(client.put("/pump/streams/refused", json=body), 422, words)
    assert_problem(client.get("/pump/streams/refused"), 404)


def test_a_put_must_agree_about_options_and_events(client):
    path = open_stream(client, "pump", **RESUME, open_events=[LEAK], min_confidence=0.5)
    for agrees in ({"events": True}, {"open_events": [LEAK], "start": 0}, {"min_confidence": 0.5}):
        assert client.put(path, json=agrees).status_code == 200
    others = [{"events": False}, {"open_events": []}, {"min_confidence": 0.6}, {"sample_rate": 9}]
    for disagrees in others:
        assert_problem(client.put(path, json=disagrees), 409, next(iter(disagrees)))


def test_a_chunk_whose_events_would_run_too_many_windows_is_refused(client):
    path = open_stream(client, "pooled", window=2000, events=True)
    assert_problem(client.post(path, json={"steps": [[1, 2, 3]] * 2001}), 422, "at most 1000")
    assert client.get(path).json()["offset"] == 0


def test_a_flood_of_events_is_refused_whole(client):
    path = open_stream(client, "pump")
    flood = client.post(path, json={"steps": readings("LL.." * 5001)})
    assert_problem(flood, 422, "at most 10,000")
    reply = client.post(path, json={"offset": 0, "steps": readings("JJ")}).json()
    assert outline(reply["events"]) == [("start", "jam", 0, None)]


def test_a_sequence_under_v2_returns_its_events(server):
    def infer(pattern, **parameters):
        steps = readings(pattern)
        tensor = {
            "name": "sequences",
            "shape": [1, len(steps), 2],
            "datatype": "FP32",
            "data": [steps],
        }
        body = {"inputs": [tensor], "parameters": {"sequence_id": "eventful", **parameters}}
        return httpx.post(f"{server.url}/v2/models/pump/infer", json=body).json()["parameters"]

    first, last = infer(".LLL", sequence_start=True), infer("...", sequence_end=True)
    assert outline(json.loads(first["events"])) == [("start", "leak", 1, None)]
    assert [one["label"] for one in json.loads(first["open_events"])] == ["leak"]
    assert outline(json.loads(last["events"])) == [("end", "leak", 1, 4)]
    assert "open_events" not in last
