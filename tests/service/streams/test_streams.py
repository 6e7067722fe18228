from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.service.checks import assert_answer, assert_problem, id_of, open_stream

STEP = [[1, 2, 3]]


@pytest.fixture
def server(either_server):
    return either_server


def test_a_stream_gives_the_batch_answer_and_resumes_under_another_id(client, case):
    random = np.random.default_rng(0)
    steps, name = case.signal(random, 400), case.path.stem
    path, offset = open_stream(client, name), 0
    window = client.get(f"/{name}").json()["window"]
    for turn, size in enumerate([1, 1, 7, 1, 20, 1, 2, 200, 1, 3, 1]):
        if turn % 3 == 0:
            saved = client.get(path, params={"history": True}).json()
            assert len(saved["history"]) == offset - case.start_at(offset, window)
            path = open_stream(client, name, **saved)
        body = {"offset": offset, "steps": case.as_json(steps[offset : offset + size])}
        reply = client.post(path, json=body).json()
        offset += size
        assert (reply["start"], reply["offset"]) == (case.start_at(offset, window), offset)
        assert_answer(reply, case.expected_at(steps, offset, window))
    assert_answer(client.delete(path).json(), case.expected_at(steps, offset, window))


def test_a_new_stream_has_no_label_and_an_expiry(client):
    state = client.get(open_stream(client, "pooled", window=5)).json()
    assert (state["offset"], state["label"], state["window"]) == (0, None, 5)
    assert datetime.fromisoformat(state["expires_at"]) > datetime.now(UTC)


def test_an_exact_repeat_gets_its_reply_and_any_other_offset_a_conflict(client):
    path = open_stream(client, "pooled")
    client.post(path, json={"offset": 0, "steps": STEP})
    last = {"offset": 1, "steps": STEP * 2}
    reply = client.post(path, json=last).json()
    assert client.post(path, json=last).json() == reply
    for wrong in ({"offset": 0, "steps": STEP}, last | {"steps": STEP}, last | {"offset": 4}):
        assert assert_problem(client.post(path, json=wrong), 409)["expected_offset"] == 3
    assert client.get(path).json()["offset"] == 3


def test_racing_retries_apply_once_and_racing_appends_all_apply(client, case_named):
    path = open_stream(client, "pooled")
    with ThreadPoolExecutor(16) as pool:
        retries = pool.map(
            lambda _: client.post(path, json={"offset": 0, "steps": STEP}), range(16)
        )
        assert {reply.json()["offset"] for reply in retries} == {1}
        appends = pool.map(lambda n: client.post(path, json={"steps": [[n / 9, 0, 0]]}), range(32))
        replies = [reply.json() for reply in appends]
    assert sorted(reply["offset"] for reply in replies) == list(range(2, 34))
    steps = np.float32(client.get(path, params={"history": True}).json()["history"])
    for reply in replies:
        assert_answer(reply, case_named("pooled").expected(steps[: reply["offset"]]))


def test_a_stream_that_is_not_open_never_starts_by_itself(client):
    path = open_stream(client, "pooled")
    assert client.delete(path).status_code == 200
    assert client.delete(path).status_code == 204
    assert_problem(client.post(path, json={"steps": STEP}), 404, "not open")
    assert_problem(client.get(path), 404, "not open")


def test_an_id_that_is_opened_again_starts_afresh(client, case_named):
    path = open_stream(client, "last")
    client.post(path, json={"steps": [[9, 9, 9]]})
    client.delete(path)
    client.put(path, json={"offset": 1, "history": STEP})
    reply = client.post(path, json={"steps": STEP}).json()
    assert_answer(reply, case_named("last").expected(np.float32(STEP * 2)))


def test_a_put_that_agrees_changes_nothing_and_one_that_disagrees_is_a_conflict(client):
    path = open_stream(client, "pooled", window=4)
    client.post(path, json={"steps": STEP})
    state = client.get(path).json()
    for agrees in (None, {"window": 4}, {"offset": 1, "history": STEP}):
        response = client.put(path, json=agrees)
        assert (response.status_code, response.json()) == (200, state)
    others = [{"window": 5}, {"hop": 2}, {"offset": 0}, {"version": "0"}, {"history": [[0, 0, 0]]}]
    for disagrees in others:
        assert_problem(client.put(path, json=disagrees), 409, next(iter(disagrees)))


@pytest.mark.parametrize(
    ("model", "body", "status", "words"),
    [
        ("pooled", {"offset": 3, "history": STEP}, 422, "expected the last 3 steps"),
        ("pooled", {"offset": 1, "history": [[1, 2]]}, 422, "history[0]: expected 3"),
        ("pooled", {"version": "00000000"}, 409, "is not served"),
        ("pooled", {"window": 10**9}, 422, "at most 100000"),
        ("pooled", {"hop": 0}, 422, "hop"),
        ("pooled", {"windw": 3}, 422, "windw"),
        ("last", {"window": 9999}, 422, "the receptive field"),
        ("touchy", {"offset": 2, "history": [1e17, -1e17]}, 422, "history: the values overflow"),
    ],
)
def test_a_refused_put_opens_nothing(client, model, body, status, words):
    assert_problem(client.put(f"/{model}/streams/refused", json=body), status, words)
    assert_problem(client.get(f"/{model}/streams/refused"), 404)


@pytest.mark.parametrize("stream", ["x" * 129, "new%0Aline"])
def test_an_unfit_id_is_refused(client, stream):
    assert_problem(client.put(f"/pooled/streams/{stream}"), 422, "stream")


@pytest.mark.parametrize("name", ["pooled", "last", "steps"])
def test_a_hop_answers_only_when_it_is_reached(client, case_named, name):
    case = case_named(name)
    steps, path = case.signal(np.random.default_rng(1), 90), open_stream(client, name, hop=10)
    window, offset = client.get(path).json()["window"], 0
    for size, answered in [(4, 0), (6, 1), (9, 0), (2, 1), (35, 1), (1, 0), (3, 1), (1, 0)]:
        reply = client.post(path, json={"steps": steps[offset : offset + size].tolist()}).json()
        offset += size
        assert (reply["offset"], "label" in reply) == (offset, answered)
        latest = reply if answered else client.get(path).json()
        assert_answer(latest, case.expected_at(steps, offset, window))


@pytest.mark.parametrize("name", ["pooled", "last", "steps"])
def test_a_trace_holds_the_answer_at_each_multiple(client, case_named, name):
    case = case_named(name)
    steps, path = case.signal(np.random.default_rng(2), 200), open_stream(client, name)
    window = client.get(path).json()["window"]
    for start, end in [(0, 3), (3, 20), (20, 33), (33, 200)]:
        reply = client.post(path, json={"steps": steps[start:end].tolist(), "every": 5}).json()
        trace = reply["trace"]
        assert trace["offsets"] == [at for at in range(start + 1, end + 1) if at % 5 == 0]
        assert len(trace["labels"]) == len(trace["offsets"])
        for index, at in enumerate(trace["offsets"]):
            values = [column[index] for column in trace["probabilities"].values()]
            assert_allclose(values, case.expected_at(steps, at, window), atol=1e-4)
        assert_answer(reply, case.expected_at(steps, end, window))
    assert_problem(client.post(path, json={"steps": STEP * 10_001, "every": 1}), 422, "at most")


def test_many_chunks_each_succeed_or_fail_alone_and_in_order(client, case_named):
    first, second = (id_of(open_stream(client, "last")) for _ in range(2))
    chunks = [
        {"stream": first, "offset": 0, "steps": STEP},
        {"stream": second, "steps": [[1, "x", 3]]},
        {"stream": "unheard-of", "steps": STEP},
        {"stream": first, "offset": 1, "steps": [[4, 5, 6]]},
        {"stream": second, "offset": 5, "steps": STEP},
        {"steps": STEP},
        7,
        {"stream": second, "steps": STEP},
        {"stream": second, "offset": 0, "steps": STEP * 3},
    ]
    results = client.post("/last/streams", json={"chunks": chunks}).json()["results"]
    statuses = [result.get("status", 200) for result in results]
    assert statuses == [200, 422, 404, 200, 409, 422, 422, 409, 200]
    assert results[1]["detail"].startswith("chunks[1].steps[0][1]")
    assert "would have taken its place" in results[7]["detail"]
    assert (results[4]["stream"], results[4]["expected_offset"]) == (second, 0)
    assert_answer(results[3], case_named("last").expected(np.float32([*STEP, [4, 5, 6]])))
    assert_answer(results[8], case_named("last").expected(np.float32(STEP * 3)))


def test_large_chunks_for_many_streams_match_torch(client, case_named):
    case, random = case_named("last"), np.random.default_rng(3)
    signals = {id_of(open_stream(client, "last")): case.signal(random, 80) for _ in range(3)}
    chunks = [{"stream": one, "steps": steps.tolist()} for one, steps in signals.items()]
    results = client.post("/last/streams", json={"chunks": chunks}).json()["results"]
    for result, steps in zip(results, signals.values(), strict=True):
        assert_answer(result, case.expected(steps))


@pytest.mark.parametrize("bad", [[1e17, -1e17], [0, 1e38], [0, None], [0, "x"], [], [[0, 0]]])
def test_a_refused_chunk_changes_no_stream(client, bad):
    calm = [1e-25, -2e-25]
    streams = [id_of(open_stream(client, "touchy")) for _ in range(2)]

    def append(*chunks):
        body = [{"stream": one, "steps": steps} for one, steps in zip(streams, chunks, strict=True)]
        return client.post("/touchy/streams", json={"chunks": body}).json()["results"]

    def batch(steps):
        reply = client.post("/touchy/predict", json={"sequences": [steps]}).json()
        return list(reply["predictions"][0]["probabilities"].values())

    append(calm, calm)
    refused, neighbour = append(bad, calm)
    assert refused["status"] == 422
    assert_answer(neighbour, batch(calm * 2))
    recovered, _ = append(calm, calm)
    assert recovered["offset"] == 4
    assert_answer(recovered, batch(calm * 2))


def test_a_step_that_overflows_between_hops_is_refused_and_the_stream_goes_on(client):
    path = open_stream(client, "touchy", hop=3)
    assert client.post(path, json={"steps": [1]}).json()["offset"] == 1
    assert_problem(client.post(path, json={"steps": [1e15]}), 422, "overflow")
    reply = client.post(path, json={"steps": [1, 1]}).json()
    [batch] = client.post("/touchy/predict", json={"sequences": [[1, 1, 1]]}).json()["predictions"]
    assert_answer(reply, list(batch["probabilities"].values()))
