import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.service.checks import assert_answer, assert_problem

# Large bodies are read by another parser, which must accept and refuse the same things.
SIZES = pytest.mark.parametrize("good_steps", [1, 400, 120_000], ids=["small", "large", "huge"])


@pytest.mark.parametrize("lengths", [(3, 1), (500, 1, 64)], ids=["small", "large"])
def test_predictions_match_torch(client, case, lengths):
    random = np.random.default_rng(0)
    sequences = [case.signal(random, length) for length in lengths]
    body = {"sequences": [case.as_json(steps) for steps in sequences]}
    reply = client.post(f"/{case.path.stem}/predict", json=body).json()
    assert reply["model"] == case.path.stem
    assert reply["version"] == client.get(f"/{case.path.stem}").json()["version"]
    for prediction, steps in zip(reply["predictions"], sequences, strict=True):
        expected = case.expected(steps)
        if expected.ndim == 1:
            assert_answer(prediction, expected)
        else:
            values = np.transpose(list(prediction["probabilities"].values()))
            assert_allclose(values, expected, atol=1e-4)
            classes = np.array(case.description.classes)
            assert prediction["labels"] == classes[values.argmax(axis=1)].tolist()


@SIZES
def test_flat_and_named_steps_get_the_same_answer(client, good_steps):
    values = np.random.default_rng(0).standard_normal(good_steps).tolist()
    answers = [
        client.post("/single/predict", json={"sequences": [steps]}).json()["predictions"]
        for steps in (values, [[value] for value in values], [{"x": value} for value in values])
    ]
    assert answers[0] == answers[1] == answers[2]


def test_top_k_keeps_the_most_probable_classes(client):
    def probabilities(**options):
        reply = client.post("/pooled/predict", json={"sequences": [[[1, 2, 3]]], **options})
        return list(reply.json()["predictions"][0]["probabilities"].items())

    ranked = sorted(probabilities(), key=lambda item: -item[1])
    assert probabilities(top_k=2) == ranked[:2]
    assert probabilities(top_k=50) == ranked


@SIZES
@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ("[1,2]", "expected 3 channel values, got 2"),
        ("[1,2],[1,2,3,4]", "expected 3 channel values, got 2"),
        ("[]", "expected 3 channel values, got 0"),
        ("[[1],[2],[3]]", "expected a number, got [1]"),
        ("[[1,2],[],3]", "expected a number, got [1, 2]"),
        ("[1,[2,3,4,5],6]", "expected a number, got [2, 3, 4, 5]"),
        ('"abc",1,2', "expected a step"),
        ("7", "expected a step"),
        ('[1,"2",3]', "(channel 'y'): expected a number, got '2'"),
        ("[1,true,3]", "(channel 'y'): expected a number, got True"),
        ('[1,"\\ud800",3]', "(channel 'y'): expected a number"),
        ("[1,null,3]", "(channel 'y'): expected a number, got a gap"),
        ("[1,NaN,3]", "(channel 'y'): expected a number, got a gap"),
        ("[1,-Infinity,3]", "(channel 'y'): expected a finite number"),
        ("[1,1e39,3]", "(channel 'y'): expected a finite number"),
        ("[1,1e999,3]", "(channel 'y'): expected a finite number"),
        (f"[1,{10**400},3]", "(channel 'y'): expected a finite number"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_step_is_named(client, good_steps, bad, words):
    content = '{"sequences": [[[0,0,0]], [' + "[0.5,1,2]," * good_steps + bad + "]]}"
    problem = assert_problem(client.post("/pooled/predict", content=content), 422, words)
    assert problem["detail"].startswith(f"sequences[1][{good_steps}]")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not valid JSON"),
        (b'{"sequences": [[[1,2,3]]', "line 1 column 25"),
        (b'{"sequences": "\xff"}', "not valid JSON"),
        (b"[" * 100_000, "nested far too deeply"),
        (b'{"sequences":' + b"[" * 500 + b"]" * 500 + b"}", "sequences[0][0]"),
        (b"[[[1,2,3]]]", "expected a JSON object with sequences"),
        (b"{}", "sequences: Field required"),
        (b'{"sequences": []}', "expected a list of sequences"),
        (b'{"sequences": 3}', "expected a list of sequences, got 3"),
        (b'{"sequences": [[]]}', "sequences[0]: expected at least one step"),
        (b'{"sequences": [[1,2,3]]}', "check the nesting"),
        (json.dumps({"sequences": [np.ones((3, 200)).tolist()]}), "transpose"),
        (b'{"sequences": [[[1,2,3]]], "top_k": 0}', "top_k: Input should be greater"),
        (b'{"sequences": [[[1,2,3]]], "topk": 1}', "topk: Extra inputs"),
        (b'{"a\\u0000": 1, "sequences": [[[1,2,3]]]}'.ljust(2000), "Extra inputs"),
        (b'{"sequences": [[[1,2,3]]], "\\ud800": 1}', ""),
    ],
    ids=lambda value: str(value[:30]),
)
def test_a_bad_body_is_named(client, content, words):
    assert_problem(client.post("/pooled/predict", content=content), 422, words)


def test_deeper_nesting_is_never_flattened_into_steps(client):
    body = {"sequences": [np.ones((400, 1, 2)).tolist()]}
    assert_problem(client.post("/single/predict", json=body), 422, "sequences[0][0][0]")


def test_a_request_past_a_limit_is_refused(client):
    for model, content, words in [
        ("single", '{"sequences": [' + "[1]," * 100_000 + "[1]]}", "100,000 sequences"),
        ("single", '{"sequences": [[' + "[]," * 4_000_000 + "[]]]}", "4,000,000 JSON lists"),
        ("steps", '{"sequences": [[' + "[1,2,3]," * 1_700_000 + "[1,2,3]]]}", "probabilities"),
    ]:
        assert_problem(client.post(f"/{model}/predict", content=content), 413, words)


def test_unknown_models_and_routes_are_problems_too(client):
    assert_problem(
        client.post("/nope/predict", json={"sequences": [[1]]}), 404, "served: frames-last"
    )
    assert_problem(client.get("/pooled/nothing"), 404, "/docs")
    wrong_method = client.patch("/pooled/streams/a")
    assert_problem(wrong_method, 405)
    assert wrong_method.headers["allow"] == "DELETE, GET, POST, PUT"
    assert_problem(client.get("/pooled/streams/a?history=perhaps"), 422, "history")


def test_an_overflow_fails_no_other_request(client):
    def ask(index):
        value = 1e17 if index % 4 == 0 else index * 1e-27
        return client.post("/touchy/predict", json={"sequences": [[value, -value] * 4]})

    alone = [ask(index) for index in range(64)]
    with ThreadPoolExecutor(32) as pool:
        together = list(pool.map(ask, range(64)))
    for index, (first, second) in enumerate(zip(alone, together, strict=True)):
        if index % 4 == 0:
            assert_problem(second, 422, "sequences[0]: the values overflow")
        else:
            expected = list(first.json()["predictions"][0]["probabilities"].values())
            assert_answer(second.json()["predictions"][0], expected)


def test_a_lone_sequence_is_not_taken_for_many_of_one_step(client, server):
    column = [[0.1], [0.5], [-0.3]]
    assert_problem(client.post("/single/predict", json={"sequences": column}), 422, "in a list")
    tensor = {"name": "sequences", "datatype": "FP32", "shape": [3, 1], "data": column}
    refusal = client.post(f"{server.url}/v2/models/single/infer", json={"inputs": [tensor]})
    assert "[1, 3, 1]" in refusal.json()["error"]
    for sequences in ([[step] for step in column], [[0.1], [0.5], [0.2, 0.3]]):
        reply = client.post("/single/predict", json={"sequences": sequences})
        assert len(reply.json()["predictions"]) == 3
