"""From raw recordings to a model that reads more of them with no options, by command or request."""

import csv
import io

import httpx
import numpy as np
import pytest
from numpy.testing import assert_allclose

import tcn_model
from tcn_model.cli.options import make_guide
from tcn_model.data.files import read_files
from tcn_model.training.data.preparation import prepare
from tcn_model.training.recipes import Options
from tests.commands import refusal, tcn, tcn_json
from tests.data.samples import table
from tests.data.signal_files import as_edf, as_flac, as_mat, as_wav
from tests.processes import serving

TINY = ["--width", 8, "--epochs", 12, "--no-augment"]
PITCHES = {"low": 40, "high": 170}
START = 1_740_000_000


def tone(label, seconds, rate=1000):
    waves = np.sin(2 * np.pi * PITCHES[label] * np.arange(seconds * rate) / rate)
    return (9000 * waves + np.random.default_rng(0).normal(0, 900, len(waves))).astype("<i2")[
        :, None
    ]


def rows_of(*command):
    return list(csv.DictReader(io.StringIO(tcn("predict", *command).stdout)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("recordings")


@pytest.fixture(scope="module")
def tones(folder):
    (folder / "tones").mkdir()
    for label in PITCHES:
        (folder / f"tones/{label}_1.wav").write_bytes(as_wav(tone(label, 8), 1000))
    model = folder / "tones.onnx"
    options = ["--file-names", "{label}_{}", "--window", "0.1s", "--filters", 0]
    tcn("train", folder / "tones", "-o", model, *options, *TINY)
    return model


def test_long_recordings_are_scored_and_answered_by_window_at_any_rate(tones, tmp_path):
    for label in PITCHES:
        (tmp_path / f"{label}_2.flac").write_bytes(as_flac(tone(label, 2.05, 4000), 4000))
    scores = tcn_json("evaluate", tones, tmp_path)
    assert (scores["count"], scores["accuracy"], tcn_model.load(tones).spec.window) == (40, 1, 100)
    rows = rows_of(tones, tmp_path / "low_2.flac", "--window", 500)
    assert [(row["start"], row["end"], row["label"]) for row in rows] == [
        (str(start), str(start + 500), "low") for start in range(0, 2000, 500)
    ]
    assert_allclose([float(row["start_time"]) for row in rows], [0, 0.5, 1, 1.5], atol=1e-3)


def test_validation_keeps_a_window_away_from_training(tmp_path):
    for label in PITCHES:
        (tmp_path / f"{label}.mat").write_bytes(as_mat(x=np.arange(5000.0)))
    dataset = read_files([tmp_path], make_guide(file_names="{label}", window="100"))
    data = prepare(dataset, Options())
    trained_on = np.concatenate(data.kept.recordings.sequences + data.kept.sequences)
    assert np.min(data.held.sequences) - trained_on.max() > 100
    assert (set(data.held.lengths), data.held.labels.counts()) == ({100}, {"high": 10, "low": 10})


def test_recordings_too_long_to_train_on_whole_are_cropped_unasked(tmp_path):
    for label in PITCHES:
        (tmp_path / f"{label}.wav").write_bytes(as_wav(tone(label, 100)))
    data = prepare(read_files([tmp_path], make_guide(file_names="{label}")), Options())
    assert (data.task.longest, data.description.reading.window) == (4096, None)


LEVELS = {"idle": 0, "hot": 3, "cold": -3}
STATES = np.array(["idle", "hot", "idle", "cold"]).repeat(50)[np.arange(4000) % 200]


def write_days(folder, states=STATES, days=2):
    folder.mkdir()
    heat = np.vectorize(LEVELS.get)(states) + np.random.default_rng(0).normal(0, 0.3, len(states))
    for day, steps in enumerate(np.array_split(np.arange(len(states)), days)):
        rows = zip(["m1"] * len(steps), START + steps, heat[steps].round(3), strict=True)
        (folder / f"day{day}.csv").write_text(table([["machine", "time", "heat"], *rows]))
    return folder


@pytest.fixture(scope="module")
def days(folder):
    spans = [["m1", at, at + 50, STATES[at]] for at in range(50, 4000, 100)]
    (folder / "spans.csv").write_text(table([["id", "start", "end", "label"], *spans]))
    instants = [["m1", at + 25, label] for _, at, _, label in spans]
    (folder / "instants.csv").write_text(table([["id", "time", "label"], *instants]))
    return write_days(folder / "days")


@pytest.fixture(scope="module")
def machine(folder, days):
    options = ["--label-file", folder / "spans.csv", "--background", "none"]
    tcn("train", days, "-o", folder / "machine.onnx", *options, *TINY)
    return folder / "machine.onnx"


@pytest.mark.parametrize(("labels", "count"), [("spans.csv", 2000), ("instants.csv", 40)])
def test_unlabelled_steps_are_left_out_of_the_loss_and_the_scores(folder, days, labels, count):
    options, model = ["--label-file", folder / labels], folder / "partial.onnx"
    told = tcn("train", days, "-o", model, *options, "--test", days, *TINY).stdout
    assert f"of {count}\n" in told
    scores = tcn_json("evaluate", model, days, *options)
    assert (scores["classes"], scores["count"]) == (["cold", "hot"], count)
    assert scores["accuracy"] > 0.95
    streamed = tcn_json("evaluate", model, days, *options, "--stream")
    assert (streamed["count"], streamed["accuracy"]) == (count, pytest.approx(scores["accuracy"]))
    if count > 40:  # an alarm where nothing is labelled is not known to be false
        assert (scores["events"]["found"], scores["events"]["false_alarms"]) == (40, 0)


def test_a_background_names_the_unlabelled_steps_from_then_on(folder, days, machine):
    scores = tcn_json("evaluate", machine, days, "--label-file", folder / "spans.csv")
    assert (scores["count"], scores["per_class"]["none"]["count"]) == (4000, 2000)
    assert scores["accuracy"] > 0.95


def test_one_class_of_marks_needs_a_background_and_the_advice_works(folder, days):
    options = ["--label-file", folder / "spans.csv", "--class", "alarm=hot", *TINY, "--no-report"]
    command = ["train", days, "-o", folder / "alarm.onnx", *options]
    assert "--background" in refusal(*command)
    tcn(*command, "--background", "calm")
    assert tcn_model.load(folder / "alarm.onnx").classes == ("alarm", "calm")


def test_daily_files_raise_one_alarm_with_the_machines_id_and_its_times(machine, tmp_path):
    files = write_days(tmp_path / "new", np.array(["idle", "hot", "idle"]).repeat(100))
    start, end = rows_of(machine, files, "--events")
    assert [(row["id"], row["type"]) for row in (start, end)] == [("m1", "start"), ("m1", "end")]
    assert_allclose([int(end["start"]), int(end["end"])], [100, 200], atol=5)
    for name in ("start", "end"):
        assert float(end[f"{name}_time"]) == START + int(end[name])
    assert [float(row["time"]) for row in rows_of(machine, files)] == [*range(START, START + 300)]


def test_the_batch_route_reads_signal_files_as_the_command_does(folder, tones, machine, tmp_path):
    day = next(write_days(tmp_path / "new", STATES[:300], 1).iterdir())
    (sound := tmp_path / "sound").write_bytes(as_wav(tone("high", 1, 2000), 2000))
    with (
        serving("serve", folder, "--max-body-bytes", 10**6) as server,
        httpx.Client(base_url=f"{server.url}/v1/models", trust_env=False, timeout=60) as client,
    ):

        def post(path, content, kind="application/octet-stream"):
            return client.post(path, content=content, headers={"content-type": kind})

        expected = [[float(row["high"]), float(row["start_time"])] for row in rows_of(tones, sound)]
        for content in (sound.read_bytes(), as_flac(tone("high", 1, 2000), 2000)):
            answers = post("/tones/predict", content, "audio/wav").json()["predictions"]
            found = [[one["probabilities"]["high"], one["start_time"]] for one in answers]
            assert_allclose(found, expected, atol=1e-5)
        assert (
            post("/tones/predict", as_mat(x=tone("low", 1))).json()["predictions"][9]["end"] == 1000
        )
        assert "expected 1 channels" in post("/tones/predict", as_edf()).json()["detail"]
        silence = post("/tones/predict", as_flac(np.zeros((10**7, 1), "<i2")))
        assert (silence.status_code, "unpacks to more" in silence.text) == (422, True)

        [answer] = post("/machine/predict?events=true", day.read_bytes()).json()["predictions"]
        assert answer["times"] == [*range(START, START + 300)]
        times = [float(row["start_time"]) for row in rows_of(machine, day, "--events")]
        assert [event["start_time"] for event in answer["events"]] == times != []
