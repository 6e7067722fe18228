import os
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from uuid import uuid4

import numpy as np
import pytest
from tritonclient.http import InferenceServerClient

from tests.processes import serving
from tests.service.api.v2.calls import as_sent, ask, assert_close, refused, tensor
from tests.service.checks import assert_answer, id_of, open_stream

ONES = np.ones((1, 2, 3), np.float32)
NOT_OPEN = "is not open: it has expired, has ended or never began; begin it with sequence_start"


@pytest.fixture
def server(either_server):
    return either_server


@pytest.fixture
def id_():
    return str(uuid4())


def position(triton, model, values, **options):
    return triton.infer(model, [tensor(values)], **options).get_response()["parameters"]


def test_interleaved_sequences_get_the_batch_answer_however_they_are_chunked(triton, client, case):
    name, random = case.path.stem, np.random.default_rng(0)
    facts = client.get(f"/{name}").json()
    edges = [0, 1, 2, 9, 10, 45, 46, 130, 131]
    signals = {id_: case.signal(random, edges[-1]) for id_ in (2**64 - 1, "wrist é")}
    for start, end in pairwise(edges):
        for id_, steps in signals.items():
            flags = {"sequence_start": start == 0, "sequence_end": end == edges[-1]}
            chunk = tensor(as_sent(case, steps[None, start:end]), binary=isinstance(id_, int))
            result = triton.infer(name, [chunk], sequence_id=id_, **flags)
            if facts["readout"] == "per_step":
                expected = [case.expected(steps[: at + 1])[-1] for at in range(start, end)]
            else:
                expected = case.expected_at(steps, end, facts["window"])
            assert_close(result.as_numpy("probabilities"), [expected])
            stated = result.get_response()["parameters"]
            assert stated == {"start": case.start_at(end, facts["window"]), "offset": end}
    for id_, steps in signals.items():
        with refused(404, f"sequence '{id_}' {NOT_OPEN}"):
            ask(triton, name, as_sent(case, steps[None]), sequence_id=id_)


def test_a_sequence_never_starts_by_itself(triton, client, id_):
    for end in (False, True):
        with refused(404, f"sequence '{id_}' {NOT_OPEN}"):
            ask(triton, "pooled", ONES, sequence_id=id_, sequence_end=end)
    assert client.get(f"/pooled/streams/{id_}").status_code == 404


def test_a_start_replaces_an_open_sequence(triton, client, case_named, id_):
    ask(triton, "pooled", 5 * ONES, sequence_id=id_, sequence_start=True)
    for end in (False, True):
        answer = ask(triton, "pooled", ONES, sequence_id=id_, sequence_start=True, sequence_end=end)
        assert_close(answer, [case_named("pooled").expected(ONES[0])])
        assert client.get(f"/pooled/streams/{id_}").status_code == (404 if end else 200)


@pytest.mark.parametrize("end", [False, True], ids=["", "end"])
@pytest.mark.parametrize("start", [False, True], ids=["", "start"])
def test_a_refused_request_loses_nothing(triton, client, id_, start, end):
    steps = np.random.default_rng(0).standard_normal((1, 9)).astype(np.float32) * 1e-25
    flags = {"sequence_start": start, "sequence_end": end}
    ask(triton, "touchy", steps[:, :5], sequence_id=id_, sequence_start=True)
    for status, words, chunk, parameters in [
        (400, "sequences[0]: the values overflow", [[1e17, -1e17]], {}),
        (400, "sequences[0][0][0] (channel 'x'): expected a number", [[np.nan]], {}),
        (400, "sequences: expected a batch of 1 with a sequence_id, got 2", [[0, 0]] * 2, {}),
        (409, "offset: expected", [[0]], {"offset": 3}),
        (400, "window" if start else "parameters: expected window", [[0]], {"window": 10**9}),
    ]:
        options = {"parameters": parameters, **flags}
        for target in [id_, f"other {id_}"] if start else [id_]:
            with refused(status, words):
                ask(triton, "touchy", np.float32(chunk), sequence_id=target, **options)
    assert client.get(f"/touchy/streams/other {id_}").status_code == 404
    assert_close(ask(triton, "touchy", steps[:, 5:], sequence_id=id_), ask(triton, "touchy", steps))


@pytest.mark.parametrize("name", ["last", "steps"])
def test_an_offset_makes_a_retry_safe(triton, id_, name):
    ask(triton, name, ONES, sequence_id=id_, sequence_start=True, parameters={"offset": 0})
    first, again = (
        ask(triton, name, 2 * ONES, sequence_id=id_, parameters={"offset": 2}) for _ in range(2)
    )
    assert np.array_equal(first, again)
    with refused(409, "offset: expected 4"):
        ask(triton, name, 3 * ONES, sequence_id=id_, parameters={"offset": 2})
    assert position(triton, name, ONES, sequence_id=id_)["offset"] == 6


def test_a_pooled_sequence_takes_a_window(triton, case_named, id_):
    steps = case_named("pooled").signal(np.random.default_rng(0), 12)
    options = {"sequence_start": True, "parameters": {"window": 5}}
    ask(triton, "pooled", steps[None, :3], sequence_id=id_, **options)
    answer = ask(triton, "pooled", steps[None, 3:], sequence_id=id_)
    assert_close(answer, [case_named("pooled").expected(steps[-5:])])


def test_both_apis_share_their_streams(triton, client, case_named):
    case = case_named("pooled")
    steps = case.signal(np.random.default_rng(0), 9)
    ask(triton, "pooled", steps[None, :4], sequence_id=4711, sequence_start=True)
    reply = client.post("/pooled/streams/4711", json={"steps": steps[4:].tolist()}).json()
    assert_answer(reply, case.expected(steps))

    between_hops = id_of(open_stream(client, "pooled", hop=100))
    assert_close(
        ask(triton, "pooled", steps[None], sequence_id=between_hops), [case.expected(steps)]
    )


def test_requests_at_once_for_one_sequence_each_take_a_whole_turn(raw, id_):
    def send(start):
        sent = {"name": "sequences", "shape": [1, 500], "datatype": "FP32", "data": [1] * 500}
        parameters = {"sequence_id": id_, "sequence_start": start, "sequence_end": start}
        return raw.post("/heavy/infer", json={"inputs": [sent], "parameters": parameters})

    with ThreadPoolExecutor(8) as pool:
        responses = list(pool.map(send, [True, False] * 12))
    assert [response.status_code for response in responses] == [200, 404] * 12
    assert {response.json()["parameters"]["offset"] for response in responses[::2]} == {500}


def test_a_chunk_for_a_per_step_model_has_a_limit(triton, id_):
    chunk = np.ones((1, 10_001, 3), np.float32)
    with refused(413, "expected at most 10,000 steps in a chunk"):
        ask(triton, "steps", chunk, sequence_id=id_, sequence_start=True)


def test_the_server_s_limits_hold(heavy_model):
    limits = {"TCN_MAX_STREAMS": "1", "TCN_MAX_BODY_BYTES": "1000"}
    step, many = np.ones((1, 1), np.float32), np.ones((1, 300), np.float32)
    with (
        serving("serve", heavy_model, env=os.environ | limits) as server,
        InferenceServerClient(server.url.removeprefix("http://")) as triton,
    ):
        with refused(413, "the body is larger than the limit of 1,000 bytes"):
            ask(triton, "heavy", many)
        with refused(413, "the inflated body is larger than the limit of 1,000 bytes"):
            ask(triton, "heavy", many, request_compression_algorithm="deflate")
        for _ in range(2):  # starting again needs no second place
            ask(triton, "heavy", step, sequence_id=1, sequence_start=True)
        with refused(429, "the limit of 1 open streams is reached"):
            ask(triton, "heavy", step, sequence_id=2, sequence_start=True)
        assert position(triton, "heavy", step, sequence_id=1, sequence_end=True)["offset"] == 2
        assert position(triton, "heavy", step, sequence_id=2, sequence_start=True)["offset"] == 1
