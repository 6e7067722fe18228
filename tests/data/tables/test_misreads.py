"""Files as devices write them are read rightly, or refused with advice that works."""

import json
import re
import shlex

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tcn_model import DataError
from tests.commands import refusal, tcn_json
from tests.data.samples import labels_of, table
from tests.data.signal_files import as_mat

RANDOM = np.random.default_rng(0)
ROWS = np.arange(300)
X, Y = RANDOM.standard_normal((2, 300)).round(3)
STATES = np.array(["off", "on"])[ROWS // 30 % 2]
SKIPPING = np.delete(np.arange(310), np.arange(7, 300, 30))


def columns(**named):
    return table([list(named), *zip(*named.values(), strict=True)])


@pytest.mark.parametrize("beside_a_time", [False, True])
@pytest.mark.parametrize(
    "leak",
    [
        1_700_000_000 + ROWS * 0.004,
        2**40 + ROWS,
        SKIPPING,
        ROWS % 256 + 0.0,
        300 - SKIPPING,
        5_000_000 + 4 * ROWS + RANDOM.integers(0, 2, 300),
    ],
    ids=["unix", "huge", "skipping", "wrapping", "down", "uptime"],
)
def test_a_clock_or_counter_is_no_channel_whatever_its_name(read, leak, beside_a_time):
    time = {"time_s": ROWS * 0.004} if beside_a_time else {}
    assert read(columns(**time, v=leak, x=X, y=Y, label=STATES)).channels == ("x", "y")


def test_a_reading_that_only_rises_is_still_a_channel(read):
    used = RANDOM.exponential(size=300).cumsum().round(2)
    assert read(columns(time_s=ROWS, kwh=used, x=X, label=STATES)).channels == ("kwh", "x")


@pytest.mark.parametrize("left", [299 - ROWS, 99 - ROWS % 100, (299 - ROWS) // 3, SKIPPING])
def test_a_count_is_a_quantity_and_many_numbered_classes_are_not(read, left):
    with pytest.raises(DataError, match="number to regress"):
        read(columns(x=X, label=left)).require_labels()
    assert len(read(columns(id=ROWS // 3, x=X, label=ROWS // 9)).labels.names) == 34


def test_marks_on_a_blank_column_label_their_steps_and_one_mark_labels_a_sequence(read):
    marks = np.where(STATES == "on", "knock", "")
    found = read(columns(x=X, label=marks))
    assert_array_equal(found.labels.is_labelled(), STATES == "on")
    once = read(columns(id=ROWS // 30, x=X, label=np.where(ROWS % 30, "", STATES)))
    assert labels_of(once) == STATES[::30].tolist()


def test_a_flat_arff_file_of_named_channels_is_one_recording(read):
    head = "@relation r\n@attribute AF3 real\n@attribute F7 real\n@attribute eyes {off,on}\n@data\n"
    found = read(head + table(zip(X, Y, STATES, strict=True)))
    assert (found.channels, labels_of(found)) == (("AF3", "F7"), STATES.tolist())


CLEAN = columns(x=X, y=Y)
BODY = CLEAN.partition("\n")[2]
SPELLINGS = {
    "comments": f"%Raw data, of 2 channels\n%Rate = 250, in Hz\n{CLEAN}",
    "annotations": f"#group,false\n#datatype,double\n{CLEAN}",
    "repeated names": columns(x=X, y=Y, a=0 * ROWS, b=0 * ROWS).replace("a,b", "Other,Other"),
    "units row": f'"sep=,"\nx,y,\nms,no_units,\n{BODY.replace(chr(10), "," + chr(10))[:-2]}',
    "full stops": "x,y\n" + BODY.replace("\n", ";\n"),
    "units in cells": columns(x=[f"{one} °C" for one in X], y=[f"{one}%" for one in Y]),
    "settings": f"Logger,\nChannels,2,\nSamples,300,300\nDelta,1,1\n***,,\nx,y,Comment\n{BODY}",
    "late quote": columns(x=X, y=Y, note=[" plain"] * 299 + [' "walk, fast"']),
    "named values": json.dumps(
        {"payload": {"sensors": [{"name": "x"}, {"name": "y"}], "values": np.c_[X, Y].tolist()}}
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_as_devices_write_it_a_file_reads_as_the_clean_one(read, name):
    found = read(SPELLINGS[name])
    assert found.channels == ("x", "y")
    assert_array_equal(found.sequences, [np.float32(np.c_[X, Y])])


def test_a_column_with_several_units_is_refused(read):
    with pytest.raises(DataError, match=r"line 301.*MB"):
        read(columns(x=X, size=["1.5 kB"] * 299 + ["1.5 MB"]))


def follow_advice(*command):
    """Try each option that a refusal advises with a value."""
    advice = re.findall(r"say (--[a-z]+ [^\s;]+?)(?=[,;]? |$)", " ".join(refusal(*command).split()))
    assert advice
    return [tcn_json(*command, *shlex.split(one)) for one in advice]


TWO = np.array(["a", "b"])
WIDE = {f"t{step}": np.roll(X, step)[:12] for step in range(8)}
MIXED = {
    "time starts again": (columns(x=X, y=Y, label=ROWS // 150, time=ROWS % 150), [2]),
    "times overlap": (
        columns(label=TWO[ROWS // 280], time=ROWS % 280, x=X, unit=["kPa"] * 300),
        [2],
    ),
    "devices": (columns(who=TWO[ROWS % 2], time_s=ROWS + X / 20, x=X, y=Y), [2]),
    "tags or devices": (columns(who=TWO[ROWS % 2], time_s=ROWS, x=X), [2, 1]),
    "tags of each id": (columns(id=ROWS // 100, of=TWO[ROWS % 2], time=ROWS // 2, x=X), [6, 3]),
    "a row for each channel": (
        columns(id=ROWS[:12] // 2, of=TWO[ROWS[:12] % 2], **WIDE, label=ROWS[:12] // 6),
        [6, 12],
    ),
}


@pytest.mark.parametrize("name", MIXED)
def test_series_are_never_mixed_and_the_advice_works(tmp_path, name):
    text, counts = MIXED[name]
    (path := tmp_path / "data.csv").write_text(text)
    found = follow_advice("inspect", path)
    assert [facts["sequences"] for facts in found] == counts
    assert all(len(facts["classes"]) == 2 * ("label" in text) for facts in found)


XYZ, LABELLED = ["x", "y", "z"], {"unlabelled": 0}
CASES = {
    "plural_timestamps": {"time": ["timestamps"], "channels": ["left", "right"], "sequences": 16},
    "record_counter.csv": {"channels": ["volts"]},
    "row_per_channel.csv ?": {"sequences": 6, "channels": XYZ, "max_length": 24, **LABELLED},
    "tags_interleaved.csv": {"steps": 15, "missing": 0, "sample_rate": 0.01667},
    "annotated.csv ?": {"sequences": 2, "steps": 30, "missing": 0},
    "unit_is_not_an_id.csv --label site ?": {"min_length": 6, "max_length": 28, **LABELLED},
    "one_event_class.csv": {"classes": {"knock": 15}, "unlabelled": 25},
    "partly_labelled.csv": {"classes": {"knock": 7, "scrape": 8}, "unlabelled": 25},
    "signals.csv --label-file signals_labels.csv": {"sequences": 6, "steps": 48, **LABELLED},
    "label_in_file_name --file-names {label}.{}": {"classes": {"idle": 3, "wave": 3}},
    "time_restarts_by_class.csv ?": {"classes": {"1": 1, "2": 1}},
    "countdown.csv --label cycles_left": {"classes": {}},
    "few_holes.csv": {"missing_steps": 9},
    "nanosecond_clock.csv": {"sample_rate": 100, "channels": ["x", "y"]},
    "comments_no_header.txt --channels 2,3,4": {"steps": 16, "missing": 0},
    "repeated_names.txt": {"steps": 300, "sample_rate": 250},
    "separator_line.csv": {"steps": 15, "channels": ["Unit_PPG_UNCAL"]},
    "trailing_semicolon.txt --shape continuous --id 1 --label 2 --time 3": {
        "sequences": 2,
        "steps": 80,
        "channels": ["channel_0", "channel_1", "channel_2"],
    },
    "units_in_cells.csv": {"steps": 15, "channels": ["temp", "load", "fan"]},
    "two_block_header.lvm": {"steps": 14, "channels": ["force", "speed"]},
    "sensors_and_values.json": {"steps": 6, "channels": ["a", "b"], "sample_rate": 100},
    "late_quote.csv": {"sequences": 10, "steps": 300},
}


@pytest.mark.parametrize("case", CASES)
def test_the_files_of_real_devices(public_data, monkeypatch, case):
    """One that is marked `?` is asked about, and some answer gives the right result."""
    monkeypatch.chdir(public_data / "cases")
    command = "inspect", *case.removesuffix("?").split()
    found = follow_advice(*command) if case.endswith("?") else [tcn_json(*command)]
    assert CASES[case] in [{name: facts[name] for name in CASES[case]} for facts in found]


def test_a_flat_arff_file_that_may_be_sorted_by_class_is_asked_about(read):
    header = "@relation r\n@attribute p real\n@attribute q real\n@attribute class {a,b}\n@data\n"
    content = header + table(zip(X, Y, np.array(["a", "b"])[ROWS // 150], strict=True))
    with pytest.raises(DataError, match="--shape"):
        read(content)
    assert read(content, shape="wide").lengths() == [2] * 300
    assert read(content, shape="continuous").lengths() == [300]


def test_a_matlab_files_clock_and_labels_are_no_channels(read):
    found = read(as_mat(data={"time_s": ROWS / 100, "label": ROWS // 30 % 2, "v": X}))
    assert (found.channels, found.sample_rate) == (("data_v",), 100)
    assert labels_of(found) == [str(one) for one in ROWS // 30 % 2]
