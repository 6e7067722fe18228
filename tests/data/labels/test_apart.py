"""Labels in files' names and in label files."""

import os
from pathlib import Path

import numpy as np
import pytest

from tcn_model import DataError
from tcn_model.data.file_names import fields_in
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide
from tcn_model.spec import Reading
from tests.data.samples import guide_of_a_model, labels_of, table
from tests.data.signal_files import as_edf

X = np.random.default_rng(0).standard_normal(20).round(3)
DATED = table(
    [["time", "x"], *zip(np.datetime64("2025-03-01T23:59:50") + np.arange(20), X, strict=True)]
)
BARE = table([["x"], *zip(X)])
EXPECTED = "..aaa.....bbbb......"


@pytest.fixture
def labelled(tmp_path):
    def read(labels, files=None, **chosen):
        (folder := tmp_path / "data").mkdir(exist_ok=True)
        for name, content in (files or {"007.csv": DATED}).items():
            (folder / name).write_text(content)
        (label_file := folder / "labels.csv").write_text(labels)
        return read_files([folder], Guide(chosen=Reading(**chosen), label_files=(label_file,)))

    return read


def spelled(dataset):
    return "".join([*dataset.labels.names, "."][code] for code in dataset.labels.codes)


@pytest.mark.parametrize(
    "labels",
    [
        "start,end,label\n2,5,a\n10,14,b\n",
        "start_step,end_step,label\n2,5,a\n10,14,b\n",
        "id,start,end,label\n7,1.5,4.5,a\n007.csv,9.2,14,b\n",
        "Activity;End (ms);Start (ms)\nb;14000;10000\na;5000;2000\n",
        "onset\tduration\ttrial_type\n2\t3\ta\n10\t4\tb\n",
        "2.000000\t5.000000\ta\n\\\t100.0\t900.0\n10.000000\t14.000000\tb\n",
        "start,end,label\n23:59:52,23:59:55,a\n00:00:00,00:00:04,b\n",
        "start,end,label\n2025-03-01 23:59:52,2025-03-01 23:59:55,a\n"
        "2025-03-02 00:00:00,2025-03-02 00:00:04,b\n",
        "start,end,label\n1740873592,1740873595,a\n1740873600,1740873604,b\n",
        "start,end,label\n2,4,a\n3,5,a\n10,14,b\n",
        "date,start,end,label\n2025-03-01,23:59:52,23:59:55,a\n2025-03-02,00:00:00,00:00:04,b\n",
        "start_idx,end_idx,label\n2,5,a\n10,14,b\n",
        "seizure_start,seizure_end,label,sample_rate\n2,5,a,1\n10,14,b,1\n",
    ],
)
def test_intervals_label_the_same_steps_however_they_are_written(labelled, labels):
    found = labelled(labels)
    assert (spelled(found), found.warnings, found.labels_at_instants) == (EXPECTED, (), False)


@pytest.mark.parametrize(
    "labels", ["time,label\n2.4,a\n9.6,b\n", "step,label\n2,a\n10,b\n", "2.0\t2.0\ta\n10\t10\tb\n"]
)
def test_an_instant_labels_the_nearest_step(labelled, labels):
    found = labelled(labels)
    assert (spelled(found), found.labels_at_instants) == ("..a.......b.........", True)


@pytest.mark.parametrize(
    ("rate", "expected"), [(0.5, ".a...b....."), (2, "....a" + "." * 15 + "b")]
)
def test_an_instant_stays_one_step_on_another_grid(labelled, rate, expected):
    assert spelled(labelled("time,label\n2,a\n10,b\n", rate=rate)).rstrip(".") == expected.rstrip(
        "."
    )


def test_seconds_need_a_rate_and_the_advice_works(labelled):
    labels, files = "start,end,label\n0.2,0.5,a\n1,1.4,b\n", {"x.csv": BARE}
    with pytest.raises(DataError, match="--rate"):
        labelled(labels, files)
    assert spelled(labelled(labels, files, rate=10)) == EXPECTED


def test_labels_that_match_nothing_lie_outside_or_overlap_are_reported(labelled):
    rows = "7,2,6,a\n7,5,8,b\n7,18,25,a\n7,30,40,b\n9,0,1,a\n"
    found = labelled(f"id,start,end,label\n{rows}", {"7.csv": DATED, "8.csv": DATED})
    assert spelled(found) == "..aaa.bb..........aa" + "." * 20
    told = {one.partition(":")[0]: one.rpartition(" ")[2] for one in found.warnings}
    assert told.pop("Recordings with no label").endswith("8.csv.")
    assert {what.split()[2]: line for what, line in told.items()} == {
        "match": "6.",
        "cover": "5.",
        "reach": "4.",
        "overlap": "2.",
    }


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        ("id,label\nx,a\n", "none of its ids"),
        ("start,end,label\n200,500,a\n", "every other label lies outside"),
        ("start,end,label\n5,2,a\n", "ends before it starts"),
        ("start,end,label\n2,,a\n3,4,b\n", "line 2"),
        ("start,label\n2,a\n", "`end`"),
        ("step,label\n2.5,a\n", "whole number"),
        ("id,label\n7,a\n7,b\n", "another label"),
    ],
)
def test_a_label_file_that_cannot_be_meant_is_refused(labelled, labels, words):
    with pytest.raises(DataError, match=words):
        labelled(labels)


def test_recordings_take_their_labels_by_id_and_those_with_none_are_left_out(labelled):
    signals = table([["id", "x"], *zip(np.arange(20) // 5, X, strict=True)])
    found = labelled("id,label\n3,a\n0,b\n1.0,a\n", {"signals.csv": signals})
    assert dict(zip(found.ids, labels_of(found), strict=True)) == {"0": "b", "1": "a", "3": "a"}


def test_classes_are_made_of_labels_and_the_rest_are_unlabelled(labelled):
    labels = "step,label\n0,N\n1,L\n2,e\n3,E\n4,+\n5,+\n5,N\n"
    found = labelled(labels, class_members={"n": ("N", "L", "e"), "v": ("E",)})
    assert (spelled(found).rstrip("."), found.warnings) == ("nnnv.n", ())


@pytest.mark.parametrize(
    ("name", "pattern", "fields"),
    [
        ("7_jackson_32.wav", "{label}_{}", {"label": "7"}),
        ("7_jackson_32.wav", "{label}_{group}_{}", {"label": "7", "group": "jackson"}),
        ("acc_exp01.txt.gz", "{channels}_exp{id}", {"channels": "acc", "id": "01"}),
        ("idle.07.csv", "{label}", {"label": "idle"}),
        ("idle.07.csv", "{label}.{}", {"label": "idle"}),
        ("load_0.5.csv", "{}_{label}", {"label": "0.5"}),
        ("a (1).csv", "{label} ({})", {"label": "a"}),
        ("walk.csv", "{label}_{}", None),
    ],
)
def test_fields_come_from_a_name_without_its_extensions(name, pattern, fields):
    assert fields_in(name, pattern) == fields


@pytest.mark.parametrize("pattern", ["{lable}", "{}", "{label}{id}", "{id}_{id}", "{label"])
def test_a_pattern_that_means_nothing_is_refused(pattern):
    with pytest.raises(DataError, match="--file-names"):
        fields_in("a_b.csv", pattern)


def test_a_model_remembers_the_pattern_and_takes_files_that_do_not_fit_it(tmp_path):
    for name in ("walk_ann.csv", "run_bob.csv", "new.csv"):
        (tmp_path / name).write_text(BARE)
    named = sorted(tmp_path.glob("*_*"))
    found = read_files(named, Guide(chosen=Reading(file_names="{label}_{group}")))
    assert (labels_of(found), found.group_names) == (["run", "walk"], ("bob", "ann"))
    assert labels_of(read_files(named, guide_of_a_model(found))) == ["run", "walk"]
    assert read_files([tmp_path / "new.csv"], guide_of_a_model(found)).labels is None
    with pytest.raises(DataError, match=r"new\.csv: its name doesn't fit"):
        read_files([tmp_path], Guide(chosen=Reading(file_names="{label}_{group}")))


def test_files_of_channels_need_each_other_and_as_many_readings(tmp_path):
    guide = Guide(chosen=Reading(file_names="{channels}_{id}"))
    for name in ("acc_1.csv", "gyro_1.csv", "acc_2.csv"):
        (tmp_path / name).write_text(BARE)
    with pytest.raises(DataError, match=r"acc_2\.csv: expected a file of 'gyro'"):
        read_files([tmp_path], guide)
    (tmp_path / "gyro_2.csv").write_text(f"{BARE}1\n")
    with pytest.raises(DataError, match="as many readings"):
        read_files([tmp_path], guide)


def dated(start, seconds, count, zone="", **more):
    times = np.datetime64(start) + seconds * np.arange(count)
    values = np.random.default_rng(count).standard_normal(count).round(3)
    rows = [(f"{time}{zone}", x, *more.values()) for time, x in zip(times, values, strict=True)]
    return table([["time", "x", *more], *rows])


def test_another_recordings_labels_never_land_on_a_lone_one(labelled, tmp_path):
    found = labelled("pump,start,end,label\nleft,2,5,a\nright,10,14,b\n", {"left.csv": DATED})
    assert spelled(found) == "..aaa" + "." * 15
    (tracks := tmp_path / "tracks").mkdir()
    for name, track in {"left": "2.0\t5.0\ta\n", "right": "10.0\t14.0\tb\n", "quiet": ""}.items():
        (tracks / f"{name}.txt").write_text(track)
    by_name = read_files([tmp_path / "data/left.csv"], Guide(label_files=(tracks,)))
    assert spelled(by_name) == spelled(found)
    assert "match no recording: 1." in by_name.warnings[0]


def test_times_of_day_need_dates_on_a_recording_of_several_days(labelled):
    files = {"log.csv": dated("2025-03-01T00:00:00", 6 * 3600, 12)}
    with pytest.raises(DataError, match="expected dates too"):
        labelled("start,end,label\n18:00,06:00,a\n", files)
    assert spelled(labelled("date,start,end,label\n2025-03-02,18:00,06:00,a\n", files)) == (
        ".......aa..."
    )


@pytest.mark.parametrize(
    "interval",
    [
        "09:00,11:00",
        "2025-03-01 09:00,2025-03-01 11:00",
        "2025-03-01T07:00:00Z,2025-03-01T09:00:00Z",
    ],
)
def test_a_labels_time_with_no_zone_is_in_that_of_its_recording(labelled, interval):
    files = {"log.csv": dated("2025-03-01T06:00:00", 3600, 8, "+02:00")}
    assert spelled(labelled(f"start,end,label\n{interval},a\n", files)) == "...aa..."


def test_an_id_of_several_columns_names_one_recording(labelled):
    rows = [(s, t, at, X[at] + s * t) for s in (1, 2) for t in (1, 2) for at in range(4)]
    files = {"1.csv": table([["subject", "trial", "time_s", "x"], *rows])}
    found = labelled("trial,subject,start,end,label\n01,2,1,3,a\n", files, id=("subject", "trial"))
    assert spelled(found) == "." * 8 + ".aa." + "." * 4


def test_labels_that_name_a_machines_daily_files_stay_on_those_days(labelled):
    files = {
        f"day{day}.csv": dated(f"2025-03-0{day}T00:00:00", 4 * 3600, 6, machine_id="m")
        for day in (1, 2)
    }
    found = labelled("file,start,end,label\nday2.csv,0,28800,a\n", files)
    assert (found.ids, spelled(found)) == (["m"], "......aa....")
    assert spelled(labelled("id,start,end,label\nm,0,28800,a\n", files)) == "aa" + "." * 10
    assert labels_of(labelled("file,label\nday1,ok\nday2,bad\n", files)) == ["ok", "bad"]


def test_steps_are_those_of_the_quickest_channels(labelled):
    files = {
        f"{name}_1.csv": table([["time_s", "x"], *zip(times, X, strict=False)])
        for name, times in {"quick": np.arange(20), "slow": np.arange(0, 20, 2) + 0.001}.items()
    }
    labels = "start_step,end_step,label\n2,5,a\n10,14,b\n"
    found = labelled(labels, files, file_names="{channels}_{id}")
    assert (spelled(found), found.notes[-1]) == (EXPECTED, "7 of 20 steps have a label.")


@pytest.mark.parametrize("column", ["run_time", "sample_weight"])
def test_a_number_that_may_be_no_position_is_asked_about(labelled, column):
    labels, files = f"file,label,{column}\np,a,3\nq,b,5\n", {"p.csv": DATED, "q.csv": DATED}
    with pytest.raises(DataError, match=f"say --ignore {column}"):
        labelled(labels, files)
    assert labels_of(labelled(labels, files, ignore=(column,))) == ["a", "b"]


def test_a_unit_that_is_not_known_is_asked_about(labelled):
    with pytest.raises(DataError, match="can't tell what 'start_frame' counts"):
        labelled("start_frame,end_frame,label\n2,5,a\n")
    files = {"007.csv": table([["time", "x"], *zip(np.arange(20) * 0.5, X, strict=True)])}
    labels = "start_ms,end_ms,label\n1000,2500,a\n5000,7000,b\n"
    with pytest.raises(DataError, match="--time-unit"):
        labelled(labels, files)
    assert spelled(labelled(labels, files, time_unit="s")) == EXPECTED


def test_an_edf_files_annotations_label_another_file(tmp_path):
    (data := tmp_path / "night.csv").write_text(DATED)
    (stages := tmp_path / "stages.edf").write_bytes(as_edf(annotations=[(2, 3, "a"), (10, 4, "b")]))
    assert spelled(read_files([data], Guide(label_files=(stages,)))) == EXPECTED


def test_a_label_file_from_a_pipe_counts_beside_others(tmp_path):
    (data := tmp_path / "7.csv").write_text(DATED)
    (stored := tmp_path / "labels.csv").write_text("id,start,end,label\n7,2,5,a\n")
    out, into = os.pipe()
    os.write(into, b"id,start,end,label\n7,10,14,b\n")
    os.close(into)
    with os.fdopen(out):
        found = read_files([data], Guide(label_files=(stored, Path(f"/dev/fd/{out}"))))
    assert spelled(found) == EXPECTED
