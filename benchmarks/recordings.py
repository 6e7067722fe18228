"""Loading four public sets of raw recordings, against their formats' own libraries alone.

Run with `TCN_DATA=FOLDER python -m benchmarks.recordings`. Each load has its own process, which has
imported all that it needs before the clock starts and its memory is noted.
"""

import os
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import scipy.io
import soundfile
import wfdb
from pyarrow import csv

from benchmarks.timing import print_table
from tcn_model.cli.options import make_guide
from tcn_model.data.dataset import Dataset
from tcn_model.data.files import read_files

ROUNDS = 5
OPTIONS: dict[str, dict[str, Any]] = {
    "digits": {"file_names": "{label}_{}"},
    "bearings": {"file_names": "{label}_{}", "channels": ["*DE_time"], "rate": 12000},
    "activity": {"file_names": "{channels}_exp{id}_user{group}", "rate": 50},
    "heartbeats": {
        "channels": ["MLII"],
        "classes": ["N=N,L,R,e,j", "S=A,a,J,S", "V=V,E", "F=F"],
    },
}


def load(folder: Path) -> Dataset:
    labels = list(folder.parent.glob("labels.csv"))
    return read_files([folder], make_guide(**OPTIONS[folder.parent.name], label_file=labels))


def load_alone(folder: Path) -> list[object]:
    def record(header: Path) -> object:
        signals = wfdb.read_record(header, layout="uniform", channel_names=["MLII"], resolution=32)
        return signals, wfdb.read_annotations(header.with_suffix(".atr"))

    options = csv.ReadOptions(autogenerate_column_names=True), csv.ParseOptions(delimiter=" ")
    readers: dict[str, Callable[[Path], object]] = {
        ".wav": lambda file: soundfile.read(file, dtype="float32"),
        ".mat": scipy.io.loadmat,
        ".gz": lambda file: csv.read_csv(file, *options),
        ".hea": record,
    }
    return [readers[file.suffix](file) for file in folder.iterdir() if file.suffix in readers]


def measure(work: Callable[[Path], object], folder: Path) -> tuple[float, int]:
    """Seconds, and the bytes by which the process grew at its peak."""

    def memory(field: str) -> int:
        return 1024 * int(
            re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]
        )

    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before, start = memory("VmRSS"), time.perf_counter()
    work(folder)
    return time.perf_counter() - start, memory("VmHWM") - before


def compare(folder: Path) -> list[str]:
    size = sum(steps.nbytes for steps in load(folder).sequences)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        rounds = [
            [pool.submit(measure, work, folder).result() for work in (load_alone, load)]
            for _ in range(ROUNDS)
        ]
    alone, ours = (statistics.median(one[side][0] for one in rounds) for side in (0, 1))
    peak = max(one[1][1] for one in rounds)
    times = f"{ours / alone:.2f}x ({ours:.2f} s / {alone:.2f} s)"
    return [folder.parent.name, times, f"{peak / size:.1f}x ({peak / 1e6:.0f} MB)"]


def main() -> None:
    recordings = Path(os.environ["TCN_DATA"], "recordings")
    print_table(
        ["Folder", "Time: ours / the library alone", "Peak growth / float32 data"],
        [compare(recordings / name / "train") for name in OPTIONS],
    )


if __name__ == "__main__":
    main()
