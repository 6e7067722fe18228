"""Public data sets have the shapes that the READMEs beside them list."""

import pytest

from benchmarks.recordings import load
from tcn_model import DataError
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide


def listed_rows(readme, columns):
    rows = [
        [cell.strip() for cell in line.split("|")[1:-1]] for line in readme.read_text().split("\n")
    ]
    return [
        row for row in rows if len(row) in columns and row[1][:1].isdigit() | (row[1] == "error")
    ]


def shape_of(dataset):
    shortest, longest = min(dataset.lengths()), max(dataset.lengths())
    length = str(longest) if shortest == longest else f"{shortest}-{longest}"
    classes = str(len(dataset.labels.names)) if dataset.labels else "-"
    return [str(len(dataset.ids)), str(len(dataset.channels)), length, classes]


def test_the_format_samples(public_data):
    folder = public_data / "formats"
    samples, inline = (listed_rows(folder / "README.md", {count}) for count in (7, 3))
    assert (len(samples), len(inline)) == (18, 18)
    for name, *expected, _ in samples:
        dataset = read_files([folder / name])
        assert [*shape_of(dataset), str(dataset.gap_count())] == expected, name
    for name, expected, _ in inline:
        if expected == "error":
            with pytest.raises(DataError, match=name):
                read_files([folder / "sktime_inline" / name])
        else:
            assert (
                " x ".join(shape_of(read_files([folder / "sktime_inline" / name]))[:2]) == expected
            )


def test_the_archive(public_data):
    rows = listed_rows(public_data / "README.md", {9})
    assert len(rows) == 24
    for name, training, test, channels, length, classes, *_ in rows:
        files = sorted((public_data / "archive" / name).iterdir())
        assert [shape_of(read_files([file]))[0] for file in files] == [test, training]
        assert shape_of(read_files(files))[1:] == [channels, length, classes], name


@pytest.mark.parametrize(
    ("path", "label", "shape"),
    [
        ("continuous/occupancy/datatraining.txt", "Occupancy", "1 5 8143 2"),
        ("continuous/occupancy/datatest.txt", "Occupancy", "1 5 2665 2"),
        ("continuous/occupancy/datatest2.txt", "Occupancy", "1 5 9752 2"),
        ("continuous/skab", "anomaly", "16 8 1075-1154 2"),
        ("tables/chick-weights.csv", "diet", "50 1 2-12 4"),
        ("tables/robot-failures-long.csv", "label", "88 6 15 4"),
        ("tables/ecg200-wide.csv", "label", "100 1 96 2"),
    ],
)
def test_the_tables_need_no_options(public_data, path, label, shape):
    dataset = read_files([public_data / path])
    assert (dataset.reading.label, shape_of(dataset)) == (label, shape.split())


def test_the_piano_rolls(public_data):
    for name, count in [("JSB_Chorales", "229"), ("Nottingham", "694")]:
        dataset = read_files([public_data / f"music/{name}.npz"], Guide(array="train_frames"))
        assert shape_of(dataset)[:2] == [count, "88"]


@pytest.mark.parametrize(
    ("folder", "counts"),
    [
        ("digits/train", {"sequences": 2700, "rate": 8000}),
        ("digits/test", {"sequences": 300, "rate": 8000}),
        ("bearings/train", {"sequences": 9, "channels": 1, "classes": [1] * 9}),
        ("bearings/test", {"sequences": 9, "channels": 1, "classes": [1] * 9}),
        ("activity/train", {"sequences": 42, "channels": 6, "steps": 797_484, "groups": 21}),
        ("activity/test", {"sequences": 19, "channels": 6, "steps": 325_288, "groups": 9}),
        ("heartbeats/train", {"sequences": 22, "rate": 360, "classes": [415, 45_866, 944, 3788]}),
        ("heartbeats/test", {"sequences": 22, "rate": 360, "classes": [388, 44_259, 1837, 3221]}),
    ],
)
def test_the_recordings(public_data, folder, counts):
    dataset = load(public_data / "recordings" / folder)
    found = {
        "sequences": len(dataset.ids),
        "channels": len(dataset.channels),
        "steps": sum(dataset.lengths()),
        "rate": dataset.sample_rate,
        "groups": len(dataset.group_names),
        "classes": list(dataset.labels.counts().values()),
    }
    assert {name: found[name] for name in counts} == counts
