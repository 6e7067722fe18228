"""Models that change while they are served."""

import asyncio
import gc
import json
import os
import shutil
import weakref
from contextlib import ExitStack
from hashlib import sha256

import httpx
import numpy as np
import pytest
from websockets.sync.client import connect

from benchmarks.servers import wait_until
from tcn_model.atomic import write_atomically
from tcn_model.spec import Description
from tcn_service import scheduler
from tcn_service.models.registry import Registry
from tcn_service.settings import Settings
from tests.linear_models import write_linear_model
from tests.processes import serving
from tests.service.checks import assert_answer, assert_problem
from tests.service.in_process import InProcess

STEPS = np.random.default_rng(0).standard_normal((9, 3), np.float32)


def version_of(content):
    return sha256(content).hexdigest()[:8]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Two models that take one channel, where the "last" case takes three."""
    path = tmp_path_factory.mktemp("linear") / "linear.onnx"
    description = Description(classes=("low", "high"), channels=("x",))
    return [write_linear_model(path, description, [[0, w]], "mean").read_bytes() for w in (1, 2)]


class Watched:
    def __init__(self, path):
        self.registry = Registry.load(path, Settings(provider="cpu"))

    def versions(self, looks=2):
        for _ in range(looks):
            asyncio.run(self.registry.refresh(lambda *_: None))
        return {name: model.version for name, model in self.registry}


def test_files_are_added_replaced_and_removed_and_leftovers_ignored(tmp_path, files, caplog):
    first, second = map(version_of, files)
    (tmp_path / "a.onnx").write_bytes(files[0])
    watched = Watched(tmp_path)
    for name in [
        "b.onnx",
        ".c.onnx",
        ".a.onnx.7.partial",
        "a.stopped.onnx",
        "a.html",
        "a.checkpoint",
    ]:
        (tmp_path / name).write_bytes(files[1])
    assert watched.versions() == {"a": first, "b": second}
    write_atomically(tmp_path / "a.onnx", files[1])
    (tmp_path / "b.onnx").unlink()
    assert watched.versions() == {"a": second}

    model = watched.registry.get("a")
    (tmp_path / "a.onnx").unlink()  # as a copy does that first removes its target
    assert watched.versions(looks=1) == {"a": second}
    (tmp_path / "a.onnx").write_bytes(files[1])
    watched.versions()
    assert watched.registry.get("a") is model
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_a_broken_file_is_reported_once_while_the_old_one_serves_on(tmp_path, files, caplog):
    file = tmp_path / "models/a.onnx"
    file.parent.mkdir()
    file.write_bytes(files[0])
    watched, unchanged = Watched(file.parent), {"a": version_of(files[0])}
    lengths = range(0, len(files[1]), 97)
    for length in lengths:
        file.write_bytes(files[1][:length])
        assert watched.versions(looks=3) == unchanged
    assert caplog.text.count(f"Still serving a {unchanged['a']}: can't load") == len(lengths)

    file.parent.rename(tmp_path / "unmounted")
    assert watched.versions(looks=3) == unchanged
    assert caplog.text.count("Can't look in") == 1
    (tmp_path / "unmounted").rename(file.parent)
    file.write_bytes(files[1])
    assert watched.versions() == {"a": version_of(files[1])}


@pytest.mark.parametrize("served", [".", "a.onnx"])
def test_a_mount_that_changes_by_moving_a_link_is_followed(tmp_path, files, served):
    for index, content in enumerate(files):  # as Kubernetes lays a volume out
        (tmp_path / f"..{index}").mkdir()
        (tmp_path / f"..{index}/a.onnx").write_bytes(content)
    (tmp_path / "..data").symlink_to("..0")
    (tmp_path / "a.onnx").symlink_to("..data/a.onnx")
    watched = Watched(tmp_path / served)
    (tmp_path / "..data_tmp").symlink_to("..1")
    (tmp_path / "..data_tmp").replace(tmp_path / "..data")
    assert watched.versions() == {"a": version_of(files[1])}


def infer(client, steps, **parameters):
    tensor = {"name": "sequences", "datatype": "FP32", "shape": [1, *steps.shape]}
    body = {"inputs": [tensor | {"data": steps.ravel().tolist()}], "parameters": parameters}
    return client.post(client.base_url.join("/v2/models/a/infer"), json=body).json()


def test_open_streams_keep_a_version_that_takes_other_input(tmp_path, case_named, files, state_url):
    case, folder = case_named("last"), tmp_path / "models"
    old, new = version_of(case.path.read_bytes()), version_of(files[0])
    folder.mkdir()
    shutil.copy(case.path, folder / "a.onnx")
    (folder / "b.onnx").write_bytes(files[1])
    options = ["--state-url", state_url] if state_url else []

    with ExitStack() as stack:

        def start_replica():
            url = stack.enter_context(serving("serve", folder, *options)).url
            return stack.enter_context(httpx.Client(base_url=f"{url}/v1/models/a"))

        def attach(client):
            url = client.base_url.join("streams/old/ws").copy_with(scheme="ws")
            socket = stack.enter_context(connect(str(url)))
            socket.recv()
            return socket

        def check(reply, end):
            assert (reply["version"], reply["offset"]) == (old, end)
            assert_answer(reply, case.expected(STEPS[:end]))

        client = start_replica()
        client.put("/streams/old")
        infer(client, STEPS[:1], sequence_id="triton", sequence_start=True)
        socket = attach(client)
        write_atomically(folder / "a.onnx", files[0])
        wait_until(lambda: client.get(str(client.base_url)[:-1]).json()["version"] == new)
        socket.send(STEPS[:1].tobytes())
        check(json.loads(socket.recv()), 1)

        client = start_replica() if state_url else client  # one that never saw the old file
        check(client.post("/streams/old", json={"steps": STEPS[1:2].tolist()}).json(), 2)
        socket = attach(client)
        socket.send(STEPS[2:3].tobytes())
        check(json.loads(socket.recv()), 3)
        reply = infer(client, STEPS[1:2], sequence_id="triton")
        assert reply["model_version"] == old
        assert reply["outputs"][0]["data"] == pytest.approx(case.expected(STEPS[:2]), abs=1e-4)

        assert client.put("/streams/new").json()["version"] == new
        chunks = [{"stream": "new", "steps": [1]}, {"stream": "old", "steps": STEPS[3:4].tolist()}]
        on_new, on_old = client.post("/streams", json={"chunks": chunks}).json()["results"]
        assert on_new["probabilities"]["high"] == pytest.approx(1 / (1 + np.exp(-1)))
        check(on_old, 4)
        saved = client.get("/streams/old", params={"history": True}).json()
        check(client.put("/streams/resumed", json=saved).json(), 4)
        others = {"version": version_of(files[1])}
        assert_problem(client.put("/streams/stray", json=others), 409, "is not served")

        (folder / "a.onnx").unlink()
        wait_until(lambda: client.post("/predict", json={"sequences": [[1]]}).status_code == 404)
        assert_problem(client.put("/streams/late"), 404, "no model is named")
        check(client.post("/streams/old", json={"steps": STEPS[4:5].tolist()}).json(), 5)
        check(client.delete("/streams/old").json(), 5)


def test_an_old_version_is_unloaded_when_idle_and_loaded_again_when_needed(
    tmp_path, case_named, files, monkeypatch
):
    monkeypatch.setattr(scheduler, "_IDLE_SECONDS", 0.05)
    monkeypatch.setattr("tcn_service.service._IDLE_VERSION_SECONDS", 0.05)
    monkeypatch.setattr("tcn_service.service._CHORE_INTERVAL", 0.05)
    case, path = case_named("last"), tmp_path / "a.onnx"
    shutil.copy(case.path, path)

    async def scenario():
        replica = InProcess(path)
        caches = weakref.ref(replica.registry.get("a").engine.stepper.caches)
        async with replica.running(), asyncio.timeout(30):
            await replica.open("old")
            await replica.append("old", STEPS[:2])
            path.write_bytes(files[0])
            while caches():
                await asyncio.sleep(0.02)
            assert_answer(await replica.append("old", STEPS[2:3]), case.expected(STEPS[:3]))

    gc.disable()  # a server freezes what it loaded first, so a cycle there would never be freed
    try:
        asyncio.run(scenario())
    finally:
        gc.enable()


def test_broken_files_never_keep_a_good_one_from_being_served(tmp_path, files):
    (tmp_path / "good.onnx").write_bytes(files[0])
    (tmp_path / "copying.onnx").write_bytes(files[1][:200])
    (tmp_path / "dangling.onnx").symlink_to("nowhere")
    (tmp_path / "folder.onnx").mkdir()
    os.mkfifo(tmp_path / "endless.onnx")
    with serving("serve", tmp_path) as server, httpx.Client(base_url=server.url) as client:

        def served():
            return [model["name"] for model in client.get("/v1/models").json()["models"]]

        assert served() == ["good"]
        server.wait_for("Not serving copying: can't load model")
        (tmp_path / "copying.onnx").write_bytes(files[1])
        wait_until(lambda: served() == ["copying", "good"])


@pytest.mark.parametrize("served", [".", "a.onnx"])
def test_a_server_whose_last_file_is_removed_is_not_ready(tmp_path, files, served):
    def statuses():
        paths = "/v1/models/a", "/readyz", "/v2/health/ready", "/healthz"
        return [httpx.get(server.url + path).status_code for path in paths]

    (tmp_path / "a.onnx").write_bytes(files[0])
    with serving("serve", tmp_path / served) as server:
        (tmp_path / "a.onnx").unlink()
        wait_until(lambda: statuses() == [404, 503, 503, 200], 20)
        (tmp_path / "a.onnx").write_bytes(files[1])
        wait_until(lambda: statuses() == [200] * 4, 20)
