import json
import re
from dataclasses import replace

import numpy as np
import pytest

from tcn_model import DataError
from tcn_model.data.files import read_files
from tests.data.samples import as_csv, as_lines, as_npz, guide_of_a_model

VALUES = np.random.default_rng(0).normal(size=(4, 9)).round(3)
SITES, LABELS = [7, 3, 7, 5], ["walk", "run", "run", "walk"]
SEQUENCES = list(zip(SITES, LABELS, VALUES.tolist(), strict=True))
LONG = [
    [index, time, site, x, label]
    for index, (site, label, values) in enumerate(SEQUENCES)
    for time, x in enumerate(values)
]
STEPS = [f"t{step}" for step in range(9)]
FILES = {
    "long": as_csv(["id", "time", "site", "x", "label"], LONG),
    "long with no id": as_csv(["site", "x", "label"], [row[2:] for row in LONG]),
    "wide": as_csv(["site", "label", *STEPS], [[*one[:2], *one[2]] for one in SEQUENCES]),
    "json": as_lines({"site": site, "label": label, "x": x} for site, label, x in SEQUENCES),
    "npz": as_npz(X=VALUES, y=LABELS, site=SITES),
}


def groups_of(dataset):
    return [dataset.group_names[code] for code in dataset.groups]


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_each_sequence_has_its_group_which_is_no_channel(read, content):
    dataset = read(content, group="site")
    assert groups_of(dataset) == ["7", "3", "7", "5"]
    assert [dataset.labels.names[code] for code in dataset.labels.codes] == LABELS
    predicting = replace(guide_of_a_model(dataset), with_labels=False)
    for one in (dataset, read(content, predicting)):
        np.testing.assert_allclose(one.sequences, VALUES[..., None], atol=1e-6)


def test_a_model_needs_no_group_even_when_the_option_is_repeated(read):
    trained = read(FILES["long"], group="site")
    content = as_csv(["id", "time", "x", "label"], [row[:2] + row[3:] for row in LONG])
    tested = read(content, guide_of_a_model(trained, group="site"))
    assert (tested.ids, tested.groups, tested.warnings) == (trained.ids, None, ())


def test_a_group_is_the_same_in_every_file(tmp_path):
    (tmp_path / "a.npz").write_bytes(as_npz(X=VALUES, y=LABELS, groups=SITES))
    (tmp_path / "b.npz").write_bytes(as_npz(X=VALUES, y=LABELS, groups=[5.0, 9.0, 9.0, 3.0]))
    assert read_files([tmp_path]).groups.tolist() == [0, 1, 0, 2, 2, 3, 3, 1]
    (tmp_path / "c.npz").write_bytes(as_npz(X=VALUES, y=LABELS))
    dataset = read_files([tmp_path])
    assert dataset.groups is None
    assert "c.npz has no groups" in dataset.warnings[0]


@pytest.mark.parametrize("form", ["no id", "id", "npz"])
def test_a_change_of_group_starts_a_new_recording(read, form):
    machines, faults = np.repeat(list("ABAC"), 9), np.tile(np.arange(9) > 5, 4).astype(int)
    rows = zip(["day"] * 36, range(36), machines, VALUES.ravel(), faults, strict=True)
    table = [["recording", "time", "site", "x", "label"], *rows]
    content = as_csv(None, [row[form == "no id" :] for row in table])
    if form == "npz":
        content = as_npz(X=VALUES.ravel(), y=faults, site=machines)
    dataset = read(content, group="site")
    assert groups_of(dataset) == list("ABAC")
    assert (len(set(dataset.ids)), dataset.labels.codes.tolist()) == (4, faults.tolist())
    predicting = replace(guide_of_a_model(dataset), with_labels=False)
    for one in (dataset, read(content, predicting)):
        np.testing.assert_allclose(one.sequences, VALUES[..., None], atol=1e-6)


def test_machines_that_log_in_turn_are_one_recording_each(read):
    rows = [[time, "ABCD"[at], VALUES[at, time], time > 5] for time in range(9) for at in range(4)]
    dataset = read(as_csv(["time", "site", "x", "label"], rows), group="site")
    assert dataset.ids == groups_of(dataset) == list("ABCD")
    np.testing.assert_allclose(dataset.sequences, VALUES[..., None], atol=1e-6)


def test_texts_may_share_a_group(read):
    rows = [["ann", f"the first of {count} words", count % 2] for count in range(6)]
    dataset = read(as_csv(["author", "text", "label"], rows), group="author")
    assert (dataset.lengths(), groups_of(dataset)) == ([5] * 6, ["ann"] * 6)


def test_a_subject_that_has_several_sequences_is_suggested_as_the_group(read):
    content = FILES["long"].replace("site", "patient")
    assert any("--group patient" in note for note in read(content).notes)
    assert not any("--group" in note for note in read(content, group="patient").notes)


def test_the_group_may_be_part_of_the_id(read):
    dataset = read(FILES["long"], id=("site", "id"), group="site")
    assert sorted(dataset.ids) == ["3/1", "5/3", "7/0", "7/2"]
    assert groups_of(dataset) == [id_[0] for id_ in dataset.ids]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            FILES["long"].replace("0,4,7,", "0,4,8,"),
            "line 6: expected one 'site' for each sequence",
        ),
        (FILES["long"].replace("0,4,7,", "0,4,,"), "line 6, column 'site': the group is missing"),
        (FILES["long"].replace("site", "place"), "the column 'site' (--group) is missing"),
        (json.dumps({"x": [1, 3], "site": [1, 2], "label": "a"}), "has '1' and '2'"),
        (as_npz(X=VALUES, y=LABELS), "the array 'site' (--group) is missing"),
        (as_npz(X=VALUES, y=LABELS, site=[1, 2]), "a group for each of its 4 sequences"),
        (as_npz(X=VALUES, y=LABELS, site=[1, 2, np.nan, 1]), "2, step 1: the group is missing"),
        (as_npz(X=VALUES, y=LABELS, site=VALUES > 0), "expected one group for each sequence"),
    ],
    ids=lambda value: value[-30:] if isinstance(value, str) else "",
)
def test_groups_that_do_not_fit_are_refused(read, content, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(content, group="site")
