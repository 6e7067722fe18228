import numpy as np
import pyarrow as pa
import pytest
from pyarrow import csv, parquet

from tcn_model.data.files import read_files

STEPS = np.arange(200)
START = np.datetime64("2024-03-01T23:59:58")


def moments(seconds):
    return START + np.round(1000 * seconds).astype("timedelta64[ms]")


def spelled(form):
    return [moment.strftime(form) for moment in moments(STEPS).tolist()]


def written(path, **times):
    table = pa.table({**times, "x": np.sin(STEPS), "label": STEPS // 50 % 2})
    write = parquet.write_table if path.suffix == ".parquet" else csv.write_csv
    write(table, path)
    return path


@pytest.mark.parametrize(
    ("times", "rate"),
    [
        ({"timestamp": moments(STEPS / 50)}, 50),
        ({"timestamp": moments(STEPS * 60 + (STEPS > 90) * 86_400)}, 1 / 60),
        ({"timestamp": moments(STEPS // 2)}, 2),
        ({"time": spelled("%H:%M:%S")}, 1),
        ({"date": spelled("%Y-%m-%d"), "time": spelled("%H:%M:%S")}, 1),
        ({"time_ms": np.round(STEPS * 1000 / 30)}, 30),
        ({"Time (s)": STEPS / 4}, 4),
        ({"time": STEPS / 4}, None),
        ({"time": spelled("%M:%S")}, None),
        ({"day": STEPS // 24, "hour": STEPS % 24}, None),
        ({"timestamp": moments(np.random.default_rng(0).exponential(size=200).cumsum())}, None),
        ({}, None),
    ],
)
def test_there_is_a_rate_only_for_even_times_of_a_known_unit(tmp_path, times, rate):
    found = read_files([written(tmp_path / "data.csv", **times)]).sample_rate
    assert found == (rate and pytest.approx(rate, rel=0.01))


@pytest.mark.parametrize("times", [moments(STEPS / 8), moments(STEPS / 8) - START])
def test_typed_times_have_their_unit(tmp_path, times):
    assert read_files([written(tmp_path / "data.parquet", time=times)]).sample_rate == 8


@pytest.mark.parametrize(("other", "rate"), [(10, 10), (20, 20)])
def test_files_at_different_rates_are_put_on_one_grid(tmp_path, other, rate):
    first = written(tmp_path / "a.csv", time_s=STEPS / 10)
    second = written(tmp_path / "b.csv", time_s=STEPS / other)
    assert read_files([first, second]).sample_rate == rate
