"""Streams that move to another version of their model."""

import asyncio
import json
from uuid import uuid4

import numpy as np
import pytest
from websockets.sync.client import connect

from benchmarks.servers import wait_until
from tcn_model import load
from tcn_model.atomic import write_atomically
from tcn_model.spec import Description, EventRule
from tests.linear_models import write_linear_model
from tests.service.checks import assert_answer, assert_problem, open_stream
from tests.service.in_process import InProcess
from tests.service.streams.fleet.pumps import outline, readings, write_pump


@pytest.fixture
def name():
    return uuid4().hex


@pytest.fixture
def serve(client, fleet_folder, name, tmp_path):
    """Puts a model file, or a pump with these changes, under `name`; gives its version."""

    def serve(file=None, **changes):
        file = file or write_pump(tmp_path / "pump.onnx", **changes)
        version = load(file, "cpu").version
        write_atomically(fleet_folder / f"{name}.onnx", file.read_bytes())
        wait_until(lambda: client.get(f"/{name}").json().get("version") == version)
        return version

    return serve


def test_a_moved_stream_keeps_its_place_its_event_its_socket_and_its_last_reply(
    server, client, name, serve
):
    serve()
    path = open_stream(client, name, min_confidence=0.4)
    last = {"offset": 0, "steps": readings(".LLL"), "every": 2}
    reply = client.post(path, json=last).json()
    with connect(f"ws://127.0.0.1:{server.port}/v1/models{path}/ws") as socket:
        socket.recv()
        version, before = serve(gain=3), client.get(path).json()
        for _ in range(2):
            status = client.post(f"{path}/move").json()
        changed = {key for key in before if before[key] != status[key]}
        assert (changed, status["version"]) == ({"version", "confidence", "probabilities"}, version)
        assert client.post(path, json=last).json() == reply
        socket.send(np.float32(readings("L..")).tobytes())
        after = json.loads(socket.recv())
    assert (after["version"], outline(after["events"])) == (version, [("end", "leak", 1, 5)])
    assert_problem(client.post(f"/{name}/streams/unheard-of/move"), 404, "not open")


def test_moving_all_leaves_only_the_streams_that_the_new_version_cannot_take(client, name, serve):
    old = serve()
    openings = [{"stream": str(number)} for number in range(150)]
    client.put(f"/{name}/streams", json={"streams": openings})
    client.post(f"/{name}/streams/7", json={"steps": readings("JJ")})
    client.post(f"/{name}/streams/8", json={"steps": readings("LL")})
    new = serve(events={"leak": EventRule(on=0.8, off=0.5)})
    outcome = client.post(f"/{name}/move").json()
    assert (outcome["version"], outcome["moved"], outcome["refused"]) == (new, 149, 1)
    assert "'jam' is under way" in outcome["refusals"][0]["detail"]
    streams = client.get(f"/{name}/streams", params={"limit": 1000}).json()["streams"]
    assert [one["stream"] for one in streams if one["version"] == old] == ["7"]
    assert [one["stream"] for one in streams if one["label"] == "leak"] == ["8"]

    client.post(f"/{name}/streams/7", json={"steps": readings("..")})
    assert client.post(f"/{name}/move").json()["moved"] == 1
    serve(channels=("torque", "flow"))
    assert_problem(client.post(f"/{name}/streams/7/move"), 409, "another order")


@pytest.mark.parametrize("order", [1, -1])
def test_a_stream_moves_between_windows_and_gives_the_new_batch_answer(
    client, case_named, name, serve, order
):
    first, second = [case_named("pooled"), case_named("last")][::order]
    steps = first.signal(np.random.default_rng(0), 300)
    serve(first.path)
    path = open_stream(client, name)
    held = client.post(path, json={"steps": steps[:150].tolist()}).json()["start"]
    serve(second.path)
    reply = client.post(f"{path}/move").json()
    window = reply["window"]
    for end in (151, 160, 300, None):
        assert reply["start"] == max(held, reply["offset"] - window)
        assert_answer(reply, second.expected(steps[reply["start"] : reply["offset"]]))
        reply = client.post(path, json={"steps": steps[reply["offset"] : end].tolist()}).json()


def test_a_replica_follows_a_move_to_another_vocabulary_that_it_has_not_seen(tmp_path, empty_store):
    def words(folder, *vocabulary):
        (tmp_path / folder).mkdir()
        description = Description(classes=("good", "bad"), vocabulary=("?", *vocabulary))
        weights = [[0, 0], *([word == "yes", word == "no"] for word in vocabulary)]
        return write_linear_model(tmp_path / folder / "words.onnx", description, weights, "mean")

    async def scenario():
        async with (
            InProcess(words("old", "yes", "no"), state_url=empty_store.url) as behind,
            InProcess(words("new", "so", "no", "yes"), state_url=empty_store.url) as ahead,
        ):
            await behind.open("a", window=5)
            await behind.append("a", ["yes", "no", "yes"])
            assert await ahead.fleet.move("a", ahead.registry.get("words"))
            reply = await behind.append("a", ["so", "yes"], 3)
            status = await ahead.fleet.describe("a", True)
        assert (status["window"], status["history"]) == (5, ["yes", "no", "yes", "so", "yes"])
        assert reply["confidence"] == pytest.approx(1 / (1 + np.exp(-2 / 5)))

    asyncio.run(scenario())


@pytest.mark.parametrize("is_resumed", [False, True])
@pytest.mark.parametrize(("options", "window"), [({"window": 64}, 64), ({}, 40)])
def test_a_move_keeps_a_chosen_window_even_if_it_was_the_default(
    client, name, serve, tmp_path, options, window, is_resumed
):
    description = Description(classes=("a", "b"), channels=("x", "y"))
    serve(write_linear_model(tmp_path / "old.onnx", description, np.eye(2), "mean"))
    path = open_stream(client, name, **options)
    if is_resumed:
        saved = client.get(path, params={"history": True}).json()
        client.delete(path)
        assert client.put(path, json=saved).json()["window"] == 64
    serve(write_linear_model(tmp_path / "new.onnx", description, np.eye(2), "mean", window=40))
    assert client.post(f"{path}/move").json()["window"] == window


@pytest.mark.parametrize("route", ["append", "history", "v2"])
def test_a_token_that_was_unknown_is_known_after_a_move(
    server, client, name, serve, tmp_path, route
):
    def words(*vocabulary):
        description = Description(classes=("good", "bad"), vocabulary=("?", *vocabulary))
        weights = [[0, 0], *([4 * (word == "super"), word == "no"] for word in vocabulary)]
        return serve(write_linear_model(tmp_path / "words.onnx", description, weights, "mean"))

    words("no")
    tokens, path = ["no", "super", "never seen"], f"/{name}/streams/a"
    client.put(path, json={"offset": 3, "history": tokens} if route == "history" else {})
    if route == "append":
        client.post(path, json={"steps": tokens})
    elif route == "v2":
        tensor = {"name": "sequences", "shape": [1, 3], "datatype": "BYTES", "data": tokens}
        body = {"inputs": [tensor], "parameters": {"sequence_id": "a"}}
        client.post(f"{server.url}/v2/models/{name}/infer", json=body)
    saved = client.get(path, params={"history": True}).json()
    assert (saved["history"], saved["label"]) == (["no", "?", "?"], "bad")
    assert client.put(path, json=saved).status_code == 200
    for vocabulary in (["so", "no"], ["super", "no"]):  # the one between doesn't know it either
        words(*vocabulary)
        client.post(f"{path}/move")
    status = client.get(path, params={"history": True}).json()
    assert status["history"] == ["no", "super", "?"]
    assert status["confidence"] == pytest.approx(1 / (1 + np.exp(-1)))
