"""One short path through every dependency. `make test-lowest` runs it on their lowest versions."""

import json

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
from websockets.sync.client import connect

import tcn_model
from benchmarks.cluster import Store
from tcn_service.client import Client
from tests.commands import tcn, tcn_json
from tests.processes import serving, system_program
from tests.training.tasks import ramps

RISING = np.linspace(-0.3, 0.3, 12)[:, None]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    sequences, labels = ramps(np.random.default_rng(0))
    columns = {
        "recording": np.arange(48).repeat(12),
        "level": np.ravel(sequences),
        "label": np.array(["up", "down"])[labels].repeat(12),
    }
    pq.write_table(pa.table(columns), path := tmp_path_factory.mktemp("smoke") / "ramps.parquet")
    return path


@pytest.fixture(scope="module")
def model(data):
    tcn("train", data, "-o", data.with_suffix(".onnx"), "--width", 8, "--epochs", 10)
    return data.with_suffix(".onnx")


def test_a_model_is_trained_reported_scored_and_quantized(data, model, tmp_path):
    assert "<svg" in model.with_suffix(".html").read_text()
    assert tcn_json("evaluate", model, data)["accuracy"] == 1
    assert tcn_json("quantize", model, data, "-o", tmp_path / "int8.onnx")["agreement"] == 1


def test_a_state_dict_is_imported(tmp_path):
    weights = {f"0.{name}.weight": np.ones((1, 1, 1)) for name in ("conv1", "conv2")}
    source, output = tmp_path / "net.safetensors", tmp_path / "net.onnx"
    safetensors.numpy.save_file(weights | {"linear.weight": np.array([[0.0], [1.0]])}, source)
    tcn("import", source, "--readout", "last", "-o", output)
    [answer] = tcn_model.load(output).predict([[[1.0]]])
    assert answer.confidence == pytest.approx(1 / (1 + np.exp(-2)))


def test_batches_streams_and_metrics_are_served(model, tmp_path):
    with (
        Store(tmp_path, program=system_program("redis-server")) as store,
        serving("serve", model, "--state-url", store.ready().url) as server,
        Client(server.url) as client,
    ):
        assert client.predict("ramps", [RISING])[0].label == "up"
        with client.stream("ramps") as stream:
            assert stream.push(-RISING).label == "down"
        route = f"{server.url}/v1/models/ramps/streams/pump"
        httpx.put(route).raise_for_status()
        with connect(f"{route.replace('http', 'ws')}/ws") as socket:
            assert json.loads(socket.recv(timeout=60))["offset"] == 0
            socket.send(json.dumps({"steps": RISING.tolist()}))
            assert json.loads(socket.recv(timeout=60))["label"] == "up"
        assert 'model="ramps"' in httpx.get(f"{server.url}/metrics").text
        for page in ("docs", "openapi.json", "v2/models/ramps"):
            assert httpx.get(f"{server.url}/{page}").is_success
