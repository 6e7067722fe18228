"""A multi-label model answers `labels`, by every way in."""

import csv
import io
import json

import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

import tcn_model
from tcn_model.spec import Description
from tcn_service.api.wire import schemas, stream_schemas
from tcn_service.client import Client
from tests.commands import tcn, tcn_json
from tests.linear_models import write_linear_model
from tests.processes import serving
from tests.service.checks import assert_problem, id_of, open_stream

# Each class's logit is one channel. A logit of 0 gives exactly a's threshold.
THRESHOLDS = {"a": 0.5, "b": 0.2, "c": 0.9}
STEPS = [[0, -9, 2], [-1, -2, 1], [1, 4, 3], [-3, -1, 0]]
LABELS = [["a"], [], ["b", "c", "a"], ["b"]]
PROBABILITIES = 1 / (1 + np.exp(-np.array(STEPS)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("multi-label")
    description = Description(
        classes=tuple(THRESHOLDS), thresholds=tuple(THRESHOLDS.values()), channels=tuple("xyz")
    )
    for name, reduction in [("last", "last"), ("steps", "none")]:
        write_linear_model(folder / f"{name}.onnx", description, np.eye(3), reduction)
    many = Description(classes=map(str, range(1000)), thresholds=[0.9] * 1000, channels=("x",))
    write_linear_model(folder / "many.onnx", many, np.ones((1, 1000)), "none")
    return folder


@pytest.fixture(scope="module")
def server(folder):
    with serving("serve", folder) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    with httpx.Client(base_url=f"{server.url}/v1/models", timeout=60) as opened:
        yield opened


def checked(response, schema):
    schema.model_validate_json(response.content, strict=True, extra="forbid")
    return response.json()


def assert_answer(reply, step):
    assert reply["labels"] == LABELS[step]
    assert list(reply["probabilities"].values()) == pytest.approx(PROBABILITIES[step], abs=1e-6)
    assert reply.keys().isdisjoint({"label", "confidence"})


def test_python_answers_with_the_classes_that_reach_their_thresholds(folder):
    last, steps = (tcn_model.load(folder / f"{name}.onnx") for name in ("last", "steps"))
    answers = last.predict([[step] for step in STEPS])
    assert [one.labels for one in answers] == steps.predict([STEPS])[0].labels == LABELS
    assert answers[0].probabilities["a"] == 0.5
    assert not hasattr(answers[0], "label")
    stream = steps.stream()
    pushed = [stream.push([step]) for step in STEPS]
    assert [(one.offset, one.labels) for one in pushed] == list(enumerate(LABELS, 1))


def test_batches_answer_with_labels_and_top_k_trims_only_probabilities(client):
    def predict(name, **body):
        reply = checked(client.post(f"/{name}/predict", json=body), schemas.PredictReply)
        return reply["predictions"]

    for step, reply in enumerate(predict("last", sequences=[[step] for step in STEPS])):
        assert_answer(reply, step)
    for name, labels in [("last", LABELS[2]), ("steps", LABELS[:3])]:
        [reply] = predict(name, sequences=[STEPS[:3]], top_k=1)
        assert (reply["labels"], list(reply["probabilities"])) == (labels, ["b"])
    assert client.get("/last").json()["thresholds"] == list(THRESHOLDS.values())


@pytest.mark.parametrize("name", ["last", "steps"])
def test_streams_answer_with_labels_from_opening_to_closing(client, name):
    path = open_stream(client, name)
    empty = checked(client.get(path), stream_schemas.StreamStatus)
    assert (empty["labels"], empty["probabilities"], "label" in empty) == (None, None, False)

    reply = checked(
        client.post(path, json={"steps": STEPS[:3], "every": 1}), stream_schemas.StreamAnswer
    )
    assert_answer(reply, 2)
    assert reply["trace"]["labels"] == LABELS[:3]
    saved = client.get(path, params={"history": True}).json()
    assert_answer(saved, 2)
    assert_answer(client.put(f"{path}-resumed", json=saved).json(), 2)

    chunks = [{"stream": id_of(path), "steps": STEPS[3:], "every": 9}]
    [reply] = client.post(f"/{name}/streams", json={"chunks": chunks}).json()["results"]
    assert_answer(reply, 3)
    assert reply["trace"]["labels"] == []
    assert_answer(client.delete(path).json(), 3)


def test_a_trace_of_many_classes_is_held_to_the_size_of_a_batch_reply(client):
    response = client.post(open_stream(client, "many"), json={"steps": [0] * 5001, "every": 1})
    assert_problem(response, 422, "at most 5000 trace points")


def test_sockets_answer_with_labels(server, client):
    path = open_stream(client, "last")
    with connect(f"{server.url.replace('http', 'ws')}/v1/models{path}/ws") as socket:
        assert json.loads(socket.recv(timeout=30))["offset"] == 0
        for index, step in enumerate(STEPS):
            socket.send(np.array(step, "<f4").tobytes())
            assert_answer(json.loads(socket.recv(timeout=30)), index)


def test_the_commands_show_labels_and_thresholds(folder, tmp_path):
    path = tmp_path / "steps.jsonl"
    path.write_text(json.dumps({"id": "one", "sequence": STEPS}))
    header, *rows = csv.reader(io.StringIO(tcn("predict", folder / "steps.onnx", path).stdout))
    assert header == ["id", "step", "labels", "a", "b", "c"]
    assert [row[:3] for row in rows] == [
        ["one", str(step), "|".join(labels)] for step, labels in enumerate(LABELS)
    ]
    np.testing.assert_allclose(np.array(rows)[:, 3:].astype(float), PROBABILITIES, atol=1e-6)
    assert tcn_json("inspect", folder / "last.onnx")["thresholds"] == list(THRESHOLDS.values())


def test_the_clients_push_to_many_streams_gives_each_its_labels(server):
    with Client(server.url) as client:
        streams = [client.stream("last") for _ in STEPS]
        for step, answer in enumerate(client.push(streams, np.float32(STEPS)[:, None])):
            assert_answer(answer.model_dump(exclude_unset=True), step)
