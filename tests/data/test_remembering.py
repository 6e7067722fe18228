"""A model reads its own training file as training did, with no options."""

import numpy as np
import pytest

from tcn_model import DataError
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide
from tcn_model.spec import Description, Reading
from tests.data.samples import as_npy, as_npz, labels_of, table

VALUES = np.random.default_rng(0).integers(100, 999, (2, 6, 3)).astype(np.float32) + 0.5
ROWS = [
    [*step, label] for steps, label in zip(VALUES.tolist(), "ab", strict=True) for step in steps
]
TS = "@problemName x\n@classLabel true a b\n@data\n" + "".join(
    ":".join([*(",".join(map(str, channel)) for channel in steps.T), label]) + "\n"
    for steps, label in zip(VALUES, "ab", strict=True)
)
ARFF = (
    "@relation x\n@attribute a real\n@attribute b real\n@attribute weight real\n"
    "@attribute grade integer\n@attribute site {p,q}\n@data\n1,2,70,5,p\n3,4,80,6,q\n"
)
FIRST_TWO = {"channels": ("channel_0", "channel_1")}


def model_of(dataset):
    return Description(
        classes=dataset.labels.names, channels=dataset.channels, reading=dataset.reading
    )


def assert_read_alike(trained, read_with):
    model = model_of(trained)
    for with_labels in (False, True):
        again = read_with(Guide(with_labels=with_labels).for_model(model))
        np.testing.assert_equal(again.as_input_of(model), trained.sequences)
    assert labels_of(again) == labels_of(trained)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (TS, FIRST_TWO),
        (TS, {"ignore": ("channel_2",)}),
        (TS, {"ignore": ("channel_1",)}),
        (as_npz(X=VALUES, y=["a", "b"]), FIRST_TWO),
        (as_npz(X=VALUES, y=["a", "b"], grade=[5, 6]), {"label": "grade"}),
        (as_npz(ecg=VALUES, grade=[5, 6]), {"label": "grade"}),
        (table([["channel_0", "channel_1", "channel_2", "label"], *ROWS]), FIRST_TWO),
        (table(ROWS), {"channels": ("2", "3"), "label": "4"}),
        (table(ROWS), {"channels": ("3", "1", "2"), "label": "4"}),
        (ARFF, {"label": "grade"}),
        (ARFF, {"ignore": ("weight", "grade")}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_options_are_remembered_in_every_format(read, content, options):
    assert_read_alike(read(content, **options), lambda guide: read(content, guide))


@pytest.mark.parametrize("write", [as_npy, lambda steps: table(steps.tolist()).encode()])
def test_an_unnamed_channel_that_was_left_out_stays_out(tmp_path, write):
    for number, steps in enumerate(VALUES):
        (tmp_path / str(number)).mkdir()
        with_its_class = np.column_stack([steps, np.full(len(steps), number)])
        (tmp_path / str(number) / "data").write_bytes(write(with_its_class))
    trained = read_files([tmp_path])
    assert len(trained.channels) == 3
    assert_read_alike(trained, lambda guide: read_files([tmp_path], guide))


@pytest.mark.parametrize(
    ("content", "options"),
    [(TS, FIRST_TWO), (table(ROWS), {"channels": ("2", "3"), "label": "4"})],
    ids=["ts", "headerless"],
)
def test_a_file_with_only_the_chosen_channels_still_matches_by_position(read, content, options):
    model, steps = model_of(read(content, **options)), VALUES[0, :, :2]
    for text in (table(steps.tolist()), table([["p", "q"], *steps.tolist()])):
        given = read(text, Guide(with_labels=False).for_model(model))
        np.testing.assert_equal(given.as_input_of(model), [steps])


def test_the_labels_of_one_split_are_not_remembered_for_another(read):
    content = as_npz(X_train=VALUES, kind_train=[1, 2], X_test=VALUES, y_test=[2, 1])
    chosen = Reading(label="kind_train")
    model = model_of(read(content, Guide(chosen=chosen, array="X_train")))
    assert labels_of(read(content, Guide(array="X_test").for_model(model))) == ["2", "1"]


def test_channels_that_differ_only_in_case_are_kept_apart(read):
    def archive(names, columns):
        return as_npz(X=VALUES[..., columns], y=["a", "b"], channels=list(names))

    model = model_of(read(archive("vV", [0, 1])))
    np.testing.assert_equal(read(archive("Vwv", [1, 2, 0])).as_input_of(model), VALUES[..., :2])
    with pytest.raises(DataError, match="two channels would both be 'V'"):
        read(archive("Vw", [1, 2])).as_input_of(model)
    assert read(archive("vVw", [0, 1, 2]), ignore=("V",)).channels == ("v", "w")
    assert read('{"v": [1, 2], "V": [3, 5], "w": [4, 1]}', ignore=("V",)).channels == ("v", "w")


def test_a_gap_is_placed_among_the_channels_that_the_model_takes(read):
    values = VALUES.copy()
    values[0, 0, 0] = values[0, 3, 2] = np.nan
    model = Description(classes=("a", "b"), channels=("z", "y"))
    with pytest.raises(DataError, match="sequence 0, step 4: 'z' has a gap"):
        read(as_npz(X=values, channels=list("xyz"))).as_input_of(model)


def test_another_array_is_never_silently_taken_for_the_one_that_was_trained_on(read):
    values = np.arange(24.0).reshape(2, 4, 3)
    content = as_npz(filtered=values, data=-values, y=[0, 1])
    model = model_of(read(content, Guide(array="filtered")))
    with pytest.raises(DataError, match="--array"):
        read(content, Guide().for_model(model))
    assert len(read(as_npz(X=values, y=[0, 1]), Guide().for_model(model)).sequences) == 2
