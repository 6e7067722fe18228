import gzip
import re
import sys

import numpy as np
import pytest

from tcn_model import DataError
from tcn_model.data.files import read_content, read_files
from tcn_model.data.guide import Guide
from tcn_model.spec import Reading
from tests.commands import refusal
from tests.data import samples
from tests.data.samples import FORMATS, as_npy, as_npz, assert_is_the_sample, labels_of, table
from tests.processes import run


@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_dataset(read, name, pack):
    assert_is_the_sample(read(pack(FORMATS[name])))


@pytest.mark.parametrize(
    "content",
    [
        "1\t0.5\tNaN\t2\n2.0\t3\t4\tNaN\n",
        "1\t0.5\t?\t2\n 2\t3\t4\n",
        "   1.0000000e+00   5.0e-01   NaN   2\n   2.0000000e+00   3   4   NaN\n",
        "@relation x\n@attribute a real\n@attribute b real\n@attribute c real\n"
        "@attribute target {1,2}\n@data\n0.5,?,2,1\n3,4,?,2\n",
        "@problemName x\n@classLabel true 1.0 2.0\n@data\n0.5,?,2:1\n3,4,NaN:2.0\n",
        "t1,t3,t2,class\n0.5,2,,1\n3,,4,2\n",
    ],
)
def test_missing_values_are_gaps_inside_and_padding_at_the_end(read, content):
    dataset = read(content)
    np.testing.assert_equal(
        [steps[:, 0].tolist() for steps in dataset.sequences], [[0.5, np.nan, 2], [3, 4]]
    )
    assert labels_of(dataset) == ["1", "2"]


@pytest.mark.parametrize("header", [[samples.CHANNELS], []], ids=["named", "headerless"])
def test_a_folder_for_each_class(tmp_path, header):
    for id_, label, steps in samples.CASES:
        (tmp_path / label).mkdir(exist_ok=True)
        (tmp_path / label / f"{id_}.csv").write_text(table([*header, *steps.tolist()]))
        (tmp_path / label / ".DS_Store").write_bytes(b"\0\1")
    dataset = read_files([tmp_path])
    dataset.ids[:] = [id_[-5] for id_ in dataset.ids]
    assert_is_the_sample(dataset)


def test_only_clutter_is_passed_over_in_a_folder(tmp_path):
    names = [
        "license_plate/1",
        "licensed/license_7.csv",
        "licensed/LICENSE.txt",
        "licensed/README_1",
    ]
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("x\n0.5\n1.5\n")
    assert labels_of(read_files([tmp_path])) == ["license_plate", "licensed"]


def test_several_files_join_by_column_name(tmp_path):
    first, second = tmp_path / "1.csv", tmp_path / "2.csv"
    first.write_text(table([samples.HEADER, *samples.ROWS[:8]]))
    header = [name.upper() for name in samples.HEADER]
    second.write_text(table([row[::-1] for row in [header, *samples.ROWS[8:]]], ";"))
    assert_is_the_sample(read_files([first, second]))
    second.write_text("id,time,acc_x,label\nc,0,1,walk\n")
    with pytest.raises(DataError, match=r"2\.csv: the column 'acc_y' \(a channel\) is missing"):
        read_files([first, second])


def test_each_file_is_a_recording_even_if_its_label_never_changes(tmp_path):
    for name, labels in [("calm", [0, 0, 0]), ("faulty", [0, 1, 1])]:
        rows = zip([0.5, 0.1, 0.7], labels, strict=True)
        (tmp_path / f"{name}.csv").write_text(table([["flow", "fault"], *rows]))
    dataset = read_files([tmp_path])
    assert (dataset.lengths(), dataset.labels.per_step) == ([3, 3], True)
    assert labels_of(dataset) == list("000011")


@pytest.mark.parametrize(
    "content",
    [
        '{"label": "x", "tokens": ["A", "C", "A"]}\n{"label": "y", "tokens": ["G", "A"]}\n',
        '{"label": "x", "text": "A C A"}\n{"label": "y", "text": "G A"}\n',
        "sequence,class\nACA,x\nGA,y\n",
        "session,timestamp,event,label\n1,7,C,x\n2,1,G,y\n1,5,A,x\n1,9,A,x\n2,3,A,y\n",
        "x\tA C A\ny\tG A\n",
        "x\tACA\ny\tGA\n",
    ],
)
def test_tokens_come_from_json_a_column_or_plain_text(read, content):
    dataset = read(content)
    texts = ["".join(dataset.vocabulary[token] for token in steps) for steps in dataset.sequences]
    assert (texts, labels_of(dataset)) == (["ACA", "GA"], ["x", "y"])


def test_numbers_can_be_tokens_when_asked(read):
    dataset = read("id,code,load,label\n1,404,0.5,x\n1,200,0.1,x\n2,200,0.3,y\n", tokens="code")
    assert (dataset.vocabulary, dataset.lengths()) == (("404", "200"), [2, 1])


def test_an_arrays_axes_are_never_guessed(read):
    values = np.arange(2 * 3 * 40.0).reshape(2, 3, 40)
    with pytest.raises(DataError, match="--axes"):
        read(as_npy(values))
    np.testing.assert_array_equal(
        read(as_npy(values), axes="channels-time").sequences[1], values[1].T
    )
    with pytest.raises(DataError, match="--shape"):
        read(as_npy(values[0].T))
    recording = read(as_npz(X=values[0].T, y=np.arange(40) // 20), shape="continuous")
    assert (recording.lengths(), recording.labels.counts()) == ([40], {"0": 20, "1": 20})


def test_the_splits_in_an_archive_are_never_mixed(read):
    content = as_npz(X_train=np.ones((2, 9)), y_train=[1, 2], X_test=np.ones((1, 9)), y_test=[3])
    with pytest.raises(DataError, match="--array"):
        read(content)
    assert labels_of(read(content, Guide(array="X_test"))) == ["3"]


def test_labels_may_be_in_a_second_npy_file(read, tmp_path):
    np.save(tmp_path / "y.npy", samples.LABELS)
    assert_is_the_sample(read(as_npy(samples.padded()), label=str(tmp_path / "y.npy")))


def test_another_encoding_is_named_and_can_be_chosen(read):
    text = FORMATS["long"].decode().replace("acc_x", "T °C")
    for encoding in ("cp1252", "utf-16"):
        with pytest.raises(DataError, match="--encoding"):
            read(text.encode(encoding))
        guide = Guide(chosen=Reading(), encoding=encoding)
        assert read(text.encode(encoding), guide).channels == ("T °C", "acc_y")


@pytest.mark.parametrize("encoding", ["latin-11", "hex"])
def test_an_encoding_must_be_one_of_text(tmp_path, encoding):
    (tmp_path / "data").write_bytes(FORMATS["long"])
    assert "--encoding" in refusal("inspect", tmp_path / "data", "--encoding", encoding)


def test_labels_saved_as_bytes_are_text_in_utf_8(read):
    content = as_npz(X=np.ones((2, 9)), y=["café".encode(), b"tea"], channels=["°C".encode()])
    assert (labels_of(read(content)), read(content).channels) == (["café", "tea"], ("°C",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "it is empty"),
        (as_npy(np.array([{}], object)), "Python objects"),
        (as_npz(X=np.array([[1], [1, 2]], object)), "Python objects"),
        (as_npy(np.ones((2, 9)))[:-5], "not a whole NumPy file"),
        (as_npy(np.full((2, 9), np.inf)), "sequence 0, step 1, channel 1: expected a finite"),
        (as_npz(X=np.ones((2, 9)), y=[1, 2, 3]), "a label for each of its 2 sequences"),
        (as_npz(X=np.ones((3, 9)), y=["a", "", "nan"]), "sequence 1, step 1: the label is missing"),
        (gzip.compress(FORMATS["long"])[:-20], "can't read"),
        (FORMATS["parquet"][:-9], "can't read"),
        ("@problemName x\n@classLabel true a\n@data\n1,x:a", "line 4, channel 1, value 2"),
        ("@problemName x\n@classLabel true a\n@data\n1,2:b", "line 4: expected the line to end"),
        ("@problemName x\n@data\n1:2\n3", "line 4: expected 2 channels"),
        ("@relation x\n@attribute a real\n@data\n1,2", "line 4: expected 1 values, got 2"),
        ('{"x": [1, 2]}\n{"x": [1,', "line 2, column 10: not valid JSON"),
        ('{"x": [1], "y": [1]}\n{"x": [1, 2], "y": [1]}', "line 2: expected 2 values in 'y'"),
        ('{"steps": [[1, 2]]}\n{"steps": [[1, 2], [3]]}', "line 2, 'steps', step 2: expected 2"),
        ('{"steps": [[1, 2]]}\n{"steps": [[1]]}', "line 2: its channels differ"),
        ("1\t" * 50_000 + "\n" + "1\t2\n" * 50_000, "over 99% would be padding"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "bytes",
)
def test_a_broken_file_is_refused_with_its_cause_and_place(read, content, message):
    with pytest.raises(DataError, match=re.escape(message)):
        read(content)


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(b"1,2\n" * 10**6),
        as_npz(X=np.zeros((1000, 1000))),
        samples.as_parquet([{"x": 0.0}] * 300_000),
    ],
    ids=["gzip", "npz", "parquet"],
)
def test_a_small_upload_may_not_unpack_past_the_limit(content):
    with pytest.raises(DataError, match="unpacks to more than 1,000,000 bytes"):
        read_content("the body", content, Guide(), most_bytes=10**6)


def test_a_process_can_exit_straight_after_a_refusal(tmp_path):
    """Arrow's threads outlive a read, and abort the process if they then touch Python."""
    (tmp_path / "data.csv").write_text("label,t1,t2,t3\na,1,2,3\nTotal,1,2,3\n")
    script = """
import contextlib, os, pathlib, sys
from tcn_model.data.files import DataError, read_files
for _ in range(15):
    for _ in range(4):
        if not os.fork():
            with contextlib.suppress(DataError):
                read_files([pathlib.Path("data.csv")])
            sys.exit()
    print(*(os.wait()[1] for _ in range(4)), flush=True)
"""
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout.split() == ["0"] * 60
