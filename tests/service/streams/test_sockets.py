import contextlib
import json

import httpx
import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from benchmarks.servers import wait_until
from tests.processes import serving
from tests.service.checks import assert_answer, open_stream

STEP = json.dumps({"steps": [[1, 2, 3]]})


@pytest.fixture
def server(either_server):
    return either_server


@pytest.fixture
def attach(server):
    base = f"{server.url.replace('http', 'ws')}/v1/models"
    return lambda path, **options: connect(f"{base}{path}/ws", **options)


def receive(socket):
    return json.loads(socket.recv(timeout=30))


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(timeout=30)
    return closed.value.rcvd.code


@pytest.mark.parametrize("name", ["pooled", "last", "steps", "gaps"])
def test_json_and_binary_frames_sent_ahead_each_get_the_batch_answer(
    client, attach, case_named, name
):
    case = case_named(name)
    steps, path = case.signal(np.random.default_rng(0), 62), open_stream(client, name)
    window = client.get(path).json()["window"]
    client.post(path, json={"steps": case.as_json(steps[:2])})
    with attach(path) as socket:
        assert receive(socket)["offset"] == 2
        for start in range(2, 62, 3):
            socket.send(steps[start : start + 1].astype("<f4").tobytes())
            socket.send(json.dumps({"steps": case.as_json(steps[start + 1 : start + 3])}))
        for offset in (start + size for start in range(2, 62, 3) for size in (1, 3)):
            reply = receive(socket)
            assert reply["offset"] == offset
            assert_answer(reply, case.expected_at(steps, offset, window))


def test_single_steps_keep_their_order_whether_or_not_replies_are_awaited(
    client, attach, case_named
):
    case, random = case_named("last"), np.random.default_rng(1)
    steps, path = case.signal(random, 120), open_stream(client, "last")
    replies = []
    with attach(path) as socket:
        receive(socket)
        for sent, step in enumerate(steps, 1):
            as_text = json.dumps({"steps": [step.tolist()]})
            socket.send(as_text if random.random() < 0.5 else step.astype("<f4").tobytes())
            while len(replies) < sent and (random.random() < 0.7 or sent == len(steps)):
                replies.append(receive(socket))
    for offset, reply in enumerate(replies, 1):
        assert reply["offset"] == offset
        assert_answer(reply, case.expected_at(steps, offset, offset))


@pytest.mark.parametrize("path", ["/pooled/streams/unheard-of", "/nope/streams/a"])
def test_an_unknown_stream_closes_the_socket(attach, path):
    with attach(path) as socket:
        assert close_code(socket) == 4404


@pytest.mark.parametrize(
    ("frame", "status"),
    [
        ("{", 422),
        ("", 422),
        (b"", 422),
        (b"\0" * 13, 422),
        (np.float32([1, np.nan, 3]).tobytes(), 422),
        (json.dumps({"steps": [["é" * 200, 2, 3]]}), 422),
        (json.dumps({"offset": 7, "steps": [[1, 2, 3]]}), 409),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("awaited", [0, 3])
def test_a_refused_frame_closes_the_socket_before_those_behind_it(
    client, attach, frame, status, awaited
):
    path = open_stream(client, "pooled")
    with attach(path) as socket:
        receive(socket)
        for _ in range(awaited):
            socket.send(STEP)
            receive(socket)
        ahead = [] if awaited else [STEP]
        with contextlib.suppress(ConnectionClosed):
            for one in (*ahead, frame, STEP):
                socket.send(one)
        assert [receive(socket)["offset"] for _ in ahead] == [1] * len(ahead)
        assert receive(socket)["status"] == status
        assert close_code(socket) == 4000 + status
    assert client.get(path).json()["offset"] == awaited + len(ahead)


def test_a_socket_notices_another_writer(client, attach):
    path = open_stream(client, "pooled")
    with attach(path) as socket:
        receive(socket)
        client.post(path, json={"steps": [[4, 5, 6]]})
        socket.send(STEP)
        assert receive(socket)["expected_offset"] == 1
        assert close_code(socket) == 4409


def test_a_socket_does_not_follow_its_id_to_a_new_stream(client, attach):
    path = open_stream(client, "pooled")
    with attach(path) as socket:
        receive(socket)
        client.delete(path)
        client.put(path)
        socket.send(STEP)
        assert receive(socket)["status"] == 404
        assert close_code(socket) == 4404


def test_a_page_on_another_site_cannot_attach(server, client, attach):
    path = open_stream(client, "pooled")
    with attach(path, origin=server.url) as socket:
        assert receive(socket)["offset"] == 0
    with pytest.raises(InvalidStatus, match="403"), attach(path, origin="http://other.example"):
        pass


def test_an_idle_socket_closes_when_its_stream_expires(heavy_model):
    with serving("serve", heavy_model, "--stream-ttl", 1) as server:
        stream = f"{server.url}/v1/models/heavy/streams/a"
        httpx.put(stream)
        with connect(f"{stream.replace('http', 'ws')}/ws") as socket:
            receive(socket)
            assert close_code(socket) == 4404


def test_a_ping_is_answered_before_the_messages_that_were_sent_ahead_of_it(client, attach):
    path, count = open_stream(client, "heavy", window=1000), 1000
    client.post(path, json={"steps": [0.5] * 1000})  # from here on, each step runs a full window
    with attach(path, max_queue=None) as socket:
        for _ in range(count):
            socket.send(np.float32([1]).tobytes())
        assert socket.ping().wait(60)
        assert client.get(path).json()["offset"] < 1000 + count / 2
        assert [receive(socket)["offset"] for _ in range(count + 1)] == [*range(1000, 1001 + count)]


def test_messages_that_were_sent_before_a_close_are_all_taken(client, attach):
    path = open_stream(client, "last")
    with attach(path, max_queue=None) as socket:
        for _ in range(300):
            socket.send(STEP)
    wait_until(lambda: client.get(path).json()["offset"] == 300)
