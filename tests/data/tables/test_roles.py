"""Only signals become channels, and two plausible readings stop with the option that decides."""

import numpy as np
import pytest

from tcn_model import DataError
from tests.data.samples import labels_of, table

ROWS = np.arange(60)
SEQUENCE, STEP = np.divmod(ROWS, 10)
SIGNALS = {name: np.random.default_rng(at).normal(size=60).round(3) for at, name in enumerate("xy")}
LONG = {"id": SEQUENCE, **SIGNALS, "label": SEQUENCE % 2}
RECORDING = {**SIGNALS, "label": ROWS // 20}


def text_of(columns):
    return table([columns, *zip(*columns.values(), strict=True)])


@pytest.mark.parametrize("base", [LONG, RECORDING], ids=["long", "continuous"])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("Unnamed: 0", ROWS * 3),
        ("entry", ROWS + 1),
        ("row_id", ROWS + 500),
        ("logged", 1_700_000_000 + 7 * ROWS + ROWS % 3),
        ("created_at", [f"2024-01-01 10:00:{second:02}" for second in ROWS]),
        ("Time (ms)", ROWS**2),
        ("class_id", ROWS // 20),
        ("predicted_label", ROWS % 2),
        ("comment", ["fine", "odd"] * 30),
        ("spare", [""] * 60),
    ],
)
def test_a_column_that_is_no_signal_is_left_out_and_named(read, base, name, values):
    dataset = read(text_of({name: values} | base))
    assert dataset.channels == ("x", "y")
    assert dataset.reading.label == "label"
    assert name in " ".join(dataset.notes)


def test_ids_counters_and_copies_of_the_label_are_found_by_content(read):
    extras = {"who": SEQUENCE // 2 + 11, "n": STEP, "code": 7 * (SEQUENCE % 2)}
    assert read(text_of(extras | LONG)).channels == ("x", "y")
    assert read(text_of({"code": ROWS // 20 * 5} | RECORDING)).channels == ("x", "y")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("T", SIGNALS["x"] + 20),
        ("response_time", np.random.default_rng(0).permutation(900)[:60]),
        ("target_speed", SIGNALS["x"] * 2),
        ("door", ROWS // 3 % 2),
        ("dead", np.zeros(60)),
        ("sensor", np.random.default_rng(0).integers(1000, size=60)),
    ],
)
def test_a_signal_with_a_misleading_name_or_few_values_stays(read, name, values):
    dataset = read(text_of({name: values} | LONG))
    assert dataset.channels == (name, "x", "y")
    np.testing.assert_array_equal(np.vstack(dataset.sequences)[:, 0], np.float32(values))


def test_an_id_and_a_label_with_any_names_are_found_by_structure(read):
    dataset = read(text_of({**SIGNALS, "t": STEP, "bird": SEQUENCE, "feed": SEQUENCE % 3}))
    assert (dataset.reading.id, dataset.reading.label) == (("bird",), "feed")
    assert (dataset.channels, labels_of(dataset)) == (("x", "y"), list("012012"))
    assert read(text_of({**SIGNALS, "present": ROWS // 30})).labels.per_step


@pytest.mark.parametrize(
    ("columns", "option", "chosen"),
    [
        (LONG | {"target": SEQUENCE % 3}, "--label", {"label": "label"}),
        (
            {"subject": SEQUENCE // 2, "trial": SEQUENCE % 2, **SIGNALS, "label": SEQUENCE % 2},
            "--id",
            {"id": ("subject", "trial")},
        ),
        ({"time": STEP, **SIGNALS}, "--id", {"shape": "continuous"}),
        (RECORDING | {"spike": ROWS // 7 % 2}, "--ignore", {"ignore": ("spike",)}),
        (RECORDING | {"spike": ROWS // 7 % 2}, "--channels", {"channels": ("x", "y")}),
        (LONG | {"label": ROWS > 55}, "--shape", {"shape": "continuous"}),
    ],
)
def test_two_plausible_readings_stop_and_the_named_option_decides(read, columns, option, chosen):
    with pytest.raises(DataError, match=option):
        read(text_of(columns))
    assert read(text_of(columns), **chosen).channels == ("x", "y")


def test_numbered_columns_are_steps_or_channels_as_the_table_shows(read):
    def numbered(stem, count):
        return {f"{stem}{number}": SIGNALS["x"] + number for number in range(count)}

    label = {"label": ROWS // 30}
    assert read(text_of(numbered("t", 4) | label)).lengths() == [4] * 60
    assert read(text_of(numbered("", 30) | label)).lengths() == [30] * 60
    assert read(text_of(numbered("V", 30) | label)).lengths() == [30] * 60
    assert read(text_of(numbered("ch", 30) | label)).lengths() == [60]
    assert read(text_of({"time": ROWS} | numbered("x", 30) | label)).lengths() == [60]
    assert read(text_of({"id": SEQUENCE} | numbered("x", 4) | label)).lengths() == [10] * 6
    with pytest.raises(DataError, match="--shape"):
        read(text_of(numbered("x", 4) | label))
    with pytest.raises(DataError, match="step t2 is missing"):
        read(text_of(dict.fromkeys(("t0", "t1", "t3", "t4"), ROWS) | label))


def test_labels_that_change_on_most_rows_may_be_a_wide_table(read):
    text = text_of({"jan": SIGNALS["x"], "feb": SIGNALS["y"], "label": ROWS % 3})
    with pytest.raises(DataError, match="--shape wide"):
        read(text)
    assert read(text, shape="wide").lengths() == [2] * 60
    assert read(text, shape="continuous").lengths() == [60]


def test_a_headerless_table_has_its_label_at_the_end_that_looks_like_one(read):
    values = np.random.default_rng(0).normal(size=(6, 70)).tolist()
    dataset = read(table([*row, at % 2] for at, row in enumerate(values)))
    assert (dataset.lengths(), labels_of(dataset)) == ([70] * 6, list("010101"))
    assert read(table(values)).labels is None
    with pytest.raises(DataError, match="--label 1 or --label 72"):
        read(table([at % 3, *row, at % 2] for at, row in enumerate(values)))


def test_a_regression_target_is_not_a_label(read):
    dataset = read(text_of({"t1": ROWS, "t2": ROWS, "t3": ROWS, "target": SIGNALS["x"]}))
    with pytest.raises(DataError, match="regress"):
        dataset.require_labels()


def test_a_chosen_column_must_exist(read):
    with pytest.raises(DataError, match=r"'klass' \(--label\) is missing; it has id, x, y, label"):
        read(text_of(LONG), label="klass")
