"""Metrics and logs say what happened, and nothing that a client sent."""

import asyncio
import json
import logging

import numpy as np
import pytest

from tcn_service.api.admission.gate import Gate
from tcn_service.budget import Budget
from tcn_service.settings import Settings
from tcn_service.telemetry import logs
from tcn_service.telemetry.metrics import MOST_CLASS_LABELS
from tests.processes import serving
from tests.service.calls import (
    BATCH,
    CHUNK,
    PREDICT,
    STREAMS,
    attach,
    client_of,
    eventually,
    log_lines,
    metric,
    samples,
)


@pytest.fixture(scope="module")
def server(light_models):
    with serving("serve", light_models) as running:
        yield running


@pytest.fixture
def client(server):
    with client_of(server) as opened:
        yield opened


def test_every_way_in_is_counted(server, client):
    tensor = {"name": "sequences", "shape": [1, 1, 3], "datatype": "FP32", "data": [0, 9, 0]}
    client.post(PREDICT, json=BATCH)
    client.post(PREDICT, json={"sequences": [[[9, 0, 0]], [[0, 9, 0]], [[9, 0, 0]]]})
    client.post(PREDICT, json={})
    client.post("/v2/models/last/infer", json={"inputs": [tensor]})
    start = {"sequence_id": 1, "sequence_start": True}
    client.post("/v2/models/last/infer", json={"inputs": [tensor], "parameters": start})
    client.put(f"{STREAMS}/a")
    client.post(f"{STREAMS}/a", json=CHUNK)
    client.post(STREAMS, json={"chunks": [{"stream": name, **CHUNK} for name in "ab"]})
    with attach(server, f"{STREAMS}/a") as socket:
        socket.recv()
        for _ in range(2):
            socket.send(json.dumps(CHUNK))
            socket.recv()
    client.get(f"{STREAMS}/a")

    predicted = [one for one in samples(client) if one.name == "tcn_predictions_total"]
    by_class = {
        one.labels["class"]: one.value for one in predicted if "last" in one.labels.values()
    }
    assert by_class == {"a": 3, 'b "\\\n': 3, "c": 4}
    assert metric(client, "tcn_requests_total", route="predict", status="422") == 1
    assert metric(client, "tcn_request_seconds_count", route="predict", model="last") == 2
    assert metric(client, "tcn_request_seconds_bucket", route="predict", le="30.0") == 2
    assert 0 < metric(client, "tcn_request_seconds_sum", route="predict") < 30
    assert metric(client, "tcn_socket_frames_total") == 2
    assert metric(client, "tcn_batch_size_sum", work="classify") == 5
    assert metric(client, "tcn_batch_size_bucket", work="classify", le="1.0") == 2
    assert metric(client, "tcn_queue_seconds_count", work="advance") == 5
    assert metric(client, "tcn_queued_jobs") == 0


def test_a_model_of_many_classes_has_few_series(client):
    steps = np.stack([np.arange(300), np.ones(300)], axis=1).tolist()
    reply = client.post("/v1/models/wide/predict", json={"sequences": [steps]}).json()
    assert len(set(reply["predictions"][0]["labels"])) > 2 * MOST_CLASS_LABELS
    wide = [one for one in samples(client) if one.labels.keys() == {"model", "class"}]
    counts = [one.value for one in wide if one.labels["model"] == "wide"]
    assert (len(counts), sum(counts)) == (MOST_CLASS_LABELS + 1, 300)


def test_a_refusal_is_logged_under_its_id_and_a_success_is_not(server, client):
    ids = [client.get(path).headers["x-request-id"] for path in ("/healthz", "/nothing")]
    assert ids[0] != ids[1]
    ours = client.post(PREDICT, json={}, headers={"X-Request-ID": "trace-7"})
    assert ours.headers["x-request-id"] == "trace-7"
    server.wait_for("trace-7")
    lines = {line.get("request_id"): line for line in log_lines(server)}
    assert (ids[0] in lines, ids[1] in lines) == (False, True)
    assert lines["trace-7"].items() >= {"route": "predict", "status": 422}.items()


def test_a_socket_that_is_refused_is_counted_and_logged_as_that(server, client):
    with attach(server, f"{STREAMS}/unheard-of", additional_headers={"X-Request-ID": "socket-7"}):
        server.wait_for("socket-7")
    [line] = [line for line in log_lines(server) if line.get("request_id") == "socket-7"]
    assert line.items() >= {"message": "refused", "route": "socket", "status": 404}.items()
    assert metric(client, "tcn_requests_total", route="socket", status="404") == 1


def test_nothing_that_a_client_sent_reaches_the_metrics_or_the_log(light_models):
    with serving("serve", light_models, "--access-log") as server, client_of(server) as client:
        client.headers["X-Request-ID"] = 'private "id'
        for path in ("/private", "/v1/models/private", "/v2/models/private", "/docs?private"):
            client.get(path)
        client.put(f"{STREAMS}/private")
        client.delete("/v1/models/private/streams/a")
        client.post(f"{STREAMS}/private", json={"steps": [["private", 0, 0]]})
        with attach(server, f"{STREAMS}/private") as socket:
            socket.send(b"private\xff", text=True)
        assert "private" not in client.get("/metrics").text
        eventually(lambda: len([one for one in log_lines(server) if "route" in one]) == 9)
        assert "private" not in server.log.read_text()


def test_a_flood_of_refusals_is_counted_and_not_all_logged(server, client):
    def accounted():
        client.post("/metrics")
        return sum(1 + line.get("skipped", 0) for line in log_lines(server)) >= 200

    for _ in range(200):
        client.get("/nothing")
    eventually(accounted)
    assert any("skipped" in line for line in log_lines(server))


def test_a_fault_is_logged_with_its_place_and_without_its_message(caplog):
    async def faulty(scope, receive, send):
        raise ValueError(scope["path"])

    scope = {"type": "http", "path": "/private", "headers": [], "state": {}, "client": None}
    asyncio.run(Gate(faulty, [], Settings(), Budget(1))(scope, None, None))
    [record] = [one for one in caplog.records if one.levelno == logging.ERROR]
    line = json.loads(logs.JsonLines().format(record))
    assert "in faulty" in line["error"]
    assert line["error"].endswith("ValueError")
    assert "private" not in str(line)
