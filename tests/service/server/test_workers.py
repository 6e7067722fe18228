"""Several processes behind one port."""

import os
import re
import shutil
import signal
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.commands import refusal
from tests.processes import TCN, run, serving
from tests.service.calls import (
    BATCH,
    CHUNK,
    PREDICT,
    STREAMS,
    client_of,
    eventually,
    log_lines,
    metric,
)


def test_they_need_a_shared_store(light_models):
    said = refusal("serve", light_models, "--workers", 2)
    assert "--state-url" in said


def test_a_worker_that_cannot_load_stops_the_server_with_its_reason(tmp_path, empty_store):
    options = ["--workers", 2, "--state-url", empty_store.url, "--port", 0]
    said = run(TCN, "serve", tmp_path, *options, check=False).stderr
    assert said.count("holds no .onnx file") == 1
    assert "Serving" not in said


def test_two_share_streams_and_counts_and_one_that_dies_is_replaced(light_models, empty_store):
    def one_client_for_each_worker():
        clients = {}
        while len(clients) < 2:
            client = stack.enter_context(client_of(server))
            id_ = client.get("/healthz").headers["x-request-id"]
            server.wait_for(f'"{id_}"')
            [line] = [line for line in log_lines(server) if line.get("request_id") == id_]
            clients[line["pid"]] = client
        return clients

    def predictions(client):
        return metric(client, "tcn_requests_total", route="predict", status="200")

    options = ["--workers", 2, "--state-url", empty_store.url, "--access-log"]
    with serving("serve", light_models / "last.onnx", *options) as server, ExitStack() as stack:
        (doomed, first), (_, second) = one_client_for_each_worker().items()
        first.put(f"{STREAMS}/a")
        totals = []
        for offset, client in enumerate([first, second, second] * 5, 1):
            assert client.post(f"{STREAMS}/a", json=CHUNK).json()["offset"] == offset
            client.post(PREDICT, json=BATCH)
            totals.append(predictions(client))
        assert totals == sorted(totals)
        for client in (first, second):
            eventually(lambda client=client: predictions(client) == 15)
            assert metric(client, "tcn_predictions_total") == 30
            assert metric(client, "tcn_request_seconds_count", route="append") == 15
            assert metric(client, "tcn_workers") == 2
        eventually(lambda: metric(first, "tcn_open_streams") == 1)

        cpu_seconds = metric(second, "process_cpu_seconds_total")
        os.kill(doomed, signal.SIGKILL)
        eventually(lambda: metric(second, "tcn_workers") == 1)
        assert metric(second, "process_cpu_seconds_total") >= cpu_seconds > 0
        server.wait_for("took its place")
        survivors = one_client_for_each_worker()
        assert [predictions(client) for client in survivors.values()] == [15, 15]
        eventually(lambda: metric(second, "tcn_workers") == 2)

        server.process.terminate()
        assert server.process.wait(30) == 0
        for pid in survivors:
            with pytest.raises(ProcessLookupError):
                os.kill(pid, 0)


def metrics_folder(server):
    maps = Path(f"/proc/{workers_of(server)[0]}/maps").read_text()
    return Path(re.search(r"/\S*tcn-metrics-[^/]+", maps)[0])


def test_they_count_in_memory_and_serve_on_if_their_files_are_removed(light_models, empty_store):
    options = ["--workers", 2, "--state-url", empty_store.url]
    with (
        serving("serve", light_models / "last.onnx", *options) as server,
        client_of(server) as client,
    ):
        eventually(lambda: metric(client, "tcn_workers") == 2)
        assert metrics_folder(server).parent == Path("/dev/shm")
        shutil.rmtree(metrics_folder(server))
        assert client.post(PREDICT, json=BATCH).is_success
        assert client.get("/metrics").is_success
        assert not log_lines(server)
        kill_workers(server)
        server.wait_for("(?s)(took its place.*){2}")
        eventually(lambda: metric(client, "tcn_workers") == 2)


def test_they_stop_when_their_supervisor_is_killed(light_models, empty_store):
    def is_closed():
        with socket.socket() as link:
            return link.connect_ex(("127.0.0.1", server.port)) != 0

    options = ["--workers", 2, "--state-url", empty_store.url]
    with serving("serve", light_models / "last.onnx", *options) as server:
        folder = metrics_folder(server)
        server.process.kill()
        eventually(is_closed)
    shutil.rmtree(folder)


def workers_of(server):
    children = Path(f"/proc/{server.process.pid}/task/{server.process.pid}/children").read_text()
    commands = {int(pid): Path(f"/proc/{pid}/cmdline").read_text() for pid in children.split()}
    return [pid for pid, command in commands.items() if "spawn_main" in command]


def kill_workers(server):
    for pid in workers_of(server):
        os.kill(pid, signal.SIGKILL)


def test_they_are_replaced_whatever_state_the_folder_is_in(light_models, empty_store, tmp_path):
    folder, content = tmp_path / "models", (light_models / "last.onnx").read_bytes()
    folder.mkdir()
    (folder / "last.onnx").write_bytes(content)
    with serving("serve", folder, "--workers", 2, "--state-url", empty_store.url) as server:
        for name in ("last.onnx", "other.onnx"):
            (folder / name).write_bytes(content[:200])
        kill_workers(server)
        with client_of(server) as client:
            assert client.get("/readyz").status_code == 503
            (folder / "last.onnx").write_bytes(content)
            eventually(lambda: client.post(PREDICT, json=BATCH).is_success)
        server.wait_for("(?s)(took its place.*){2}")


def test_the_server_ends_when_no_worker_is_left_and_none_can_start(
    light_models, empty_store, tmp_path
):
    options = ["--workers", 2, "--state-url", empty_store.url]
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with serving("serve", light_models, *options, env=os.environ | {"PYTHONPATH": path}) as server:
        (tmp_path / "onnxruntime.py").write_text("raise SystemExit(1)")  # a broken upgrade
        kill_workers(server)
        assert server.process.wait(30) == 1
        assert "no worker is left" in server.log.read_text()
