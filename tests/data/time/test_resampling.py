"""Files' readings on a grid: their own, the one that is asked for, or a model's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tcn_model import DataError
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide
from tcn_model.spec import Reading
from tests.data.samples import guide_of_a_model, labels_of, table

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal(241).round(3)
STATES = np.array(["off", "on"])[np.arange(241) // 40 % 2]


def timed(times, name="time_s", rows=slice(None)):
    return table([[name, "x", "label"], *zip(times[rows], X[rows], STATES[rows], strict=True)])


def test_data_at_another_rate_than_the_models_is_put_on_its_grid(read):
    model = guide_of_a_model(read(timed(np.arange(241) / 10)))
    faster = read(timed(np.arange(241) / 20), model)
    assert_allclose(faster.sequences[0][1:, 0], X[1:].reshape(-1, 2).mean(axis=1), atol=1e-6)
    assert (faster.sample_rate, labels_of(faster)) == (10, STATES[::2].tolist())
    slower = read(timed(np.arange(241) / 5), model)
    assert_array_equal(slower.sequences[0][:, 0], np.float32(X).repeat(2)[:-1])
    assert (labels_of(slower), slower.warnings) == (STATES.repeat(2)[:-1].tolist(), ())
    assert "line 5" in slower.locate(0, 7)


def test_a_stated_rate_is_that_of_a_file_with_no_times_and_the_grid_of_one_with_them(read):
    bare = table([["x", "label"], *zip(X, STATES, strict=True)])
    stated = read(bare, rate=50)
    assert (stated.sample_rate, stated.lengths()) == (50, [241])
    assert read(timed(np.arange(241) / 100), rate=50).lengths() == [121]
    assert read(bare, guide_of_a_model(stated, rate=100)).lengths() == [121]
    assert read(timed(np.arange(241), "time"), rate=50).lengths() == [241]  # it only counts


def test_times_with_no_unit_take_the_one_that_gives_the_rate_or_the_one_that_is_named(read):
    assert read(timed(20 * np.arange(241), "time"), rate=50).lengths() == [241]
    with pytest.raises(DataError, match="--time-unit"):
        read(timed(10 * np.arange(241), "time"), rate=50)
    assert read(timed(10 * np.arange(241), "time"), rate=50, time_unit="ms").lengths() == [121]


@pytest.mark.parametrize("unit", [1, 10**3, 10**6, 10**9])
def test_a_unix_time_in_any_unit_is_the_time_whatever_its_name(read, unit):
    found = read(timed((1_700_000_000 + 2 * np.arange(241)) * unit, "recorded"))
    assert (found.channels, found.sample_rate) == (("x",), 0.5)
    assert found.clocks[0].span(241) == pytest.approx((1_700_000_000, 1_700_000_480), abs=1e-5)


def test_lost_readings_are_counted_and_a_per_step_model_starts_afresh_after_a_hole(read):
    kept = np.delete(np.arange(241), [7, *range(100, 120)])
    found = read(timed(np.arange(241.0), rows=kept))
    assert (found.missing_steps, found.clocks[0].holes, found.lengths()) == (21, (99,), [220])
    assert read(timed(np.arange(241.0), rows=kept), rate=1).lengths() == [221]
    assert "21 of 241 steps have no reading" in found.warnings[0]
    assert found.warnings[0].endswith("line 9.")
    cut = read(timed(np.arange(241.0), rows=kept), guide_of_a_model(found))
    assert (cut.lengths(), cut.first_steps.tolist(), cut.ids) == ([99, 121], [0, 99], ["0"] * 2)


def test_no_reading_is_lost_to_a_coarse_clock_or_to_one_with_no_steady_rate(read):
    coarse = read(timed(np.arange(241) // 4))
    uneven = read(timed(RANDOM.exponential(size=241).cumsum()))
    assert (coarse.sample_rate, uneven.sample_rate) == (pytest.approx(4, rel=0.01), None)
    for found in (coarse, uneven):
        assert_array_equal(found.sequences[0][:, 0], np.float32(X))


def test_readings_too_far_apart_for_the_grid_are_refused(read):
    with pytest.raises(DataError, match="too far apart"):
        read(timed(np.arange(241) * 86_400.0), rate=1000)


def test_a_column_that_is_blank_between_its_own_readings_is_held(read):
    slow = [20 + at // 5 if at % 5 == 0 else "" for at in range(241)]
    text = table([["time_s", "x", "heat", "label"], *zip(range(241), X, slow, STATES, strict=True)])
    trained_on = read(text)
    for found in (trained_on, read(text, guide_of_a_model(trained_on))):
        assert_array_equal(found.sequences[0], np.float32([X, 20 + np.arange(241) // 5]).T)


def tag_rows(order, offsets=(3, 10, 17), levels=(900, 22, 4), minutes=30):
    values = np.round(levels + np.sin(np.arange(minutes * 3)).reshape(-1, 3), 2)
    rows = [
        [tag, f"2025-03-01 09:{minute:02}:{offset:02}", values[minute, at], 192]
        for minute in range(minutes)
        for at, (tag, offset) in enumerate(zip("FTP", offsets, strict=True))
    ]
    return table([["name", "when", "reading", "quality"], *sorted(rows, key=order)]), values


@pytest.mark.parametrize("offsets", [(3, 10, 17), (0, 0, 0), (1, 29, 58)])
@pytest.mark.parametrize("order", [lambda row: row[1], lambda row: row[0]], ids=["time", "tag"])
def test_a_row_for_each_tag_and_reading_becomes_a_step_of_all_tags(read, order, offsets):
    text, values = tag_rows(order, offsets)
    found = read(text)
    assert found.sample_rate == pytest.approx(1 / 60, rel=1e-3)
    assert_array_equal(found.matched_to(tuple("FTP")).sequences[0], np.float32(values))


def test_tags_that_could_be_devices_are_asked_about_and_either_answer_works(read):
    text, values = tag_rows(lambda row: row[1], levels=(1, 1, 1))
    with pytest.raises(DataError, match=r"--id name; .* --tag name"):
        read(text)
    assert read(text, id=("name",)).lengths() == [30] * 3
    assert_array_equal(
        read(text, tag="name", channels=("P",)).sequences[0], np.float32(values[:, 2:])
    )


def daily(folder, day, machine="pump", first=0):
    rows = slice(first, first + 121)
    moments = np.datetime64("2025-03-01T23:00") + np.arange(241)[rows]
    columns = [machine] * 121, moments, X[rows], STATES[rows]
    path = folder / f"{machine}-{day}.csv"
    path.write_text(table([["machine", "time", "x", "label"], *zip(*columns, strict=False)]))
    return path


def test_files_of_one_id_follow_on_in_time_and_keep_it(tmp_path):
    later, earlier = daily(tmp_path, "a", first=120), daily(tmp_path, "b")  # they share one row
    found = read_files([later, daily(tmp_path, "a", "fan"), earlier])
    assert (found.ids, found.lengths()) == (["pump", "fan"], [241, 121])
    assert_array_equal(found.sequences[0][:, 0], np.float32(X))
    assert found.locate(0, 240) == f"{later}, line 122"


def test_files_whose_times_start_again_are_different_recordings(tmp_path):
    assert read_files([daily(tmp_path, "a"), daily(tmp_path, "b")]).lengths() == [121, 121]


def test_files_of_channels_at_different_rates_are_one_recording(tmp_path):
    (tmp_path / "acc_7.csv").write_text(timed(np.arange(241) / 4))
    (tmp_path / "heat_7.csv").write_text(table([["time_s", "c"], *enumerate(X[:61])]))
    found = read_files([tmp_path], Guide(chosen=Reading(file_names="{channels}_{id}")))
    again = read_files([tmp_path], guide_of_a_model(found))
    for one in (found, again):
        assert (one.ids, one.channels, one.sample_rate) == (["7"], ("acc_x", "heat_c"), 4)
        assert_array_equal(one.sequences[0], np.float32([X, X[:61].repeat(4)[:241]]).T)


@pytest.mark.parametrize(
    "times",
    [(np.arange(241) / 60).round(2), np.cumsum(np.random.default_rng(1).choice([9, 10, 11], 241))],
    ids=["rounded", "wandering"],
)
def test_readings_at_their_own_rate_lose_no_row(read, times):
    assert_array_equal(read(timed(times)).sequences[0][:, 0], np.float32(X))


def test_daily_files_whose_dates_could_be_either_way_are_asked_about(tmp_path):
    for day in (1, 2):
        rows = [("m", f"03/0{day}/2025 {hour:02}:00", X[day * hour]) for hour in range(24)]
        (tmp_path / f"{day}.csv").write_text(table([["machine_id", "time", "x"], *rows]))
    with pytest.raises(DataError, match="--dates month-first"):
        read_files([tmp_path])
    found = read_files([tmp_path], Guide(chosen=Reading(dates="month-first")))
    assert (found.lengths(), found.clocks[0].holes) == ([48], ())


def test_a_reading_that_two_daily_files_share_is_one_step(tmp_path):
    for first in (0, 24):
        rows = [("m", 1_700_000_000 + 3600 * at, X[at]) for at in range(first, first + 25)]
        (tmp_path / f"{first}.csv").write_text(table([["machine_id", "time", "x"], *rows]))
    assert_array_equal(read_files([tmp_path]).sequences[0][:, 0], np.float32(X[:49]))


def historian(*more, **columns):
    rows = [
        (1_700_000_000 + at, tag, round(size + X[at], 3), *[one[tag] for one in columns.values()])
        for at in range(241)
        for tag, size in {"flow": 4000, "temp": 80}.items()
    ]
    return table([["time", "tag", "value", *columns], *rows, *more])


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (historian().replace("temp", "Temp", 3).replace("flow", "FLOW ", 1), {}),
        (historian(Unit={"flow": "l/h", "temp": "C"}), {"tag": "tag"}),
        (historian((1_700_000_005, "run", "ON")), {"tag": "tag", "channels": ("flow", "temp")}),
    ],
    ids=["spellings", "units", "text"],
)
def test_a_historians_extras_change_no_reading(read, content, options):
    found = read(content, **options)
    assert found.channels == ("flow", "temp")
    assert_allclose(found.sequences[0], X[:, None] + [4000, 80], rtol=1e-6)


def test_a_tag_that_is_seldom_read_costs_no_steps(read):
    found = read(historian((1_700_000_200, "setpoint", 1)))
    assert_array_equal(found.sequences[0][:, 2], [np.nan] * 200 + [1] * 41)
