"""The load generator counts what the server did, and notices a wrong answer."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from benchmarks import fleet
from benchmarks.load import Client, ask, drive
from benchmarks.served import Body, Carrier, Served
from benchmarks.servers import Program, Service, wait_until
from benchmarks.wire import request
from tcn_model.spec import Description
from tests.linear_models import write_linear_model

random = np.random.default_rng(0)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    file = tmp_path_factory.mktemp("benchmarks") / "mean.onnx"
    write_linear_model(
        file, Description(classes=tuple("abc"), channels=tuple("xyz")), np.eye(3), "mean"
    )
    with Service(file.parent, file) as server:
        yield Served(server.ready(), file)


@pytest.mark.parametrize("body", get_args(Body))
def test_a_batch_answer_is_checked_against_its_own_sequence(model, body):
    workload = model.batches(random.normal(size=(3, 2, 5, 3)), body)
    workload.run(0.02)
    assert workload.check() < 1e-5
    with pytest.raises(AssertionError, match="differs"):
        replace(workload, clients=workload.clients[::-1]).check()


@pytest.mark.parametrize("carrier", get_args(Carrier))
@pytest.mark.parametrize("size", [1, 6000])
def test_the_steps_counted_are_the_steps_that_the_server_took(model, carrier, size):
    workload = model.streams(random.normal(size=(1, 3, size, 3)), carrier)
    counted = sum(run.rate * run.seconds for run in [workload.run(0.02), workload.run(0.02)])
    assert f'"offset":{round(counted)}'.encode() in workload.clients[0].reply
    assert workload.check() < 1e-5


def test_a_paced_load_sends_what_is_due_beside_a_body_too_large_to_leave_at_once(model):
    large = model.batches(random.normal(size=(1, 1, 500_000, 3)), "npy")
    paced = model.streams(random.normal(size=(4, 3, 1, 3)), full=True)
    run = paced.run(0.099, rate=200, beside=large.clients)
    assert len(run.latencies) == 20
    offsets = {json.loads(client.reply)["offset"] for client in paced.clients}
    assert offsets == {model.window + 5}
    assert max(paced.check(), large.check()) < 1e-4


def test_a_refusal_is_never_counted(model):
    chunks = {"chunks": [{"stream": "never-opened", "steps": [[1, 2, 3]]}]}
    with pytest.raises(RuntimeError, match="plain answer"):
        drive(model.server, [Client([request("POST", f"{model.route}/streams", chunks)])], 0.01)
    with pytest.raises(RuntimeError, match="404"):
        ask(model.server, request("GET", "/v1/models/other"))


def test_a_program_stops_with_the_processes_that_it_started(tmp_path):
    program = Program(tmp_path)
    program.command = [sys.executable, "-c", "import os, time; os.fork(); time.sleep(60)"]
    with program:
        wait_until(lambda: len(program.family()) == 2)
        child = Path(f"/proc/{program.family()[1]}/cmdline")

    def has_ended():
        try:
            return not child.read_bytes()  # it is empty until the process is reaped
        except OSError:
            return True

    wait_until(has_ended, 30)


def test_every_device_of_a_fleet_sends_each_second_and_has_its_events_checked(tmp_path):
    description = Description(classes=tuple("abc"), channels=tuple("xyz"))
    file = write_linear_model(tmp_path / "steps.onnx", description, np.eye(3), "none")
    signals = random.normal(size=(fleet.SIGNALS, 1, fleet.STEPS, 3))
    with Service(tmp_path, file) as server:
        devices = fleet.Fleet(server.ready(), file, signals, devices=30)
        assert [len(devices.run(carrier).latencies) for carrier in fleet.CARRIERS] == [30, 30]
        assert fleet.events_begun(server) > 0
