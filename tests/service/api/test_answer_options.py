"""Warnings, events, explanations and withheld labels are the same by every way in."""

import csv
import gzip
import io
import json
from dataclasses import asdict

import httpx
import numpy as np
import pytest

import tcn_model
from tcn_model import InputError
from tcn_model.spec import Description
from tcn_service.api.wire.schemas import PredictReply
from tests.commands import refusal, tcn
from tests.linear_models import write_linear_model
from tests.processes import serving
from tests.service.checks import assert_problem

# Each class's logit is one channel, so "=alarm" holds from step 3 up to step 8.
CLASSES = ("calm", "=alarm")
RULE = {"on": 0.9, "off": 0.6, "min_steps": 2}
MARGINS = [-3, -2, -3, 3, 4, 1, 3, 2, -3, -0.1]
STEPS = [[index / 64, index / 64 + margin] for index, margin in enumerate(MARGINS)]
PEAK = pytest.approx(1 / (1 + np.exp(-4)), abs=1e-5)
EVENTS = [
    {"type": "start", "label": "=alarm", "start": 3, "end": None, "offset": 5, "peak": PEAK},
    {"type": "end", "label": "=alarm", "start": 3, "end": 8, "offset": 9, "peak": PEAK},
]
FAULTY = [[1, 0.5 * index] for index in range(9)] + [[2, 99]]
FAULTS = [("out_of_range", "y"), ("stuck", "x")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("options")
    ranges = [{"low": -5, "high": 5, "longest_run": 1}] * 2
    statistics = {"mean": [0, 0], "spread": [1, 1], "ranges": ranges}
    facts = {"classes": CLASSES, "channels": ["x", "y"], "statistics": statistics}
    facts |= {"events": {"=alarm": RULE}, "sample_rate": 10}
    for name, reduction in {"steps": "none", "last": "last", "pooled": "mean"}.items():
        write_linear_model(folder / f"{name}.onnx", Description(**facts), np.eye(2), reduction)
    several = Description(**facts, thresholds=[0.5, 0.5])
    write_linear_model(folder / "several.onnx", several, np.eye(2), "last")
    return folder


@pytest.fixture(scope="module")
def client(folder):
    with (
        serving("serve", folder) as server,
        httpx.Client(base_url=server.url, timeout=60) as opened,
    ):
        yield opened


def as_csv(steps, seconds=None):
    if seconds:
        rows = [f"2024-01-01 00:00:{at * seconds:06.3f},{x},{y}" for at, (x, y) in enumerate(steps)]
        return "\n".join(["time,x,y", *rows]).encode()
    return "\n".join(["x,y", *(f"{x},{y}" for x, y in steps)]).encode()


def as_npy(steps):
    np.save(file := io.BytesIO(), np.array([steps], np.float32))
    return file.getvalue()


FILES = {
    "text/csv": as_csv,
    "application/x-npy": as_npy,
    "application/gzip": lambda steps: gzip.compress(as_csv(steps)),
}


def post(client, name, steps, body="json", **options):
    path = f"/v1/models/{name}/predict"
    if body == "json":
        return client.post(path, json={"sequences": [steps], **options})
    query = {name: json.dumps(value) for name, value in options.items()}
    return client.post(
        path, content=FILES[body](steps), params=query, headers={"content-type": body}
    )


def as_reply(answer):
    fields = {"label": getattr(answer, "label", None), "labels": getattr(answer, "labels", None)}
    for name in ("warnings", "events"):
        if found := getattr(answer, name):
            fields[name] = list(map(asdict, found))
    return fields | ({"explanation": answer.explanation.to_wire()} if answer.explanation else {})


@pytest.fixture(params=["python", "json", *FILES])
def predict(request, folder, client):
    def by_python(name, steps, **options):
        return as_reply(tcn_model.load(folder / f"{name}.onnx").predict([steps], **options)[0])

    def by_http(name, steps, **options):
        response = post(client, name, steps, request.param, **options)
        PredictReply.model_validate_json(response.content, strict=True, extra="forbid")
        return response.json()["predictions"][0]

    return by_python if request.param == "python" else by_http


@pytest.fixture
def command(folder, tmp_path):
    def run(name, content, *options, run=tcn):
        (tmp_path / "data.csv").write_bytes(content)
        return run("predict", folder / f"{name}.onnx", tmp_path / "data.csv", *options)

    return run


def rows_of(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


def faults(warnings):
    return [(warning["cause"], warning["channel"]) for warning in warnings]


def test_warnings_are_on_and_name_the_channel_and_the_cause(predict):
    assert "warnings" not in predict("pooled", STEPS, sample_rate=10)
    assert faults(predict("pooled", FAULTY)["warnings"]) == FAULTS
    assert faults(predict("steps", STEPS, sample_rate=20)["warnings"]) == [("sample_rate", None)]


def test_a_label_below_min_confidence_is_withheld(predict):
    assert predict("last", STEPS, min_confidence=0.52)["label"] == "calm"
    assert predict("last", STEPS, min_confidence=0.53)["label"] is None
    labels = [CLASSES[margin > 0] if abs(margin) > 2.2 else None for margin in MARGINS]
    assert predict("steps", STEPS, min_confidence=0.9)["labels"] == labels
    assert predict("several", [[1, 3]], min_confidence=0.7)["labels"] == ["=alarm", "calm"]
    assert predict("several", [[1, 3]], min_confidence=0.8)["labels"] == ["=alarm"]


def test_events_follow_the_model_s_rules_or_those_given(predict):
    assert predict("steps", STEPS)["events"] == EVENTS
    assert "events" not in predict("steps", STEPS, events=False)
    assert "events" not in predict("last", STEPS)
    assert predict("last", STEPS, events=True)["events"] == EVENTS
    assert predict("pooled", STEPS, events=True, window=1)["events"] == EVENTS
    found = predict("steps", STEPS, events={"off": 0.8})["events"]
    assert [(one["start"], one["end"]) for one in found] == [(3, None), (3, 5), (6, None), (6, 8)]


def test_an_explanation_gives_each_value_its_share(predict):
    why = predict("pooled", STEPS, explain={"label": "=alarm"})["explanation"]
    shares = np.array(STEPS).T * [[-1], [1]] / len(STEPS)
    assert why["edges"] == list(range(len(STEPS) + 1))
    assert np.array(list(why["evidence"].values())) == pytest.approx(shares, abs=1e-4)
    assert predict("steps", STEPS, explain=True)["explanation"]["label"] in CLASSES
    assert "explanation" not in predict("pooled", STEPS, explain=False)


@pytest.mark.parametrize(
    ("name", "options"),
    [("steps", {}), ("last", {"hop": 3}), ("pooled", {"window": 4, "hop": 2}), ("several", {})],
)
def test_a_python_stream_reports_the_batch_s_events_however_it_is_chunked(folder, name, options):
    random, model = np.random.default_rng(0), tcn_model.load(folder / f"{name}.onnx")
    steps = np.repeat(random.normal(0, 3, (60, 2)), 5, axis=0) + random.normal(0, 0.3, (300, 2))
    [batch] = model.predict([steps], events=True, **options)
    alone, *together = (model.stream(events=True, **options) for _ in range(3))
    found = [[], [], []]
    for chunk in np.split(steps, np.unique(random.integers(1, len(steps), 70))):
        with pytest.raises(InputError):
            alone.push([*chunk, [np.nan, 0]])
        answers = [alone.push(chunk), *model.push(together, [chunk, chunk])]
        for events, answer in zip(found, answers, strict=True):
            events += [asdict(event) for event in answer.events]
    expected = [asdict(one) | {"peak": pytest.approx(one.peak, abs=1e-4)} for one in batch.events]
    assert len(expected) > 5
    assert found == [expected] * 3


def test_a_python_stream_warns_while_the_fault_is_in_its_window(folder):
    model = tcn_model.load(folder / "pooled.onnx")
    stream = model.stream(window=12, min_confidence=0.9)
    assert faults(map(asdict, stream.push(FAULTY).warnings)) == FAULTS
    assert faults(map(asdict, stream.push([*STEPS, [0, 0]]).warnings)) == FAULTS[:1]
    [answer] = model.push([stream], [[[1, 1]]])
    assert (answer.warnings, answer.label) == ([], None)
    assert "sample_rate" in repr(model.stream(sample_rate=20).push(STEPS))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"min_confidence": 1.5}, "min_confidence: Input should be less"),
        ({"sample_rate": 0}, "sample_rate: Input should be greater"),
        ({"events": "yes"}, "events: expected true, false, or an object"),
        ({"events": {"on": 0.2, "off": 0.3}}, "`off` at or below `on`"),
        ({"events": {"classes": ["fire"]}}, "got 'fire'"),
        ({"events": {"onn": 0.2}}, "events.onn"),
        ({"hop": 2}, "hop: expected none"),
        ({"events": True, "window": 5}, "only a pooled model"),
        ({"explain": {"label": "fire"}}, "explain.label"),
        ({"explain": {"step": 1}}, "explain.step"),
        ({"explian": True}, "explian"),
    ],
)
def test_a_bad_option_is_named(client, folder, options, words):
    for body in ("json", "text/csv"):
        assert_problem(post(client, "last", STEPS, body, **options), 422, words)
    with pytest.raises(InputError, match=words):
        tcn_model.load(folder / "last.onnx").predict([STEPS], **options)


def test_an_option_in_the_wrong_place_is_not_dropped(client):
    response = client.post("/v1/models/last/predict?explain=true", json={"sequences": [STEPS]})
    assert_problem(response, 422, "explain: expected it in the JSON body")


def test_work_past_a_limit_is_refused(client):
    long = [[0, 0]] * 20_000
    assert_problem(post(client, "pooled", long, events=True, window=10_000), 413, "raise `hop`")
    for sequences, words in [
        ([STEPS] * 101, "sequences to explain"),
        ([long] * 2, "in all the runs"),
    ]:
        body = {"sequences": sequences, "explain": True}
        assert_problem(client.post("/v1/models/pooled/predict", json=body), 413, words)
    body = {"sequences": [[[0, 9], [9, 0]] * 30_000] * 2, "events": {"min_steps": 1}}
    assert_problem(client.post("/v1/models/steps/predict", json=body), 413, "events in the reply")


def test_a_file_at_another_rate_is_resampled_and_draws_no_warning(client, command):
    content, headers = as_csv(STEPS, 0.5), {"content-type": "application/octet-stream"}
    for body in (content, gzip.compress(content)):
        read = client.post("/v1/models/last/read", content=body, headers=headers).json()
        assert (len(read["sequences"][0]), read["sample_rate"]) == (5 * len(STEPS) - 4, 10)
    assert "sample_rate" not in [
        row["cause"] for row in rows_of(command("last", content, "--warnings"))
    ]

    served = client.get("/v1/models/last").json()
    assert (served["statistics"]["ranges"][1]["high"], served["sample_rate"]) == (5, 10)


def test_the_command_prints_events(command):
    for name, *options in [("steps", "--events"), ("pooled", "--events", "--window", 1)]:
        rows = rows_of(command(name, as_csv(STEPS), *options))
        assert [list(row.values())[1:-1] for row in rows] == [
            ["start", "'=alarm", "3", "", "5"],
            ["end", "'=alarm", "3", "8", "9"],
        ]
        assert float(rows[0]["peak"]) == PEAK
    assert rows_of(command("steps", as_csv(STEPS), "--min-steps", 6)) == []


def test_the_command_prints_evidence(command):
    rows = rows_of(command("pooled", as_csv(STEPS), "--explain"))
    assert [int(row["end"]) for row in rows] == list(range(1, len(STEPS) + 1))
    assert [10 * float(row["evidence"]) for row in rows] == pytest.approx(MARGINS, abs=1e-3)
    assert [10 * float(row["y"]) for row in rows] == pytest.approx(np.array(STEPS)[:, 1], abs=1e-3)
    [row] = rows_of(command("steps", as_csv(STEPS), "--explain-step", 4, "--explain-label", "calm"))
    assert (row["step"], float(row["evidence"])) == ("4", pytest.approx(-4, abs=1e-3))


def test_the_command_withholds_labels_and_tells_of_warnings(command):
    done = command("last", as_csv(STEPS), "--min-confidence", 0.6)
    assert (rows_of(done)[0]["label"], "unlike" in done.stderr) == ("", False)
    done = command("last", as_csv(FAULTY))
    assert list(rows_of(done)[0]) == ["id", "label", "confidence", "calm", "'=alarm"]
    assert "channel 'y' was 99 at step 9" in done.stderr
    assert faults(rows_of(command("last", as_csv(FAULTY), "--warnings"))) == FAULTS
    assert "choose one" in command("last", as_csv(STEPS), "--events", "--explain", run=refusal)


def test_an_evaluation_tells_of_warnings(folder, tmp_path):
    (tmp_path / "data.csv").write_text("x,y,label\n0,1,calm\n1,99,=alarm\n")
    done = tcn("evaluate", folder / "steps.onnx", tmp_path / "data.csv")
    assert "channel 'y' was 99 at step 1" in done.stderr
