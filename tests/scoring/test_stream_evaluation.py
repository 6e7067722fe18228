"""A stream's scores, against a client that pushes one step at a time and keeps count."""

from dataclasses import replace
from itertools import groupby
from statistics import mean

import numpy as np
import pytest

import tcn_model
from tcn_model.data.dataset import one_for_each_place
from tcn_model.data.labels import Labels
from tcn_model.data.sampling import shuffled_and_joined
from tcn_model.scoring.evaluation import evaluate
from tcn_model.scoring.stream_evaluation import evaluate_stream
from tcn_model.spec import Description, EventRule
from tcn_model.streams import playback
from tests.commands import refusal, tcn, tcn_json
from tests.linear_models import write_linear_model

CLASSES = ("calm", "leak", "jam")
CHANNELS = ("a", "b", "c")
RULE = EventRule(on=0.8, off=0.5, min_steps=3, hold_steps=2)


def model_file(folder, reduction, **facts):
    """Each channel speaks for one class."""
    description = Description(classes=CLASSES, channels=CHANNELS, **facts)
    return write_linear_model(folder / "model.onnx", description, 4 * np.eye(3), reduction)


def noisy_sequences(count=30):
    random = np.random.default_rng(0)
    codes = random.integers(0, 3, count)
    sequences = [random.normal(np.eye(3)[code], 0.6, (random.integers(1, 20), 3)) for code in codes]
    sequences = [steps.astype(np.float32) for steps in sequences]
    return one_for_each_place("data", sequences, ["here"] * count, [CLASSES[at] for at in codes])


def labels_seen(model, steps, window):
    stream = model.stream(window)
    return [stream.push([step]).label for step in steps]


@pytest.mark.parametrize("hop", [1, 4])
@pytest.mark.parametrize(("reduction", "window"), [("none", None), ("last", None), ("mean", 9)])
def test_the_scores_are_what_a_client_would_count(tmp_path, monkeypatch, reduction, window, hop):
    monkeypatch.setattr(playback, "_CHUNK_STEPS", 7)
    model, dataset = tcn_model.load(model_file(tmp_path, reduction)), noisy_sequences()
    joined = shuffled_and_joined(dataset, seed=3)
    labels = joined.recording.labels
    truth = [labels.names[code] for code in labels.codes]
    seen = labels_seen(model, joined.recording.sequences[0], window)
    right, latest = [], None
    for offset, (answer, true) in enumerate(zip(seen, truth, strict=True), 1):
        latest = latest if offset % hop else answer
        right.append(latest == true)
    _, *changes = (
        [right[at] for at in run] for _, run in groupby(range(len(truth)), truth.__getitem__)
    )
    delays = [run.index(True) for run in changes if True in run]

    scores = evaluate_stream(model, dataset, window=window, hop=hop, seed=3)
    assert scores.accuracy == pytest.approx(mean(right))
    assert 0.3 < scores.accuracy < 0.95
    at_ends = mean(seen[at] == truth[at] for at in joined.last_steps)
    assert (scores.ends, scores.accuracy_at_ends) == (30, pytest.approx(at_ends))
    assert (scores.changes, scores.followed) == (len(changes), len(delays))
    assert scores.delay.mean == pytest.approx(mean(delays))


@pytest.mark.parametrize("thresholds", [None, (0.9, 0.9, 0.9)])
def test_recordings_score_the_same_as_streams_and_as_batches(tmp_path, thresholds):
    path = model_file(tmp_path, "none", events={"leak": RULE, "jam": RULE}, thresholds=thresholds)
    model, whole = tcn_model.load(path), shuffled_and_joined(noisy_sequences(400)).recording
    recordings = whole.pieces([(0, 0, 1), (0, 1, 2500), (0, 2500, 3000)])
    streamed, batched = evaluate_stream(model, recordings), evaluate(model, recordings)
    assert not streamed.joined
    assert streamed.accuracy == pytest.approx(batched.accuracy)
    assert streamed.events == batched.events
    assert 50 < streamed.events.found < streamed.events.count


def test_a_class_that_the_model_lacks_counts_as_wrong(tmp_path):
    steps = [np.eye(3, dtype=np.float32)[[1] * length] for length in (3, 1)]
    dataset = one_for_each_place("data", steps, ["here"] * 2, ["leak", "fire"])
    model = tcn_model.load(model_file(tmp_path, "none"))
    assert evaluate_stream(model, dataset).accuracy == 0.75
    by_step = replace(dataset, labels=Labels.of(["leak"] * 3 + ["fire"], per_step=True))
    assert evaluate_stream(model, by_step).accuracy_at_ends == 0.5


@pytest.fixture
def recording(tmp_path):
    """Two steps a second. The model sees the leak two steps late, and a jam that isn't there."""
    truth = "0" * 10 + "1" * 10 + "0" * 20
    shown = "0" * 12 + "1" * 8 + "0" * 5 + "2" * 4 + "0" * 11
    cells = {"0": "1,0,0", "1": "0,1,0", "2": "0,0,1"}
    rows = [
        f"2024-01-01T00:00:{at / 2:04.1f},{cells[seen]},{CLASSES[int(true)]}"
        for at, (true, seen) in enumerate(zip(truth, shown, strict=True))
    ]
    (tmp_path / "pump.csv").write_text("\n".join(["time,a,b,c,label", *rows]))
    return tmp_path / "pump.csv"


@pytest.mark.parametrize("mode", [[], ["--stream"]])
def test_the_command_reports_events_by_the_rules_it_is_given(tmp_path, recording, mode):
    command = ["evaluate", model_file(tmp_path, "none", events={"leak": RULE, "jam": RULE})]
    command += [recording, *mode]
    text = tcn(*command).stdout
    assert "Events found: 1 of 1 (recall 100.00%), false alarms: 1, repeats: 0" in text
    assert "Detection delay: median 4 steps (2 s)" in text
    patient = tcn_json(*command, "--min-steps", 5)["events"]
    assert (patient["found"], patient["false_alarms"], patient["delay"]["median"]) == (1, 0, 6)
    assert list(tcn_json(*command, "--event-class", "jam")["events"]["per_class"]) == ["jam"]


def test_a_pooled_model_streams_at_any_window(tmp_path, recording):
    command = ["evaluate", model_file(tmp_path, "mean", background="calm"), recording, "--stream"]
    short, long = (tcn_json(*command, "--window", window, "--events") for window in (1, 9))
    assert (short["accuracy"], short["events"]["delay"]["median"]) == (34 / 40, 2)
    assert long["accuracy"] < short["accuracy"]
    assert (short["events"]["false_alarms"], long["events"]["false_alarms"]) == (1, 0)
    assert tcn_json(*command, "--hop", 100, "--events")["events"]["found"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--hop", 5], "only with --stream"),
        (["--window", 5], "with --stream or --events"),
        (["--events"], "need --stream"),
        (["--stream", "--window", 5], "only a pooled model"),
        (["--stream", "--on", 0.3, "--off", 0.6], "at or below"),
        (["--stream", "--min-steps", 0], "min_steps"),
        (["--stream", "--event-class", "fire"], "got 'fire'"),
    ],
)
def test_options_that_do_not_apply_are_refused(tmp_path, recording, options, message):
    assert message in refusal("evaluate", model_file(tmp_path, "last"), recording, *options)
