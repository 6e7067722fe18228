"""`tcn stream`."""

import csv
import io
import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tcn_model.spec import Description
from tests.architectures import CLASSES
from tests.commands import full_device, tcn
from tests.linear_models import write_linear_model
from tests.processes import TCN, serving


def stream(server, model, text, *options, succeeds=True):
    with mock.patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode()))):
        return tcn("stream", server.url, model, *options, succeeds=succeeds)


def as_lines(steps):
    return "".join(",".join(map(str, step)) + "\n" for step in steps)


def rows_of(printed):
    return list(csv.DictReader(io.StringIO(printed.stdout)))


def assert_rows(rows, case, steps, window):
    for row in rows:
        expected = case.expected_at(steps, int(row["offset"]), window)
        assert_allclose([float(row[name]) for name in CLASSES], expected, rtol=0, atol=1e-4)


def test_each_row_is_answered_before_the_next_is_written(server, case_named):
    case = case_named("pooled")
    steps = case.signal(np.random.default_rng(0), 6)
    command = [TCN, "stream", server.url, "pooled", "--window", "4"]
    pipes = dict.fromkeys(["stdin", "stdout"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as process:
        answers = csv.DictReader(process.stdout)
        for offset, step in enumerate(steps, 1):
            process.stdin.write(as_lines([step]))
            row = next(answers)
            assert row["offset"] == str(offset)
            assert_rows([row], case, steps, 4)
    assert process.returncode == 0


def test_a_backlog_is_answered_at_each_hop(server, case_named):
    case = case_named("pooled")
    steps = case.signal(np.random.default_rng(1), 2500)
    rows = rows_of(stream(server, "pooled", as_lines(steps), "--hop", 300, "--window", 20))
    assert [int(row["offset"]) for row in rows] == list(range(300, 2500, 300))
    assert_rows(rows, case, steps, 20)


def test_each_id_has_a_stream_of_its_own(server, case_named):
    case, random = case_named("pooled"), np.random.default_rng(2)
    steps = {"=a": case.signal(random, 5), "b/c": case.signal(random, 5)}
    lines = [[f"0:0{at}", name, *steps[name][at]] for at in range(5) for name in steps]
    text = "time,device,x,y,z\n" + as_lines(lines)
    rows = rows_of(stream(server, "pooled", text, "--name", "fleet"))
    for name, printed in [("=a", "'=a"), ("b/c", "b/c")]:
        own = [row for row in rows if row["id"] == printed]
        assert [row["time"] for row in own] == [f"0:0{at}" for at in range(5)]
        assert_rows(own, case, steps[name], 5)


def test_a_run_never_adds_to_what_a_failed_run_left(server, client, case_named):
    case = case_named("pooled")
    steps = case.signal(np.random.default_rng(2), 6)
    client.stream("pooled", "left-open").push(steps[:4])
    rows = rows_of(stream(server, "pooled", as_lines(steps), "--name", "left-open"))
    assert [int(row["offset"]) for row in rows] == [1, 2, 3, 4, 5, 6]
    assert_rows(rows, case, steps, 6)


def test_tokens_come_a_line_each(server, case_named):
    case = case_named("last-tokens")
    steps = case.signal(np.random.default_rng(3), 8)
    printed = stream(server, "last-tokens", "\n".join(case.as_sent(steps)), "--json").stdout
    answers = list(map(json.loads, printed.splitlines()))
    assert [answer["offset"] for answer in answers] == list(range(1, 9))
    assert_rows([one | one["probabilities"] for one in answers], case, steps, 8)


def test_a_bad_row_ends_it_after_the_good_ones(server):
    printed = stream(server, "last", "x,y,z\n1,2,3\n4,5,6\n7,oops,9\n1,2,3\n", succeeds=False)
    assert [row["offset"] for row in rows_of(printed)] == ["1", "2"]
    assert "line 4: y: expected a number, got 'oops'" in printed.stderr


def test_events_and_withheld_labels_are_printed(tmp_path):
    description = Description(classes=("calm", "@storm"), channels=("wind",), sample_rate=10)
    write_linear_model(tmp_path / "weather.onnx", description, [[-1, 1]], "none")
    text = "-3\n0.1\n3\n3\n-3\n"
    with serving("serve", tmp_path) as server:
        events = stream(server, "weather", text, "--events", "--event-class", "@storm", "--on", 0.9)
        answers = stream(server, "weather", text, "--min-confidence", 0.8, "--sample-rate", 50)
    assert [(row["type"], row["label"], row["start"], row["end"]) for row in rows_of(events)] == [
        ("start", "'@storm", "2", ""),
        ("end", "'@storm", "2", "4"),
    ]
    assert [row["label"] for row in rows_of(answers)] == ["calm", "", "'@storm", "'@storm", "calm"]
    assert answers.stderr.count("Warning") == 1


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("nothing", [], "nothing"),
        ("last", ["--window", 1], "window"),
        ("last", ["--on", 1], "--events"),
    ],
)
def test_mistakes_are_named(server, model, options, words):
    assert words in stream(server, model, "1,2,3\n", *options, succeeds=False).stderr


def test_a_models_file_is_refused_with_the_name_to_use(server):
    assert "'pooled'" in stream(server, "models/pooled.onnx", "", succeeds=False).stderr


def test_events_from_a_model_with_no_rules_come_with_advice(server):
    assert "--streaming" in stream(server, "pooled", "", "--events").stderr
    assert not stream(server, "pooled", "", "--events", "--event-class", CLASSES[0]).stderr
    assert not stream(server, "pooled", "").stderr


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_a_full_disk_under_its_output_is_one_clear_error(server, case_named, options):
    steps = case_named("pooled").signal(np.random.default_rng(0), 2)
    with full_device().open("w") as full:
        done = subprocess.run(
            [TCN, "stream", server.url, "pooled", *options],
            input=as_lines(steps).encode(),
            stdout=full,
            stderr=subprocess.PIPE,
        )
    assert done.returncode == 1
    assert done.stderr.endswith(b"Error: can't write standard output: No space left on device\n")
