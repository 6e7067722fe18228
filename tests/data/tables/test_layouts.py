"""Layouts that are easy to misread. In these files, ` / ` is a line break."""

import numpy as np
import pytest

from tcn_model import DataError
from tcn_model.data.files import read_files
from tests.data.samples import as_npy, as_npz, labels_of, table


def lines(text):
    return text.replace(" / ", "\n") + "\n" if isinstance(text, str) else text


@pytest.mark.parametrize(
    ("text", "chosen", "expected"),
    [
        ("id,-2,-1,0,1,label / a,1,2,3,4,up / b,5,6,7,8,down", {}, [1, 2, 3, 4]),
        ("t-3,t-2,t-1,label / 1,2,3,up / 5,6,7,down", {}, [1, 2, 3]),
        ("label,-10ms,0ms,10ms / up,1,2,3 / down,5,6,7", {}, [1, 2, 3]),
        ("id,2024-01-30,2024-01-31,2024-02-01,label / a,1,2,3,up", {}, [1, 2, 3]),
        ("id,t0_x,t0_y,t1_x,t1_y,label / a,1,2,3,4,up", {}, [[1, 2], [3, 4]]),
        ("label,t1,t2,t3,t4 / a,1,2,3,4", {"channels": ("t1", "t2", "t3")}, [1, 2, 3]),
        ("0,1,2,3,up / 4,3,2,1,down / 2,3,4,5,up", {"shape": "wide"}, [0, 1, 2, 3]),
        ("time,x / 06:00,1 / 20:00,2 / 21:00,3", {}, [1, 2, 3]),
        ("time,x / 00:10,3 / 23:50,2 / 23:40,1", {}, [1, 2, 3]),
        ("day,hour,x / 1,0,3 / 0,12,2 / 0,0,1 / 1,12,4", {}, [1, 2, 3, 4]),
        ("id,T,RH / 1,80,1 / 1,50,2 / 2,20,1 / 2,31,2 / 2,45,3", {}, [[80, 1], [50, 2]]),
        ("date,CO,NO / 2024-01-01,1,2.5 / 2024-01-02,3,4.5", {}, [[1, 2.5], [3, 4.5]]),
        ("t,target_rpm,rpm,label / 0,9,1,a / 1,9,2,a", {}, [[9, 1], [9, 2]]),
        ("time,x,y_true,y_pred / 0,1.5,0,1 / 1,2.5,1,1", {}, [1.5, 2.5]),
        ("time,Creation_Time,x / 0,1424696633908000000,1 / 1,1424696633909000000,2", {}, [1, 2]),
        ("ax1,ay1,ax2,ay2,label / 1,2,3,4,a / 5,6,7,8,a", {}, [[1, 2, 3, 4], [5, 6, 7, 8]]),
        ("id,time,x / 1.1,0,1 / 1.1,1,2 / 1.10,0,8 / 1.10,1,9", {}, [1, 2]),
        ("# time x y / 0 1 2 / 1 3 4", {}, [[1, 2], [3, 4]]),
        ("time,x,y / s,V,V / ,Avg,Min / 0,1,2 / 1,3,4", {}, [[1, 2], [3, 4]]),
        (
            "subject,activity,time,x / 1,a,0,1 / 1,a,1,2 / 1,b,0,8 / 1,b,1,9",
            {"id": ("subject", "activity")},
            [1, 2],
        ),
        ("time,drive,x / 0,p,1 / 0,q,8 / 1,p,2 / 1,q,9", {"shape": "continuous"}, [1, 2]),
        ('{"acc": [[1, 2], [3, 4]], "gyro": [[5], [6]]}', {}, [[1, 2, 5], [3, 4, 6]]),
        ('{"acc": {"x": [1, 2]}, "gyro": {"x": [3, 4]}}', {}, [[1, 3], [2, 4]]),
        ('{"ts": 2, "acc": [3, 4]} / {"ts": 1, "acc": [1, 2]}', {}, [[1, 2], [3, 4]]),
        ('{"data": [{"label": "a", "values": [1, 2]}]}', {}, [1, 2]),
        ('{"X": [[1, 2, 3], [4, 5, 6]], "y": [0, 1]}', {}, [1, 2, 3]),
        ('{"values": [1, 2, 3], "tags": ["a"]}', {"ignore": ("tags",)}, [1, 2, 3]),
        ('{"signal": [[1, 2, 3], [4, 5, 6]]}', {"axes": "channels-time"}, [[1, 4], [2, 5], [3, 6]]),
        (
            "@relation r / @attribute id numeric / @attribute a real / @attribute b real / "
            "@attribute c {x,y} / @data / 7,1,2,x",
            {},
            [1, 2],
        ),
        ("@problemName p / @data / 1,2:3,4", {"channels": ("channel_1",)}, [3, 4]),
    ],
)
def test_the_first_sequence_is_read_right(read, text, chosen, expected):
    steps = read(lines(text), **chosen).sequences[0]
    assert steps.tolist() == np.reshape(expected, (len(expected), -1)).tolist()


@pytest.mark.parametrize(
    ("text", "first", "labels"),
    [
        ("text,sentiment / good film,pos / bad film,neg", "good film", "pos neg"),
        ("ACGT,0 / TTGA,0 / GGCA,1 / CATG,1", "A C G T", "0 0 1 1"),
        ("a good film\t1 / a bad one\t0", "a good film", "1 0"),
        ("+,S1,ACGTT / +,S2,CCGTA / -,S3,GGGTT", "A C G T T", "+ + -"),
        ("case_id,activity,time,label / 1,go,0,a / 1,stop,1,a / 2,go,0,b", "go stop", "a b"),
        ('{"tokens": ["go", "stop"], "tags": [1, 2], "label": "a"}', "go stop", "a"),
        ("session_id,event_id,label / 1,E5,a / 1,E7,a / 2,E5,b", "E5 E7", "a b"),
        (">one first / AC / G / >two / T", "A C G", ""),
    ],
)
def test_text_is_not_taken_for_a_label_or_a_header(read, text, first, labels):
    dataset = read(lines(text))
    assert [dataset.vocabulary[token] for token in dataset.sequences[0]] == first.split()
    assert (labels_of(dataset) if dataset.labels else []) == labels.split()


def rows(header, make, count=60):
    return table([header.split(","), *map(make, range(count))])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("id,trial,time,x / 1,1,0,1.5 / 1,1,1,2.5 / 1,2,0,8.5 / 1,2,1,9.5", "--id id,trial"),
        (
            "id,time,variable,value / 1,0,x,1.5 / 1,0,y,2.5 / 1,1,x,3.5 / 1,1,y,4.5",
            "--tag variable",
        ),
        ("id,time,x / 1,0,1.5 / 1,1,2.5 / 1,0,8.5 / 1,1,9.5", "time starts again"),
        ("id,a,b,label / 1,1,2,up / 2,3,2,down / 3,2,3,up", "--shape wide"),
        ("name,jan,feb,label / p,1,2,up / q,3,2,up / r,2,3,down", "--shape wide"),
        (
            rows("car,timestamp,x,label", lambda n: ["pqr"[n % 3], n, n * 7 % 5 / 2, n % 3 // 2]),
            "--id",
        ),
        (rows("take,x,label", lambda n: [n // 10, n * 7 % 5 / 2, n // 10 % 2]), "--id"),
        (rows("seq,time,x", lambda n: [n % 20, n, n * 7 % 5 / 2]), "may not be an id"),
        (table([[1 + n // 30, n % 30, 0.5, 1.5] for n in range(60)], " "), "--shape"),
        ("id,dna,gc,label / 1,ACGTACGTACGT,0.5,a / 2,TTGACGTACGTA,0.4,b", "--tokens or --channels"),
        ("dna,gc,label / ACGTACGTACGT,0.5,a / TTGACGTACGTA,0.4,b", "--tokens or --channels"),
        ('id,values,label / 1,"[1.0, 2.5]",up / 2,"[3.0, 2.1]",down', "lists written as text"),
        ("time,x,temp / 0,1,20.1°C / 1,2,68.5°F", "line 2, column 'temp': expected a number"),
        (as_npy(np.ones((5000, 12))), "--shape"),
        (as_npy(np.ones((20, 24, 51))), "--axes"),
        (as_npz(x=np.ones(9), y=np.ones(9), z=np.ones(9)), "stack them"),
        (as_npz(X=np.ones((2, 9)), y=[1, 2], labels=[3, 4]), "--label"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_doubtful_layout_stops_and_says_what_decides(read, text, words):
    with pytest.raises(DataError, match=words):
        read(lines(text))


def test_a_clock_that_is_coarser_than_the_sampling_only_warns(read):
    dataset = read(rows("id,time,x", lambda n: [n % 2, n // 10, n * 7 % 9 / 2]))
    assert dataset.lengths() == [30, 30]
    assert "repeat the time" in dataset.warnings[0]


def test_class_folders_leave_out_each_files_constants_and_yield_to_no_label_unasked(tmp_path):
    def write(name, age, labels):
        (tmp_path / name).mkdir(exist_ok=True)
        steps = [[0.5 + at % 2, age, label] for at, label in enumerate(labels)]
        (tmp_path / name / "1.csv").write_text(table([["x", "age", "label"], *steps]))

    write("run", 31, "0000")
    write("sit", 45, "1111")
    dataset = read_files([tmp_path])
    assert (dataset.channels, labels_of(dataset)) == (("x",), ["run", "sit"])
    write("sit", 45, "0011")
    with pytest.raises(DataError, match="labels of its own"):
        read_files([tmp_path])


def test_a_lone_row_in_a_class_folder_is_a_sequence(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/1.csv").write_text("1.5,2,3\n")
    assert read_files([tmp_path]).sequences[0].tolist() == [[1.5], [2], [3]]


def test_an_option_that_cannot_apply_is_named(read):
    [warning] = read(lines("@problemName p / @data / 1,2"), id=("unit",)).warnings
    assert warning.startswith("--id does not apply")
