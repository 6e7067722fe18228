"""The Python client's streams, on either store."""

from dataclasses import astuple

import numpy as np
import pandas as pd
import pytest

from benchmarks.servers import wait_until
from tcn_model import InputError, load
from tcn_model.atomic import write_atomically
from tcn_model.data.names import numbered_channels
from tcn_service.client import Client
from tests.service.streams.fleet.pumps import readings, write_pump


@pytest.fixture
def python_client(server):
    with Client(server.url) as opened:
        yield opened


@pytest.fixture
def serve(client, fleet_folder):
    def serve(name, file):
        version = load(file, "cpu").version
        write_atomically(fleet_folder / f"{name}.onnx", file.read_bytes())
        wait_until(lambda: client.get(f"/{name}").json().get("version") == version)

    return serve


@pytest.mark.parametrize(("reduction", "window"), [("none", None), ("mean", 5)])
def test_a_resume_between_hops_changes_no_event(
    python_client, client, serve, tmp_path, reduction, window
):
    serve(reduction, write_pump(tmp_path / "pump.onnx", reduction=reduction))
    random = np.random.default_rng(0)
    steps = np.array(readings("".join(random.choice([*".LJ"], 25).repeat(7))))
    options = {"window": window, "hop": 3, "events": {"min_steps": 4, "hold_steps": 3}}
    raised = []
    with python_client.stream(reduction, **options) as stream:
        for chunk in np.split(steps, np.unique(random.integers(1, len(steps), 50))):
            raised += stream.push(chunk).events
            client.delete(f"/{reduction}/streams/{stream.id}").raise_for_status()
    [batch] = python_client.predict(reduction, [steps], **options)
    assert len(raised) > 8
    assert [astuple(one)[:-1] for one in raised] == [astuple(one)[:-1] for one in batch.events]


def test_a_moved_stream_resumes_with_its_new_window(python_client, client, serve, case_named):
    old, new = case_named("pooled"), case_named("steps")
    steps = old.signal(np.random.default_rng(1), 300)
    serve("moving", old.path)
    with python_client.stream("moving") as stream:
        path = f"/moving/streams/{stream.id}"
        before = stream.push(steps[:100])
        serve("moving", new.path)
        client.post(f"{path}/move").raise_for_status()
        moved = stream.push(steps[100:299])
        client.delete(path).raise_for_status()
        resumed = stream.push(steps[299:])
    assert before.offset - before.start != moved.offset - moved.start
    assert (resumed.version, resumed.start) == (moved.version, moved.start + 1)


def test_a_frames_time_is_never_taken_for_an_unnamed_channel(python_client, serve, tmp_path):
    file = write_pump(tmp_path / "pump.onnx", reduction="mean", channels=numbered_channels(2))
    serve("unnamed", file)
    frame = pd.DataFrame(readings("JJJ"), columns=["a", "b"]).assign(time=[7, 8, 9], label=1)
    frames = [frame[["time", "a", "b", "label"]], frame[["b", "a"]]]
    assert [one.label for one in python_client.predict("unnamed", frames)] == ["jam"] * 2
    with python_client.stream("unnamed", window=3) as stream:
        with pytest.raises(InputError, match=r"expected 2 channels, got 1 \(b\)"):
            stream.push(frame[["time", "b"]])
        assert [stream.push(one).label for one in frames] == ["jam"] * 2
    with pytest.raises(InputError, match="expected 2 channels"):
        python_client.predict("unnamed", [frame[["time", "b"]]])
