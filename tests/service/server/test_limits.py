"""Large, slow and numerous clients: each is refused or dropped, and the others go on."""

import gzip
import io
import json
import re
import resource
import sys
import time
import zlib
from contextlib import ExitStack, suppress
from functools import partial
from http.client import HTTPResponse
from pathlib import Path
from socket import MSG_WAITALL

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from websockets.exceptions import ConnectionClosed
from websockets.frames import Frame, Opcode

from tcn_service.limits import LEAST_PROGRESS, MOST_JSON_DEPTH, MOST_STEPS
from tests.processes import serving
from tests.service.calls import (
    BATCH,
    CHUNK,
    PREDICT,
    STREAMS,
    attach,
    client_of,
    eventually,
    head,
    metric,
    plain_socket,
    post,
)
from tests.service.checks import assert_problem

MIB = 2**20
PADDED = json.dumps(BATCH).encode().ljust(MIB)
WIDE_STEPS = [[1.5, 1]] * 10_000  # whose answers are far more than a socket's buffers hold


@pytest.fixture(scope="module")
def server(light_models):
    limits = ["--max-body-bytes", 2 * MIB, "--max-pending-bytes", 2 * MIB, "--client-timeout", 1]
    with serving("serve", light_models, *limits) as running:
        yield running


@pytest.fixture(scope="module")
def patient(light_models):
    with serving("serve", light_models, "--max-pending-bytes", 2 * MIB) as running:
        yield running


@pytest.fixture
def client(server):
    with client_of(server) as opened:
        yield opened


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        socket.recv(timeout=30)
    return closed.value.rcvd.code


def megabytes(server, field="VmRSS"):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def frame_head(size):
    """A binary frame's, with a mask that changes nothing."""
    return b"\x82\xff" + size.to_bytes(8) + bytes(4)


@pytest.mark.parametrize(("coding", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_a_compressed_body_is_read_and_held_to_the_limit(client, coding, pack):
    def send(content):
        return client.post(PREDICT, content=content, headers={"Content-Encoding": coding})

    assert send(pack(PADDED)).json() == client.post(PREDICT, json=BATCH).json()
    assert_problem(send(pack(PADDED * 3)), 413, "the inflated body is larger")
    assert_problem(send(PADDED), 422, f"not {coding} data")


def test_a_body_is_refused_on_its_stated_length_before_it_is_sent(server):
    with plain_socket(server) as link:
        link.sendall(head(PREDICT, 3 * MIB))
        assert link.recv(999).startswith(b"HTTP/1.1 413")


def test_nesting_at_any_depth_is_a_422(client):
    for depth in [300, *range(MOST_JSON_DEPTH - 90, MOST_JSON_DEPTH + 2, 7), 10**5]:
        for opening, closing in ["[]", ('{"a":', "}")]:
            nested = opening * depth + "1" + closing * depth
            for field in ("sequences", "top_k"):
                assert_problem(client.post(PREDICT, content=f'{{"{field}":{nested}}}'), 422)
    assert_problem(client.post(PREDICT, content=nested), 422, f"{MOST_JSON_DEPTH:,} levels")


def test_too_many_steps_are_refused(patient):
    steps = np.zeros((MOST_STEPS + 1, 3), np.int8)
    tensor = {"name": "sequences", "datatype": "INT8", "shape": [1, *steps.shape]}
    text = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": steps.size}}]})
    with client_of(patient) as client:
        response = client.post(
            "/v2/models/last/infer",
            content=text.encode() + steps.tobytes(),
            headers={"Inference-Header-Content-Length": str(len(text))},
        )
    assert (response.status_code, "10,000,000 steps" in response.text) == (413, True)


@pytest.mark.parametrize("way", ["batch", "many", "socket"])
def test_a_refused_body_is_let_go_at_once(server, client, way):
    """An error that a cycle kept alive would hold its body until the next garbage collection."""
    steps = "[" + "[1.25,2.5,3.75]," * 30_000 + "[1e30,0,0]]"
    steps = steps.ljust(2 * MIB - 99)

    def refuse():
        if way == "socket":
            with attach(server, f"{STREAMS}/refused") as socket:
                socket.recv()
                socket.send(f'{{"steps":{steps}}}')
                return socket.recv()
        if way == "many":
            chunk = f'{{"stream":"refused","steps":{steps}}}'
            return client.post(STREAMS, content=f'{{"chunks":[{chunk}]}}').text
        return client.post(PREDICT, content=f'{{"sequences":[{steps}]}}').text

    client.put(f"{STREAMS}/refused")
    held = []
    for _ in range(40):
        assert "1e+30" in refuse()
        held.append(megabytes(server))
    assert min(held[-5:]) - max(held[:10]) < 25


def test_a_parquet_file_with_one_huge_row_takes_none_of_the_server_s_memory(server, client):
    def send(**columns):
        file = io.BytesIO()
        parquet.write_table(pa.table(columns), file, compression="zstd", store_schema=False)
        assert file.tell() < 10_000
        kind = {"Content-Type": "application/vnd.apache.parquet"}
        return client.post(PREDICT, content=file.getvalue(), headers=kind)

    before = megabytes(server, "VmHWM")
    repeated = pa.DictionaryArray.from_arrays(np.zeros(1000, np.int32), ["a" * MIB])
    assert_problem(send(x=pa.ListArray.from_arrays([0, 1000], repeated)), 422, "or is damaged")
    assert megabytes(server, "VmHWM") < before + 50
    assert send(x=[0.5, 1], y=[1.5, 2], z=[2.5, 9]).json()["predictions"][0]["label"] == "c"


def test_an_allocation_that_fails_is_a_503(patient):
    pid, body = patient.process.pid, PADDED.ljust(60 * MIB)
    before = resource.prlimit(pid, resource.RLIMIT_DATA)
    cap = int(megabytes(patient, "VmData") + 250) * MIB  # for the body, but not for its parser
    with client_of(patient) as client:
        resource.prlimit(pid, resource.RLIMIT_DATA, (cap, before[1]))
        refused = client.post(PREDICT, content=body)
        resource.prlimit(pid, resource.RLIMIT_DATA, before)
        assert_problem(refused, 503, "no memory")
        assert client.post(PREDICT, content=body).is_success


def test_endless_headers_are_cut_short(server):
    with plain_socket(server) as link:
        link.sendall(b"GET /healthz HTTP/1.1\r\n" + b"a: b\r\n" * 11_000)
        assert link.recv(999).startswith(b"HTTP/1.1 431")


def test_large_requests_share_a_budget_that_leaves_room_for_small_ones(patient):
    with client_of(patient) as client:
        client.put(f"{STREAMS}/crowded")
        eventually(lambda: metric(client, "tcn_pending_bytes") == 0)
        with plain_socket(patient) as earlier, plain_socket(patient) as link:
            earlier.sendall(head(PREDICT, 4 * MIB) + PADDED * 3)
            eventually(lambda: metric(client, "tcn_pending_bytes") >= MIB)
            link.sendall(head(PREDICT, 3 * MIB).rstrip() + b"\r\nexpect: 100-continue\r\n\r\n")
            assert link.recv(99).startswith(b"HTTP/1.1 100")  # so it came first
            # A promise holds nothing, and one request never holds all.
            assert client.post(PREDICT, content=PADDED.ljust(5 * MIB)).is_success
            link.sendall(PADDED * 2)
            eventually(lambda: metric(client, "tcn_pending_bytes") >= 2 * MIB)
            for refused in (
                client.post(PREDICT, content=PADDED),
                client.post(PREDICT, content=iter([PADDED])),
                client.post(
                    PREDICT, content=gzip.compress(PADDED), headers={"Content-Encoding": "gzip"}
                ),
                client.post("/v1/models/wide/predict", json={"sequences": [WIDE_STEPS[:99]]}),
            ):
                assert_problem(refused, 503, "--max-pending-bytes")
                assert refused.headers["retry-after"] == "1"
            with attach(patient, f"{STREAMS}/crowded") as socket:
                socket.recv()
                with suppress(ConnectionClosed):
                    socket.send(bytes(12 * 10**5))
                assert close_code(socket) == 4503
            assert client.post(PREDICT, json=BATCH).is_success
            assert client.post(f"{STREAMS}/crowded", json=CHUNK).json()["offset"] == 1
        eventually(lambda: metric(client, "tcn_pending_bytes") == 0)


def test_a_gateway_goes_on_while_the_largest_replies_wait_to_be_read(light_models):
    """Its request is small, but the reply for 256 streams is not."""
    path, streams = "/v1/models/wide/streams", [{"stream": str(id_)} for id_ in range(256)]
    chunks = [stream | {"steps": WIDE_STEPS[:1]} for stream in streams]
    with (
        serving("serve", light_models, "--max-pending-bytes", 96 * MIB) as server,
        client_of(server) as client,
        ExitStack() as stack,
    ):
        client.put(path, json={"streams": streams}).raise_for_status()
        for _ in range(2):
            link = stack.enter_context(plain_socket(server))
            post(link, "/v1/models/wide/predict", {"sequences": [[[150, 1]] * 16_000]})
            client.post(path, json={"chunks": chunks}).raise_for_status()
            assert link.recv(12) == b"HTTP/1.1 200"
        for _ in range(3):
            stack.enter_context(link := plain_socket(server))
            with suppress(OSError):
                link.sendall(head(PREDICT, 21 * MIB) + PADDED * 20)
        assert_problem(client.post(PREDICT, content=PADDED * 20), 503)
        client.post(path, json={"chunks": chunks}).raise_for_status()


@pytest.mark.parametrize("way", ["sending", "reading"])
def test_slow_clients_lose_their_room_once_others_need_it(server, client, way):
    def keep_pace(link):
        with suppress(OSError):
            if way == "sending":
                link.sendall(b" " * (LEAST_PROGRESS // 2))
            else:
                link.recv(LEAST_PROGRESS // 2, MSG_WAITALL)

    with plain_socket(server) as first, plain_socket(server) as second:
        for link in (first, second):
            if way == "sending":
                link.sendall(head(PREDICT, 2 * MIB) + PADDED[: 3 * MIB // 4])
            else:
                post(link, "/v1/models/wide/predict", {"sequences": [WIDE_STEPS]})
                assert link.recv(12) == b"HTTP/1.1 200"
        statuses = []
        while len(statuses) < 36 and statuses[-2:] != [503, 200]:
            time.sleep(0.2)
            keep_pace(first), keep_pace(second)
            statuses.append(client.post(PREDICT, content=PADDED).status_code)
    assert statuses[-2:] == [503, 200]


def test_a_frame_past_the_limit_closes_its_socket(server, client):
    client.put(f"{STREAMS}/large")
    with attach(server, f"{STREAMS}/large") as socket:
        socket.recv()
        socket.send(bytes(12 * 10**5))
        assert json.loads(socket.recv())["offset"] == 10**5
        with suppress(ConnectionClosed):
            socket.send(bytes(3 * MIB))
        assert close_code(socket) == 1009


def test_a_connection_that_stays_idle_is_closed_in_the_end(light_models):
    impatient = (
        "from tcn_service import __main__, server; import tcn_service.server.process; "
        "server.process._KEEP_ALIVE_SECONDS = 0.1; __main__.main()"
    )
    with (
        serving("-c", impatient, "serve", light_models, program=sys.executable) as server,
        plain_socket(server) as link,
    ):
        post(link, PREDICT, BATCH)
        assert b"".join(iter(partial(link.recv, 9999), b"")).startswith(b"HTTP/1.1 200")


def test_slow_senders_are_dropped_and_idle_ones_are_not(server, client):
    for stream in ("slow", "idle"):
        client.put(f"{STREAMS}/{stream}")
    with ExitStack() as stack:
        silent, in_headers, in_body, idle = (
            stack.enter_context(plain_socket(server)) for _ in range(4)
        )
        in_frame = stack.enter_context(attach(server, f"{STREAMS}/slow"))
        idle_socket = stack.enter_context(attach(server, f"{STREAMS}/idle"))
        in_frame.recv(), idle_socket.recv()
        post(idle, PREDICT, BATCH)
        in_headers.sendall(b"GET /healthz HTTP/1.1\r\na: ")
        in_body.sendall(head(PREDICT, 1000))
        in_frame.socket.sendall(frame_head(MIB) + bytes(99))

        def steady():
            for start in range(0, MIB, 2**16):
                time.sleep(0.2)
                for link in (in_headers, in_body) if start < 2**18 else ():
                    link.sendall(b"1")
                yield PADDED[start : start + 2**16]

        assert client.post(PREDICT, content=steady()).is_success
        assert silent.recv(999) == b""
        for link in (in_headers, in_body):
            assert link.recv(999).startswith(b"HTTP/1.1 408")
        assert close_code(in_frame) == 4408

        idle_socket.send(json.dumps(CHUNK))
        assert json.loads(idle_socket.recv())["offset"] == 1
        idle.recv(9999)
        post(idle, PREDICT, BATCH)
        assert idle.recv(999).startswith(b"HTTP/1.1 200")


def test_a_reply_that_is_not_read_counts_until_its_client_is_dropped(server, client):
    dropped = metric(client, "tcn_stalled_connections_total")
    with plain_socket(server) as link:
        post(link, "/v1/models/wide/predict", {"sequences": [WIDE_STEPS]})
        assert link.recv(12) == b"HTTP/1.1 200"
        eventually(lambda: metric(client, "tcn_pending_bytes") >= MIB)
        eventually(lambda: metric(client, "tcn_stalled_connections_total") == dropped + 1)
        eventually(lambda: metric(client, "tcn_pending_bytes") == 0)


def test_a_client_that_reads_slowly_gets_its_whole_reply(server):
    with plain_socket(server) as link:
        post(link, "/v1/models/wide/predict", {"sequences": [WIDE_STEPS]})
        response = HTTPResponse(link)
        response.begin()
        parts = []
        for _ in range(40):  # a few times the least pace, for a few timeouts
            parts.append(response.read(LEAST_PROGRESS // 4))
            time.sleep(0.1)
        [prediction] = json.loads(b"".join(parts) + response.read())["predictions"]
        assert len(prediction["labels"]) == len(WIDE_STEPS)


def test_a_socket_that_is_not_read_stops_taking_frames_and_is_dropped(server, client):
    path, dropped = "/v1/models/wide/streams/deaf", metric(client, "tcn_stalled_connections_total")
    client.put(path)
    with attach(server, path, sock=plain_socket(server), max_queue=1, close_timeout=0) as socket:
        message = json.dumps({"steps": WIDE_STEPS[:100], "every": 1})
        frame = Frame(Opcode.TEXT, message.encode()).serialize(mask=True)
        with suppress(ConnectionError):  # all at once, so that the server stops within a frame
            socket.socket.sendall(frame * 1000)
        eventually(lambda: metric(client, "tcn_stalled_connections_total") == dropped + 1)
        eventually(lambda: metric(client, "tcn_pending_bytes") == 0)
        time.sleep(1)  # in which any frames that were left waiting would be taken
        assert 0 < client.get(path).json()["offset"] < 100 * 150
        assert metric(client, "tcn_pending_bytes") == 0


def test_a_low_soft_limit_on_open_files_does_not_limit_connections(light_models):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    lower = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (64, hard))
    with serving("serve", light_models, preexec_fn=lower) as server, ExitStack() as stack:
        for link in [stack.enter_context(plain_socket(server)) for _ in range(100)]:
            post(link, PREDICT, BATCH)
            assert link.recv(12) == b"HTTP/1.1 200"


def test_past_the_limit_of_connections_only_health_is_answered(light_models):
    with serving("serve", light_models, "--max-connections", 2) as server:
        with client_of(server) as first, client_of(server) as second, client_of(server) as third:
            assert first.get("/v1/models").is_success
            assert second.get("/v1/models").is_success
            assert_problem(third.get("/v1/models"), 503, "--max-connections")
            assert third.get("/healthz").is_success
            assert first.get("/v1/models").is_success
        with client_of(server) as later:
            eventually(lambda: later.get("/v1/models").is_success)
