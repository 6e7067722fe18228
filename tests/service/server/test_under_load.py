"""Overload, clients that leave, and stopping while busy."""

import asyncio
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from unittest.mock import AsyncMock, Mock

import httpx
import pytest
from fastapi import Request, Response
from websockets.exceptions import ConnectionClosed

from benchmarks import overload
from tcn_service.api import routing
from tcn_service.api.wire.schemas import Sequences
from tcn_service.budget import Budget
from tcn_service.problems import QueueFull
from tcn_service.settings import Settings
from tests.processes import serving
from tests.service.calls import (
    CHUNK,
    STREAMS,
    attach,
    client_of,
    eventually,
    log_lines,
    metric,
    plain_socket,
    post,
)
from tests.service.checks import assert_problem

HEAVY = "/v1/models/heavy"


def test_ten_times_the_load_under_a_memory_cap_is_refused_and_it_recovers(heavy_model):
    limits = ["--max-queue-seconds", "0.5", "--max-pending-bytes", "2000000"]
    for outcome in overload.measure(heavy_model, 1.5, 0.2, 512, limits).values():
        assert {200, 503} <= outcome.statuses.keys() <= {200, 429, 503}
        assert outcome.offered > 9 * outcome.capacity
        assert outcome.slowest_health < 2


def test_a_full_queue_refuses_like_bodies_unread_and_no_others(monkeypatch):
    async def full(request: Request, name: str, body: Sequences) -> Response:
        raise QueueFull("full")

    def is_read(name, size):
        body = {"type": "http.request", "body": b'{"sequences": []}', "more_body": False}
        receive = AsyncMock(return_value=body)
        scope = {
            "type": "http",
            "path_params": {"name": name},
            "state": {"service": Mock(settings=Settings())},
            routing.CONTEXT: routing.Context({b"content-length": b"%d" % size}, Budget(10**9)),
        }
        with pytest.raises(QueueFull, match="full"):
            asyncio.run(route.answer(scope, receive))
        return receive.called

    route, clock = routing.DirectRoute("/{name}", full), Mock(return_value=100)
    monkeypatch.setattr(routing, "monotonic", clock)
    assert is_read("a", 100_000)
    assert not is_read("a", 110_000)
    for name, size in [("b", 100_000), ("a", 10_000), ("a", 1_000_000), ("a", 99), ("a", 99)]:
        assert is_read(name, size)
    clock.return_value += 1
    assert is_read("a", 100_000)


def test_requests_whose_clients_left_are_dropped_before_they_run(heavy_model):
    body = {"sequences": [[1] * 30_000]}
    with serving("serve", heavy_model, "--threads", 1) as server, client_of(server) as client:
        with ExitStack() as stack:
            for _ in range(20):
                post(stack.enter_context(plain_socket(server)), f"{HEAVY}/predict", body)
            eventually(lambda: metric(client, "tcn_queued_jobs") >= 10)
        assert client.post(f"{HEAVY}/predict", json=body).is_success
        dropped = metric(client, "tcn_requests_total", route="predict", status="499")
        assert dropped >= 8
        assert metric(client, "tcn_batch_size_sum", work="classify") == 21 - dropped


def test_the_reaper_holds_up_no_live_stream(light_models):
    """Set TCN_STREAMS to abandon more."""
    count = int(os.environ.get("TCN_STREAMS", 10_000))

    async def abandon(port):
        async def open_each(numbers):
            for number in numbers:
                status, _ = await raw.call(overload.request("PUT", f"{STREAMS}/{number}"))
                assert status == 201

        raw, numbers = overload.Client(port), iter(range(count))
        await asyncio.gather(*(open_each(numbers) for _ in range(16)))
        raw.close()

    with (
        serving("serve", light_models, "--stream-ttl", 2) as server,
        client_of(server) as client,
        ThreadPoolExecutor() as pool,
    ):
        client.put(f"{STREAMS}/live")
        opening, waits = pool.submit(asyncio.run, abandon(server.port)), []
        while metric(client, "tcn_expired_streams_total") < count:
            assert not opening.done() or opening.result() is None
            for _ in range(10):
                reply = client.post(f"{STREAMS}/live", json=CHUNK)
                waits.append(reply.elapsed.total_seconds())
                assert reply.json()["offset"] == len(waits)
                time.sleep(0.005)
        assert metric(client, "tcn_open_streams") == 1
    print(f"The slowest of {len(waits)} appends took {max(waits):.3f} s.")
    assert max(waits) < 1


def test_sigterm_under_load_fails_readiness_and_answers_all_that_was_accepted(heavy_model):
    def append_until_turned_away(stream):
        """A connection that is refused took nothing; one that is cut would raise."""
        offset = 0
        with client_of(server) as client, suppress(httpx.ConnectError):
            client.put(f"{HEAVY}/streams/{stream}")
            while time.monotonic() < deadline[0]:
                reply = client.post(f"{HEAVY}/streams/{stream}", json={"steps": [1] * 50})
                offset += 50
                assert reply.json()["offset"] == offset
        return offset

    deadline = [time.monotonic() + 60]
    with (
        serving("serve", heavy_model, "--drain-seconds", 2, "--threads", 1) as server,
        client_of(server) as client,
        ThreadPoolExecutor() as pool,
        plain_socket(server) as long,
    ):
        client.put(f"{HEAVY}/streams/socket")
        appending = [pool.submit(append_until_turned_away, stream) for stream in range(4)]
        eventually(lambda: metric(client, "tcn_requests_total", route="append") > 20)
        with attach(server, f"{HEAVY}/streams/socket") as socket:
            socket.recv()
            server.process.terminate()
            deadline[0] = time.monotonic() + 1.5
            eventually(lambda: not client.get("/readyz").is_success)
            assert_problem(client.get("/readyz"), 503, "stopping")
            assert client.get("/v2/health/ready").status_code == 503
            assert client.get("/healthz").is_success

            # Both outlast the two seconds.
            post(long, f"{HEAVY}/predict", {"sequences": [[1] * 200_000]})
            socket.send(json.dumps({"steps": [1] * 200_000, "every": 64}))
            assert json.loads(socket.recv(timeout=60))["offset"] == 200_000
            with pytest.raises(ConnectionClosed, match="1012"):
                socket.recv(timeout=60)
        assert long.recv(99).startswith(b"HTTP/1.1 200")
        assert all(task.result() for task in appending)
        server.process.wait(30)
        assert {line["level"] for line in log_lines(server) if "route" not in line} == {"info"}
