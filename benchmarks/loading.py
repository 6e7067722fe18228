"""Loading a long table, against Arrow's parser alone on the same file. Both may use every core.

Run with `python -m benchmarks.loading`. Each load has its own process, for its peak memory.
"""

import re
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks.timing import print_table
from tcn_model.data.files import read_files

CHANNELS, LENGTH, ROUNDS = 9, 100, 3


def write(path: Path, rows: int, interleaved: bool) -> None:
    """Sorted by id with counted steps; or as a logger writes it, by time, with timestamps."""
    random, index = np.random.default_rng(0), np.arange(rows)
    ids, times = np.divmod(index, LENGTH)
    if interleaved:
        times, ids = np.divmod(index, rows // LENGTH)
        times = np.datetime64("2024-01-01T00:00:00") + times
    columns = {"id": ids, "time": times}
    columns |= {f"c{at}": random.standard_normal(rows).round(4) for at in range(CHANNELS)}
    table = pa.table(columns | {"label": pa.array(["walk", "run", "sit"]).take(ids % 3)})
    if path.suffix == ".parquet":
        parquet.write_table(table, path)
    else:
        csv.write_csv(table, path, csv.WriteOptions(quoting_style="none"))


def parse_alone(path: Path) -> None:
    (parquet.read_table if path.suffix == ".parquet" else csv.read_csv)(path)


def load(path: Path) -> None:
    dataset = read_files([path])
    assert (len(dataset.channels), set(dataset.lengths())) == (CHANNELS, {LENGTH})


def measure(work: Callable[[Path], None], path: Path) -> tuple[float, int]:
    """Seconds, and the whole process's peak bytes."""
    start = time.perf_counter()
    work(path)
    seconds = time.perf_counter() - start
    return seconds, 1024 * int(
        re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]
    )


def compare(title: str, path: Path, rows: int, interleaved: bool) -> list[str]:
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        pool.submit(write, path, rows, interleaved).result()
        rounds = [
            [pool.submit(measure, work, path).result() for work in (parse_alone, load)]
            for _ in range(ROUNDS)
        ]
    alone, ours = (statistics.median(one[side][0] for one in rounds) for side in (0, 1))
    peak = max(one[1][1] for one in rounds)
    times = f"{ours / alone:.2f}x ({ours:.2f} s / {alone:.2f} s)"
    return [
        title,
        f"{rows:,}",
        times,
        f"{peak / (4 * rows * CHANNELS):.1f}x ({peak / 1e6:,.0f} MB)",
    ]


def main() -> None:
    cases = [
        ("CSV, sorted", "data.csv", False),
        ("CSV, interleaved, with timestamps", "data.csv", True),
        ("Parquet, sorted", "data.parquet", False),
    ]
    with tempfile.TemporaryDirectory() as folder:
        table = [
            compare(title, Path(folder, name), rows, interleaved)
            for title, name, interleaved in cases
            for rows in (10**6, 10**7)
        ]
    print_table(["File", "Rows", "Time: ours / Arrow alone", "Peak memory / float32 data"], table)


if __name__ == "__main__":
    main()
