"""Channels are matched by name for each version of a model."""

import csv
import subprocess
from itertools import count

import httpx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from benchmarks.servers import Service, wait_until
from tcn_model import InputError
from tcn_model.spec import Description
from tcn_service.client import Client
from tests.linear_models import write_linear_model
from tests.processes import TCN

WEIGHTS = {"x": [1, 0], "y": [0, 2], "z": [3, 0], "channel_0": [1, 0], "channel_1": [0, 2]}
WEIGHTS["offset"] = WEIGHTS["x"]
NUMBERED = "channel_0", "channel_1"
STEPS = np.random.default_rng(0).normal([2, -1], size=(8, 2))


def expected(steps, channels="xy"):
    """The first class's probability, from steps of x and y."""
    logits = steps.mean(axis=0) * [("x" in channels), 2 * ("y" in channels)]
    return 1 / (1 + np.exp(logits[1] - logits[0]))


def write(path, channels):
    description = Description(classes=("a", "b"), channels=tuple(channels))
    part = write_linear_model(
        path.with_suffix(".part"), description, [WEIGHTS[name] for name in channels], "mean"
    )
    part.replace(path)


class Served:
    def __init__(self, server, folder):
        self.server, self.folder = server, folder

    def swap(self, name, channels):
        write(self.folder / f"{name}.onnx", channels)
        url = f"{self.server.url}/v1/models/{name}"
        wait_until(lambda: httpx.get(url).json().get("channels") == list(channels))

    def restart(self):
        """The streams go, and so does every version but the current one."""
        self.server.kill()
        self.server.start()
        self.server.ready()


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("versions")
    write(folder / "first.onnx", "xy")
    with Service(tmp_path_factory.mktemp("logs"), folder) as server:
        yield Served(server.ready(), folder)


@pytest.fixture
def client(served):
    with Client(served.server.url, retry_for=120) as opened:
        yield opened


def test_a_stream_that_is_taken_over_keeps_its_own_versions_channels(served, client):
    served.swap("kept", "xy")
    client.stream("kept", "old").push(STEPS[:4])
    served.swap("kept", "yx")
    streams = f"{served.server.url}/v1/models/kept/streams"
    assert httpx.get(f"{streams}/old").json()["channels"] == ["x", "y"]
    assert httpx.put(f"{streams}/new").json()["channels"] == ["y", "x"]
    with client.stream("kept", "old", channels=["y", "x"]) as stream:
        assert_allclose(stream.push(STEPS[4:, ::-1]).probabilities["a"], expected(STEPS), 1e-5)
        with pytest.raises(InputError, match="expected 2 channel values"):
            stream.push([[1, 2, 3]])


def test_every_form_of_steps_is_rearranged_for_the_version_that_it_resumes_on(served, client):
    forms = {
        "array": lambda steps: steps,
        "lists": np.ndarray.tolist,
        "dicts": lambda steps: [{"y": y, "x": x} for x, y in steps.tolist()],
        "frame": lambda steps: pd.DataFrame(steps, columns=["x", "y"]),
    }
    swaps = {"turned": ("xy", "yx"), "named": (NUMBERED, "yx"), "fewer": ("xy", "y")}
    swaps |= {"more": ("xy", "xyz"), "renumbered": (NUMBERED, NUMBERED[::-1])}
    played = [("turned", form) for form in forms]
    played += [("named", "frame"), ("fewer", "array"), ("renumbered", "array"), ("more", "array")]
    for name, (before, _) in swaps.items():
        write(served.folder / f"{name}.onnx", before)
    for name, (before, _) in swaps.items():
        served.swap(name, before)
    streams = [client.stream(name) for name, _ in played]
    for stream, (_, form) in zip(streams, played, strict=True):
        stream.push(forms[form](STEPS[:4]))
    for name, (_, after) in swaps.items():
        write(served.folder / f"{name}.onnx", after)
    served.restart()

    with pytest.raises(InputError, match=r"can't go on with version .* 'z' is missing"):
        streams.pop().push(STEPS[4:])
    for stream, (name, form) in zip(streams, played, strict=False):
        for start, end in [(4, 6), (6, 8)]:
            answer = stream.push(forms[form](STEPS[start:end]))
            right = expected(STEPS[:end], "y" if name == "fewer" else "xy")
            assert_allclose(answer.probabilities["a"], right, 1e-5, err_msg=f"{name}, {form}")


def test_a_frame_that_uses_numbered_names_is_matched_by_them(served, client):
    served.swap("numbered", NUMBERED)
    frame = pd.DataFrame(STEPS, columns=NUMBERED)[list(NUMBERED[::-1])]
    answers = [*client.predict("numbered", frame), *client.predict("numbered", [frame])]
    for answer in [*answers, client.stream("numbered").push(frame)]:
        assert_allclose(answer.probabilities["a"], expected(STEPS), 1e-5)
    frame = frame.rename(columns={"channel_0": "temperature"})
    with pytest.raises(InputError, match="named 'channel_0'"):
        client.predict("numbered", [frame])
    with pytest.raises(InputError, match="named 'channel_0'"):
        client.stream("numbered").push(frame)


@pytest.mark.parametrize("first", ["xy", NUMBERED], ids=["named", "numbered"])
def test_the_command_matches_its_header_to_each_version(served, first):
    served.swap("piped", first)
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    command = [TCN, "stream", served.server.url, "piped", "--retry-for", "120"]
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        answers, counts = csv.DictReader(process.stdout), {"old": count(), "new": count()}

        def send(device):
            at = next(counts[device])
            process.stdin.write(f"{device},{STEPS[at, 0]},{STEPS[at, 1]}\n")
            assert_allclose(float(next(answers)["a"]), expected(STEPS[: at + 1]), atol=1e-4)

        process.stdin.write("device,x,y\n")
        send("old")
        served.swap("piped", "yx")
        for device in ("new", "old"):
            send(device)
        served.restart()
        for device in ("old", "new"):
            send(device)


def test_a_push_to_many_follows_each_streams_version(served, client):
    served.swap("many", "xy")
    streams = [client.stream("many", channels=["x", "y"]) for _ in range(3)]
    client.push(streams[:2], [STEPS[:2]] * 2)
    served.swap("many", "yx")
    streams[2].push(STEPS[:2])
    httpx.post(f"{served.server.url}/v1/models/many/streams/{streams[1].id}/move")
    for start, together in [(2, [streams[:2], streams[2:]]), (5, [streams])]:
        for some in together:
            for answer in client.push(some, [STEPS[start : start + 3]] * len(some)):
                assert_allclose(answer.probabilities["a"], expected(STEPS[: start + 3]), 1e-5)


def test_a_push_to_many_takes_a_channel_named_offset(served, client):
    served.swap("clashing", ("offset", "y"))
    [answer] = client.push([client.stream("clashing")], [STEPS])
    assert_allclose(answer.probabilities["a"], expected(STEPS), 1e-5)
