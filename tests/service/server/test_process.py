"""The server as a process: starting, limits, fairness and stopping."""

import http.client
import json
import os
import select
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import httpx
import pytest
import torch

from benchmarks.servers import wait_until
from tests.processes import TCN, run, serving
from tests.service.checks import assert_problem, open_stream

LONG = 400_000  # steps: a second or two of the heavy model


def start_request(url, path, body):
    """Sends a request, and returns without waiting for its reply."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=120)
    connection.request("POST", f"/v1/models{path}", json.dumps(body))
    return connection


def finish_request(connection):
    response = connection.getresponse()
    reply = json.loads(response.read())
    connection.close()
    assert response.status == 200, reply
    return reply


def test_it_listens_on_loopback_and_describes_its_models(server, client):
    assert server.url.startswith("http://127.0.0.1:")
    for path in ("/healthz", "/readyz"):
        assert client.get(server.url + path).json() == {"status": "ok"}
    listed = {
        model["name"]: model for model in client.get(f"{server.url}/v1/models").json()["models"]
    }
    heavy = client.get("/heavy").json()
    assert heavy == listed["heavy"]
    assert (heavy["channels"], heavy["receptive_field"], heavy["window"]) == (["x"], 61, 64)
    assert server.wait_for(rf"Loaded .*heavy {heavy['version']}.* on {heavy['provider']} \(")


@pytest.mark.parametrize("kind", ["batch", "chunk"])
def test_a_long_request_holds_up_nothing_short(server, client, kind):
    stream = open_stream(client, "heavy")
    if kind == "batch":
        long = start_request(server.url, "/heavy/predict", {"sequences": [[1] * LONG]})
    else:
        body = {"steps": [1] * LONG, "every": 64}
        long = start_request(server.url, open_stream(client, "heavy"), body)
    rounds = 0
    while not select.select([long.sock], [], [], 0)[0]:
        client.get(f"{server.url}/healthz").raise_for_status()
        client.post(stream, json={"steps": [1]}).raise_for_status()
        client.post("/heavy/predict", json={"sequences": [[1, 2]]}).raise_for_status()
        rounds += 1
    finish_request(long)
    assert rounds >= 20


def test_sigterm_answers_what_was_accepted(heavy_model):
    with serving("serve", heavy_model) as server:
        body = {"sequences": [[1] * (LONG // 10)]}
        accepted = [start_request(server.url, "/heavy/predict", body) for _ in range(6)]
        replies = [finish_request(accepted[0])]
        server.process.terminate()
        replies += map(finish_request, accepted[1:])
        server.process.wait(30)
    assert all(reply == replies[0] for reply in replies)


def test_limits_and_expiry_come_from_the_environment(heavy_model):
    limits = {"TCN_STREAM_TTL": "1", "TCN_MAX_STREAMS": "1", "TCN_MAX_BODY_BYTES": "1000"}
    with (
        serving("serve", heavy_model, env=os.environ | limits) as server,
        httpx.Client(base_url=f"{server.url}/v1/models/heavy") as client,
    ):
        assert_problem(client.post("/predict", json={"sequences": [[1] * 900]}), 413, "1,000 bytes")
        assert_problem(client.post("/predict", content=iter([b" " * 600] * 2)), 413)

        client.put("/streams/a")
        refused = client.put("/streams/b")
        assert_problem(refused, 429, "--max-streams")
        assert "retry-after" in refused.headers
        for _ in range(300):
            if client.put("/streams/b").is_success:
                break
            time.sleep(0.1)
        assert client.get("/streams/b").is_success
        assert_problem(client.post("/streams/a", json={"steps": [1]}), 404, "expired")


@pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA works here")
def test_cuda_fails_loudly_where_it_does_not_work(heavy_model):
    done = run(TCN, "serve", heavy_model, "--provider", "cuda", "--port", "0", check=False)
    assert "the CUDA provider doesn't work here" in done.stderr


def test_it_says_why_it_cannot_start(server, heavy_model, tmp_path):
    port = server.url.rpartition(":")[2]
    assert "--port" in run(TCN, "serve", heavy_model, "--port", port, check=False).stderr
    assert "holds no .onnx file" in run(TCN, "serve", tmp_path, check=False).stderr
    (tmp_path / "broken.onnx").write_text("not a model")
    assert "broken.onnx: it is not an ONNX file" in run(TCN, "serve", tmp_path, check=False).stderr


@pytest.mark.parametrize("inherited", [signal.SIG_DFL, signal.SIG_IGN], ids=["fg", "bg"])
def test_ctrl_c_does_not_wait_for_a_run_that_nobody_will_read(heavy_model, inherited):
    def is_running():
        return 'tcn_batch_size_count{work="advance"} 1' in httpx.get(f"{server.url}/metrics").text

    start = partial(signal.signal, signal.SIGINT, inherited)
    with serving("serve", heavy_model, preexec_fn=start) as server, ThreadPoolExecutor(1) as pool:
        streams = f"{server.url}/v1/models/heavy/streams"
        for name in "abcd":
            full = {"window": 2000, "offset": 2000, "history": [1] * 2000}
            httpx.put(f"{streams}/{name}", json=full)
        chunks = [{"stream": name, "steps": [2] * 1000, "every": 1} for name in "abcd"]
        reply = pool.submit(httpx.post, streams, json={"chunks": chunks}, timeout=60)
        wait_until(is_running)
        server.process.send_signal(signal.SIGINT)
        server.wait_for("stopping")
        server.process.send_signal(signal.SIGINT)  # which skips the wait for requests
        assert server.process.wait(15) == 130  # the whole run takes several times as long
        assert reply.exception() or reply.result().is_server_error
