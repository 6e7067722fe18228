"""Every kind of model, from a user's file through `tcn train` to the service."""

import json

import httpx
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from sklearn.linear_model import LogisticRegression

import tcn_model
from tests.commands import tcn, tcn_json
from tests.processes import serving
from tests.training.tasks import dataset_of, fit, scores_of, write_npz

EVENTS = ["open", "read", "write", "flush", "close"]


def write_diagnoses(path, random, count=160):
    """A spike, a slow wave, both or neither."""
    lines = []
    for spike, wave in random.random((count, 2)) < [0.3, 0.5]:
        steps = random.normal(0, 0.3, 32) + 1.5 * wave * np.sin(np.arange(32) / 3)
        steps[random.integers(32)] += 6 * spike
        labels = ["spike"] * int(spike) + ["wave"] * int(wave)
        lines.append(json.dumps({"signal": steps.round(3).tolist(), "labels": labels}))
    path.write_text("\n".join(lines))


def write_machine(path, random, rows=3000):
    """It shakes and it runs hot, in spells. No line can tell shaking from one step."""
    shaking, hot = np.repeat(random.random((rows // 100, 2)) < 0.5, 100, axis=0).T
    table = [random.normal(0, 0.2 + 2 * shaking), random.normal(50 + 8 * hot), shaking, hot]
    header = "vibration,temperature,shaking,hot"
    np.savetxt(path, np.column_stack(table), "%.3g", ",", header=header, comments="")


def write_logs(path, random, count=200):
    """The events go round, forwards or backwards; so the next one follows from the last two."""
    lines = [
        " ".join(EVENTS[(start + way * step) % 5] for step in range(20))
        for start, way in zip(
            random.integers(5, size=count), random.choice([1, -1], count), strict=True
        )
    ]
    path.write_text("\n".join(lines))


def write_sessions(path, random, count=160):
    """The same events, in one order or the other."""
    lines = []
    for label in np.arange(count) % 2:
        events = random.choice(EVENTS[1:4], 8).tolist()
        at = random.integers(8)
        events[at:at] = ["open", "close"][:: 1 - 2 * label]
        lines.append(json.dumps({"tokens": events, "label": ["good", "bad"][label]}))
    path.write_text("\n".join(lines))


KINDS = {
    "diagnoses.jsonl": (write_diagnoses, ["--label", "labels", "--recipe", "fast"]),
    "shaking.csv": (write_machine, ["--label", "shaking", "--ignore", "hot", "--shape=continuous"]),
    "machine.csv": (write_machine, ["--label", "shaking,hot", "--shape=continuous"]),
    "logs.txt": (write_logs, ["--next-token", "--tied-weights", "--width", 16, "--epochs", 15]),
    "sessions.jsonl": (write_sessions, ["--width", 16, "--epochs", 30]),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")
    for name, (write, options) in KINDS.items():
        path, test = folder / name, folder / f"test-{name}"
        write(path, np.random.default_rng(0))
        write(test, np.random.default_rng(1))
        told = tcn("train", path, "-o", path.with_suffix(".onnx"), "--test", test, *options)
        path.with_suffix(".out").write_text(told.stdout)
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with serving("serve", folder) as server, httpx.Client(base_url=server.url) as client:
        yield client


def scores(folder, name):
    return tcn_json("evaluate", (folder / name).with_suffix(".onnx"), folder / f"test-{name}")


def answers(client, model, steps):
    """The batch route's, and that of a stream that is fed one step at a time."""
    route = f"/v1/models/{model}"
    [batch] = client.post(f"{route}/predict", json={"sequences": [steps]}).json()["predictions"]
    client.put(f"{route}/streams/s").raise_for_status()
    for step in steps:
        client.post(f"{route}/streams/s", json={"steps": [step]}).raise_for_status()
    stream = client.delete(f"{route}/streams/s").json()
    for name, value in stream["probabilities"].items():
        assert value == pytest.approx(np.ravel(batch["probabilities"][name])[-1], abs=1e-4)
    return batch, stream


def test_a_sequence_can_have_several_labels(folder, client):
    found = scores(folder, "diagnoses.jsonl")
    assert min(found["auroc"], found["average_precision"], found["macro_f1"]) > 0.95
    assert "AUROC" in (folder / "diagnoses.out").read_text()
    both = 1.5 * np.sin(np.arange(32) / 3) + 6 * (np.arange(32) == 20)
    noise = np.random.default_rng(2).normal(0, 0.3, 32)
    for steps, labels in [(both + noise, {"spike", "wave"}), (noise, set())]:
        batch, stream = answers(client, "diagnoses", steps[:, None].tolist())
        assert set(batch["labels"]) == set(stream["labels"]) == labels


def test_each_step_gets_a_label_that_no_line_could_give(folder, client):
    assert scores(folder, "shaking.csv")["accuracy"] > 0.93
    random = np.random.default_rng(2)
    steps = np.column_stack([random.normal(0, [0.2] * 40 + [2.2] * 40), random.normal(50, 1, 80)])
    batch, stream = answers(client, "shaking", steps.tolist())
    assert (batch["labels"][39], stream["label"]) == ("0", "1")


def test_each_step_can_have_several_labels(folder, client):
    assert scores(folder, "machine.csv")["macro_f1"] > 0.93
    steps = np.random.default_rng(2).normal([0, 58], [2.2, 1], (40, 2))
    assert sorted(answers(client, "machine", steps.tolist())[1]["labels"]) == ["hot", "shaking"]


def test_the_next_token_is_scored_by_the_embedding_itself(folder, client):
    found = scores(folder, "logs.txt")
    assert found["accuracy"] > 0.96  # the first answer of 19 is a toss-up
    assert found["perplexity"] < 1.15
    assert answers(client, "logs", ["flush", "write", "read"])[1]["label"] == "open"
    stored = map(numpy_helper.to_array, onnx.load(folder / "logs.onnx").graph.initializer)
    embedding, head = (one / np.linalg.norm(one) for one in stored if one.shape == (6, 16))
    np.testing.assert_allclose(embedding, head, atol=1e-6)  # calibration only scales it


def test_token_order_is_learned_and_unknown_tokens_are_all_alike(folder, client):
    assert scores(folder, "sessions.jsonl")["accuracy"] > 0.95
    steps = ["read", "read", "write", "close", "open", "flush", "read", "write", "read"]
    first, second = (answers(client, "sessions", [new, *steps])[0] for new in ("seek", "stat"))
    assert first == second
    assert first["label"] == "bad"


def test_the_tutorials_run_learns(tmp_path):
    def write(seed):
        sequences = np.random.default_rng(seed).uniform(-0.5, 0.5, (200, 10, 4))
        return write_npz(tmp_path / f"{seed}.npz", sequences, sequences[:, -1].argmax(axis=1))

    tutorial = "--recipe paper --levels 1 --width 4 --kernel-size 4 --optimizer sgd "
    tutorial += "--learning-rate 0.1 --batch-size 4 --epochs 20"
    tcn("train", write(0), "-o", tmp_path / "model.onnx", *tutorial.split())
    assert tcn_json("evaluate", tmp_path / "model.onnx", write(1))["accuracy"] > 0.75  # of 4
    assert tcn_model.load(tmp_path / "model.onnx").spec.receptive_field == 7


def test_a_steps_place_in_its_recording_cannot_be_read():
    def recordings(seed):
        labels = [(np.arange(900) >= 570).astype(int)] * 6
        return dataset_of(np.random.default_rng(seed).standard_normal((6, 900)), labels, None, True)

    assert scores_of(fit(recordings(0), epochs=20), recordings(1)).auroc < 0.62


def test_a_channel_that_drifts_is_not_trusted_over_a_steady_one():
    def room(seed, warmth):
        random = np.random.default_rng(seed)
        occupied = np.arange(4000) // 200 % 3 == 0
        light = random.normal(5 * occupied)
        temperature = warmth + np.sin(np.arange(4000) / 500) + 0.5 * occupied
        return dataset_of([np.column_stack([light, temperature])], [occupied], None, True)

    winter, summer = room(0, warmth=20), room(1, warmth=23)
    line = LogisticRegression().fit(winter.sequences[0], winter.labels.codes)
    least = line.score(summer.sequences[0], summer.labels.codes) - 0.005
    assert scores_of(fit(winter), summer).accuracy > least
