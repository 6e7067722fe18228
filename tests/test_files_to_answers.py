"""A model remembers how its file was read, in `tcn predict` and on the batch route alike."""

import csv
import gzip

import httpx
import numpy as np
import pytest

import tcn_model
from tests.commands import refusal, tcn, tcn_json
from tests.data.samples import (
    CHANNELS,
    FORMATS,
    HEADER,
    IDS,
    ROWS,
    SEQUENCES,
    as_npy,
    padded,
    table,
)
from tests.processes import serving
from tests.service.checks import assert_problem


def recording(seed):
    """A level that is high while the valve is open, with dropouts."""
    random = np.random.default_rng(seed)
    is_open = np.repeat(random.integers(2, size=30), 20)
    levels = [
        f"{2 * high + random.normal(0, 0.3):.2f}" * (random.random() > 0.05) for high in is_open
    ]
    return table([["time", "level", "valve"], *zip(range(600), levels, is_open, strict=True)])


def genes(seed):
    random = np.random.default_rng(seed)
    rows = []
    for index in range(60):
        bases = "".join(random.choice(list("ACG"), 12))
        rows.append([bases[:6] + "TT" * (index % 2) + bases[6:], index % 2])
    return table([["dna", "promoter"], *rows])


TRAINING_FILES = {
    "long": table([["ref", "when", *CHANNELS, "kind"], *ROWS]),
    "ucr": "".join(f"{at % 2}\t{at}\t{9 - at}\t5\n" for at in range(8)),
    "recording": recording(0),
    "genes": genes(0),
}
OPTIONS = {"long": ["--id", "ref", "--time", "when", "--label", "kind"]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    for name, text in TRAINING_FILES.items():
        (folder / f"{name}.txt").write_text(text)
        files = [folder / f"{name}.txt", "-o", folder / f"{name}.onnx"]
        tcn("train", *files, "--epochs", 40, "--width", 8, *OPTIONS.get(name, []))
    return folder


@pytest.fixture(scope="module")
def post(folder):
    with serving("serve", folder) as server, httpx.Client(base_url=server.url) as client:
        yield lambda model, content, kind="text/csv", **query: client.post(
            f"/v1/models/{model}/predict",
            content=content,
            headers={"Content-Type": kind},
            params=query,
        )


@pytest.fixture
def write(tmp_path):
    def write_file(content):
        (tmp_path / "input").write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / "input"

    return write_file


def predicted(model, file):
    _, *rows = csv.reader(tcn("predict", model, file).stdout.splitlines())
    return [row[0] for row in rows], np.float64([row[3:] for row in rows])


SHUFFLED = [
    [y, "x", -time, time, x, id_] for id_, time, x, y, _ in sorted(ROWS, key=lambda row: -row[1])
]
FILES = FORMATS | {
    "as trained": TRAINING_FILES["long"],
    "rearranged": table([["ACC Y", "note", "other", " When", "AccX", "Ref"], *SHUFFLED]),
    "npy": as_npy(padded()),
    "gzip": gzip.compress(FORMATS["long"]),
}


@pytest.mark.parametrize("name", FILES)
def test_any_file_of_the_same_sequences_gets_the_same_answers(folder, post, write, name):
    model = folder / "long.onnx"
    expected = [answer.values for answer in tcn_model.load(model).predict(SEQUENCES)]
    ids, values = predicted(model, write(FILES[name]))
    assert sorted(ids) in (IDS, list("0123"))
    np.testing.assert_allclose(values[np.argsort(ids)], expected, atol=1e-5)

    answers = post("long", FILES[name]).json()["predictions"]
    assert [answer["id"] for answer in answers] == ids
    over_http = [list(answer["probabilities"].values()) for answer in answers]
    np.testing.assert_allclose(over_http, values, atol=1e-5)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (table([row[:3] for row in [HEADER, *ROWS]]), "the column 'acc_y' (a channel) is missing"),
        (table([["id", "p", "q"], ["a", 1.5, 2]]), "the column 'acc_x' (a channel) is missing"),
        (table([HEADER, ROWS[1], ["a", 0, 1, "", "x"]]), "line 3: 'acc_y' has a gap"),
        (table([["when", *CHANNELS], *(row[1:4] for row in ROWS)]), "id column ref is missing"),
        (as_npy(np.ones((2, 9, 3))), "expected 2 channels, got 3"),
        (as_npy(np.ones((1, 2, 50))), "transpose"),
    ],
    ids=range(6),
)
def test_a_file_that_does_not_suit_the_model_is_refused(folder, post, write, content, words):
    assert words in refusal("predict", folder / "long.onnx", write(content))
    assert_problem(post("long", content), 422, words)


def test_the_route_takes_top_k_gives_warnings_and_wants_a_files_type(post):
    reply = post("long", table([CHANNELS, [1, 2]]), top_k=1).json()
    assert len(reply["predictions"][0]["probabilities"]) == 1
    assert "has no column ref" in reply["warnings"][0]
    assert_problem(post("long", FORMATS["long"], "text/plain"), 415, "text/csv")
    assert_problem(post("long", FORMATS["long"], top_k="many"), 422, "top_k")


def test_sequences_of_one_step_keep_their_ids(folder, write):
    rows = [["ref", *CHANNELS], ["p", 1.5, 2], ["q", 3, 4.5]]
    assert predicted(folder / "long.onnx", write(table(rows)))[0] == ["p", "q"]


def test_a_headerless_file_may_leave_its_labels_out(folder, write):
    _, with_labels = predicted(folder / "ucr.onnx", folder / "ucr.txt")
    bare = "".join(line.partition("\t")[2] for line in TRAINING_FILES["ucr"].splitlines(True))
    np.testing.assert_array_equal(predicted(folder / "ucr.onnx", write(bare))[1], with_labels)


def test_a_recording_with_gaps_gives_a_model_that_labels_each_step(folder, post, write):
    model, file = folder / "recording.onnx", write(recording(1))
    scores = tcn_json("evaluate", model, file)
    assert scores["count"] == 600
    assert scores["accuracy"] > 0.9
    header, *rows = csv.reader(tcn("predict", model, file).stdout.splitlines())
    assert header[:3] == ["id", "step", "label"]
    [answer] = post("recording", recording(1)).json()["predictions"]
    assert answer["labels"] == [row[2] for row in rows]


def test_a_model_that_never_saw_an_id_still_keeps_recordings_apart(post):
    rows = [[id_, time, 0.5] for id_ in "pq" for time in range(3)]
    answers = post("recording", table([["id", "time", "level"], *rows])).json()["predictions"]
    assert [(answer["id"], len(answer["labels"])) for answer in answers] == [("p", 3), ("q", 3)]


def test_text_gives_a_token_model_that_splits_new_text_the_same_way(folder, post, write):
    model = folder / "genes.onnx"
    assert tcn_json("evaluate", model, write(genes(1)))["accuracy"] > 0.95
    [expected] = tcn_model.load(model).predict([list("ACTTNG")])
    for text in ("dna\nACTTNG\n", "ACTTNG\n"):
        [answer] = post("genes", text).json()["predictions"]
        assert answer["probabilities"] == pytest.approx(expected.probabilities)


def test_ids_stay_text_in_a_spreadsheet(folder, write):
    ids = ["=1+1", "@cmd", "-2+3", "-7"]
    rows = [[id_, time, 1.5, 2.5] for id_ in ids for time in range(2)]
    written, _ = predicted(folder / "long.onnx", write(table([["ref", "when", *CHANNELS], *rows])))
    assert written == ["'=1+1", "'@cmd", "'-2+3", "-7"]
