"""Several labels at once, however they are written."""

import csv
import json
import re
from dataclasses import replace

import numpy as np
import pytest

from tcn_model import DataError
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide
from tcn_model.spec import Reading
from tests.data.samples import as_csv, as_lines, as_npz, as_parquet, guide_of_a_model, labels_of

CLASSES = ("af", "block", "mi")
HOLDS = np.array([[1, 0, 1], [0, 0, 0], [0, 1, 0], [1, 1, 1], [1, 0, 0], [0, 1, 1]], bool)
SETS = [np.array(CLASSES)[row].tolist() for row in HOLDS]
VALUES = np.random.default_rng(0).normal(size=(6, 8)).round(3)
ROWS = list(zip(VALUES.tolist(), SETS, HOLDS.astype(int).tolist(), strict=True))


def long_rows(cells_of):
    return [
        [f"s{index}", time, value, *cells_of(names, flags, time)]
        for index, (values, names, flags) in enumerate(ROWS)
        for time, value in enumerate(values)
    ]


STEPS = [f"t{step}" for step in range(8)]
WORDS = ("no", "Yes"), ("false", "TRUE"), ("0.0", "1.0")
RECORDS = [{"sequence": values, "labels": names} for values, names, _ in ROWS]
STEP_RECORDS = [
    {"id": id_, "time": time, "x": x, "labels": names}
    for id_, time, x, names in long_rows(lambda names, *_: [names])
]
BY_SEQUENCE = {
    "wide flags": (
        as_csv([*STEPS, *CLASSES], [[*values, *flags] for values, _, flags in ROWS]),
        {"label": "mi, af,block"},
    ),
    "long flags in words": (
        as_csv(
            ["id", "time", "x", *CLASSES],
            long_rows(lambda _, flags, time: [WORDS[time % 3][flag] for flag in flags]),
        ),
        {"label_columns": ("af", "block,mi")},
    ),
    "flags on one row": (
        as_csv(
            ["id", "time", "x", *CLASSES],
            long_rows(lambda _, flags, time: [""] * 3 if time else flags),
        ),
        {"label": "af,block,mi"},
    ),
    "separated, in any order": (
        as_csv(
            ["id", "time", "x", "label"],
            long_rows(lambda names, _, time: [" ; ".join(names[:: (-1) ** time])]),
        ),
        {"label_separator": ";"},
    ),
    "separated, on one row": (
        as_csv(
            ["id", "time", "x", "label"],
            long_rows(lambda names, _, time: ["" if time else "|".join(names)]),
        ),
        {"label_separator": "|", "shape": "long"},
    ),
    "lists that pandas wrote": (
        as_csv([*STEPS, "label"], [[*values, names] for values, names, _ in ROWS]),
        {"label_separator": ","},
    ),
    "json lines": (as_lines(RECORDS), {}),
    "json arrays": (json.dumps({"X": VALUES.tolist(), "y": SETS}), {}),
    "json, named": (as_lines({"x": one[0], "tags": one[1]} for one in ROWS), {"label": "tags"}),
    "json steps": (as_lines(STEP_RECORDS), {}),
    "parquet": (as_parquet(RECORDS), {}),
    "parquet steps": (as_parquet(STEP_RECORDS), {}),
    "npz": (as_npz(X=VALUES, y=HOLDS.astype(float), classes=CLASSES), {}),
    "npz names": (as_npz(X=VALUES, y=list(map("+".join, SETS))), {"label_separator": "+"}),
}

RECORDING = list(zip(VALUES[:, 0].tolist(), SETS, HOLDS.astype(int).tolist(), strict=True))
BY_STEP = {
    "flags": (
        as_csv(
            ["time", "x", *CLASSES],
            [[time, x, *flags] for time, (x, _, flags) in enumerate(RECORDING)][::-1],
        ),
        {"label": "af,block,mi"},
    ),
    "separated": (
        as_csv(
            ["time", "x", "label"],
            [[time, x, "|".join(names)] for time, (x, names, _) in enumerate(RECORDING)],
        ),
        {"label_separator": "|"},
    ),
    "json lists": (json.dumps({"x": VALUES[:, 0].tolist(), "labels": SETS}), {}),
    "json steps": (
        json.dumps({"steps": [{"x": x, "labels": names} for x, names, _ in RECORDING]}),
        {},
    ),
    "npz": (as_npz(X=VALUES[:, 0], y=HOLDS, classes=CLASSES), {}),
    "npz, padded": (
        as_npz(X=VALUES.T[:1, :, None], y=HOLDS[None], classes=CLASSES, lengths=[6]),
        {},
    ),
}


@pytest.mark.parametrize(
    ("content", "options", "per_step"),
    [(*case, False) for case in BY_SEQUENCE.values()]
    + [(*case, True) for case in BY_STEP.values()],
    ids=[*BY_SEQUENCE, *(f"by step, {name}" for name in BY_STEP)],
)
def test_every_spelling_gives_the_same_labels_and_its_model_needs_no_options(
    read, content, options, per_step
):
    trained = read(content, **{"shape": "continuous"} if per_step and not options else options)
    guide = guide_of_a_model(trained)
    unlabelled = read(content, replace(guide, with_labels=False))
    for dataset in (trained, read(content, guide)):
        assert (dataset.labels.names, dataset.labels.per_step) == (CLASSES, per_step)
        np.testing.assert_array_equal(dataset.labels.indicators(), HOLDS)
    expected = VALUES[None, :, :1] if per_step else VALUES[..., None]
    for dataset in (trained, unlabelled):
        np.testing.assert_allclose(dataset.sequences, expected, atol=1e-6)


def test_skab_has_two_labels_for_each_step(public_data):
    files = sorted((public_data / "continuous/skab").glob("[45].csv"))
    dataset = read_files(files, Guide(chosen=Reading(label="anomaly,changepoint")))
    source = [file.read_text().splitlines() for file in files]
    rows = [row for lines in source for row in csv.DictReader(lines, delimiter=";")]
    expected = [[float(row["anomaly"]), float(row["changepoint"])] for row in rows]
    assert (len(dataset.sequences), len(dataset.channels), dataset.labels.per_step) == (2, 8, True)
    np.testing.assert_array_equal(dataset.labels.indicators(), expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda holds: as_npz(X=VALUES, y=holds),
        lambda holds: json.dumps({"X": VALUES.tolist(), "y": holds.astype(int).tolist()}),
    ],
)
def test_a_one_hot_matrix_is_single_label_unless_the_model_is_not(read, write):
    one_hot = np.eye(3, dtype=bool)[[0, 1, 2, 2, 1, 0]]
    assert read(write(one_hot)).labels.codes.tolist() == [0, 1, 2, 2, 1, 0]
    trained = read(write(HOLDS))
    np.testing.assert_array_equal(trained.labels.codes, HOLDS)
    tested = read(write(one_hot), guide_of_a_model(trained))
    np.testing.assert_array_equal(tested.labels.codes, one_hot)


def test_a_zero_or_one_for_each_step_is_not_a_matrix_of_classes(read):
    marks = np.arange(8) > np.arange(6)[:, None]
    for content in (
        as_npz(X=VALUES, y=marks.astype(int)),
        json.dumps({"X": VALUES.tolist(), "y": marks.astype(int).tolist()}),
    ):
        labels = read(content).labels
        assert (labels.per_step, labels.codes.tolist()) == (True, marks.ravel().tolist())


def test_flags_need_no_header(read):
    content = as_csv(None, [[*flags, *values] for values, _, flags in ROWS])
    trained = read(content, label="1,2,3", shape="wide")
    tested = read(content, guide_of_a_model(trained))
    np.testing.assert_array_equal(tested.labels.codes, HOLDS)
    np.testing.assert_array_equal(tested.sequences, trained.sequences)


def test_a_column_whose_name_has_a_comma_is_one_label(read):
    labels = read(
        't1,t2,t3,"a,b",a,b\n1,2,3,x,0,1\n4,5,7,y,1,1', label="a,b", ignore=("a", "b")
    ).labels
    assert (labels.names, labels.multi_label) == (("x", "y"), False)


def test_a_class_that_never_holds_is_kept_and_reported(read):
    dataset = read("t1,t2,t3,a,b\n1,2,3,1,0\n4,5,7,0,0", label="a,b")
    assert dataset.labels.counts() == {"a": 1, "b": 0}
    assert dataset.warnings == ("The label 'b' never holds.",)
    recased = read("t1,t2,t3,B,A\n1,2,3,1,0", guide_of_a_model(dataset))
    assert recased.labels.counts() == {"a": 0, "b": 1}
    with pytest.raises(DataError, match=r"the column 'b' \(--label\) is missing"):
        read("t1,t2,t3,a\n1,2,3,1", guide_of_a_model(dataset))


def test_a_test_file_may_have_no_label_that_holds(read):
    trained = read("t1,t2,t3,label\n1,2,3,a|b\n4,5,7,a", label_separator="|")
    labels = read("t1,t2,t3,label\n1,2,3,\n4,5,7,", guide_of_a_model(trained)).labels
    assert labels.renamed(labels.names, "ab").codes.tolist() == [[False, False]] * 2


@pytest.mark.parametrize(
    ("labels", "separator"),
    [
        (["a", "a|b", "c"], "|"),
        (["a;b", "b;c", "a;c"], ";"),
        (["['a']", "['a', 'b']"], ","),
        (["left|right", "up|down"], None),
    ],
)
def test_labels_that_look_combined_name_the_option(read, labels, separator):
    dataset = read(as_csv(["t1", "t2", "t3", "label"], [[1, 2, 4, one] for one in labels]))
    assert not dataset.labels.multi_label
    advised = [re.search("--label-separator '(.)'", one)[1] for one in dataset.warnings]
    assert advised == ([separator] if separator else [])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("t1,t2,t3,a,b\n1,2,3,1,0\n4,5,7,2,0", {"label": "a,b"}, "line 3, column 'a': expected 0"),
        ("t1,t2,t3,a,b\n1,2,3,1,0\n4,5,7,1,", {"label": "a,b"}, "line 3, column 'b': the label is"),
        ("t1,t2,t3,a,b\n1,2,3,1,0\n4,5,7,,", {"label": "a,b"}, "line 3, column 't1': the label is"),
        ("t1,t2,t3,a,b\n1,2,3,1,0", {"label": "a,c"}, "the column 'c' (--label) is missing"),
        ("t1,t2,t3,a,b\n1,2,3,1,0", {"label": "a,a"}, "'a' is given two roles"),
        ("t1,t2,t3,label\n1,2,3,a\n1,2,3,?", {"label_separator": "|"}, "the label is missing"),
        ("t1,t2,t3,label\n1,2,3,a\n1,2,3,a|b\n1,2,3,", {}, "say --label-separator '|'"),
        ('{"x": [1, 2, 3, 5], "labels": ["a", "a", "b"]}', {}, "expected 4 values in 'labels'"),
        ('{"x": [1, 2, 3, 5], "labels": [0, 0, 1]}', {}, "expected 4 values in 'labels'"),
        (as_npz(X=VALUES, y=HOLDS, classes=["a"]), {}, "expected 3 different classes"),
        (as_npz(X=VALUES, y=2 * HOLDS), {}, "rows of 0 and 1"),
        (as_npz(X=VALUES, a=HOLDS[:, 0]), {"label_columns": ("a", "b")}, "only tables take"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_labels_that_are_doubtful_are_refused(read, content, options, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(content, **options)


def test_an_array_of_classes_names_a_one_hot_matrix_too(read):
    one_hot = np.eye(3)[[0, 1, 2, 2, 1, 0]]
    named = as_npz(X=VALUES, y=one_hot, classes=CLASSES[::-1])
    assert labels_of(read(named)) == ["mi", "block", "af", "af", "block", "mi"]
    numbered = read(as_npz(X=VALUES, y=one_hot))
    assert labels_of(read(named, guide_of_a_model(numbered))) == list("012210")


def test_flags_may_be_on_the_last_row_of_long_sequences(read):
    values = np.random.default_rng(0).normal(size=(2, 2500)).round(3)
    rows = [
        [index, value, *(flags if step == 2499 else ["", ""])]
        for index, flags in enumerate([[1, 0], [1, 1]])
        for step, value in enumerate(values[index])
    ]
    dataset = read(as_csv(["id", "x", "af", "mi"], rows), label="af,mi")
    assert dataset.labels.counts() == {"af": 2, "mi": 1}
