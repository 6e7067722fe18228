"""Accuracy on public data, through `tcn train` and the file that it writes.

Run with `python -m benchmarks.accuracy archive`, `... steps` or `... recordings`, with TCN_DATA
set. Times are those of the whole command, from start to exit, with its report.
"""

import argparse
import csv
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tcn_model
from benchmarks.commands import tcn
from benchmarks.timing import print_table
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide
from tcn_model.spec import Reading

# The sets with unequal lengths or gaps, and the best figure that was published for each.
UNEVEN = {"JapaneseVowels": 99.2, "PLAID": 94.4, "GesturePebbleZ1": 92.4, "DodgerLoopDay": 63.7}
FOLDS = 4
BEATS = ("N=N,L,R,e,j", "S=A,a,J,S", "V=V,E", "F=F")
ACTIVITY = "--file-names {channels}_exp{id}_user{group} --rate 50 --background none"
# For each job: its folder, its options and its measure.
RECORDINGS = {
    "digits": ("digits", "--file-names {label}_{}", "accuracy"),
    "bearings": (
        "bearings",
        "--file-names {label}_{} --channels *DE_time --rate 12000 --window 2048",
        "accuracy",
    ),
    "activity": ("activity", ACTIVITY, "macro_f1"),
    "activity-delayed": ("activity", f"{ACTIVITY} --delay 2s", "macro_f1"),
    "heartbeats": ("heartbeats", f"--channels MLII --class {' --class '.join(BEATS)}", "jk"),
    "spikes": ("", "", "accuracy"),
}


@dataclass(frozen=True)
class Result:
    accuracy: float
    validation: float
    calibration_error: float
    seconds: float
    multiply_adds: int


def run_set(folder: Path, model: Path, options: list[object]) -> Result:
    [training], [test] = folder.glob("*_TRAIN*"), folder.glob("*_TEST*")
    _, seconds = tcn("train", training, "-o", model, *options)
    scores = json.loads(tcn("evaluate", model, test, "--json")[0])
    loaded = tcn_model.load(model, "cpu")
    result = Result(
        100 * scores["accuracy"],
        100 * loaded.spec.training["validation_accuracy"],
        scores["calibration_error"],
        seconds,
        loaded.multiply_adds,
    )
    print(folder.name, *options, result, file=sys.stderr, flush=True)
    return result


def archive(data: Path, model: Path, runs: list[list[object]]) -> None:
    with (data / "archive/published.csv").open() as file:
        published = {
            row["dataset"]: [100 * float(row[name]) for name in ("HC2", "InceptionTime")]
            for row in csv.DictReader(file)
        }
    uneven = {name: [figure] for name, figure in UNEVEN.items()}
    for sets, rivals in [(published, ["HIVE-COTE 2", "InceptionTime"]), (uneven, ["Published"])]:
        results = [[run_set(data / "archive" / name, model, run) for name in sets] for run in runs]
        rows = [
            [
                mean(one.accuracy for one in seeds),
                *sets[name],
                mean(one.validation for one in seeds),
                100 * mean(one.calibration_error for one in seeds),
                median(one.seconds for one in seeds),
                seeds[0].multiply_adds / 1000,
            ]
            for name, seeds in zip(sets, zip(*results, strict=True), strict=True)
        ]
        means = [mean(column) for column in zip(*rows, strict=True)]
        print_table(
            ["Set", "Ours", *rivals, "Validation", "Calibration error", "Seconds", "Cost"],
            [
                [name, *(f"{value:.1f}" for value in row[:-2]), *(f"{one:.0f}" for one in row[-2:])]
                for name, row in zip([*sets, "Mean"], [*rows, means], strict=True)
            ],
        )
        by_seed = ", ".join(f"{mean(one.accuracy for one in seed):.2f}" for seed in results)
        times = [row[-2] for row in rows]
        print(f"Mean {means[0]:.2f} (by seed: {by_seed}).")
        print(f"Seconds: median {median(times):.1f}, longest {max(times):.1f}.\n")


def steps(data: Path, model: Path, runs: list[list[object]]) -> None:
    def confusions(
        training: list[Path], tests: list[list[Path]], reading: Reading
    ) -> list[list[list[list[int]]]]:
        """For each test, the table of logistic regression, and then that of each run."""

        def rows_of(files: list[Path]) -> tuple[np.ndarray, np.ndarray]:
            dataset = read_files(files, Guide(chosen=reading))
            labels = dataset.require_labels()
            return np.concatenate(dataset.sequences), np.array(labels.names)[labels.codes]

        linear = make_pipeline(StandardScaler(), LogisticRegression()).fit(*rows_of(training))
        tables = [
            [confusion_matrix(labels, linear.predict(steps)).tolist()]
            for steps, labels in map(rows_of, tests)
        ]
        columns = ["--label", reading.label, *(f"--ignore={name}" for name in reading.ignore)]
        for run in runs:
            tcn("train", *training, "-o", model, *columns, *run)
            for found, test in zip(tables, tests, strict=True):
                found.append(json.loads(tcn("evaluate", model, *test, "--json")[0])["confusion"])
        return tables

    room, rows = data / "continuous/occupancy", []
    tests = [[room / "datatest.txt"], [room / "datatest2.txt"]]
    tables = confusions([room / "datatraining.txt"], tests, Reading(label="Occupancy"))
    for [test], found in zip(tests, np.array(tables), strict=True):
        accuracies = 100 * found.trace(axis1=1, axis2=2) / found[0].sum()
        rows.append(_row(f"Occupancy, {test.name}, accuracy", accuracies, ".2f"))

    pump = [data / f"continuous/skab/{number}.csv" for number in range(16)]
    reading = Reading(label="anomaly", ignore=("changepoint",))
    folds = [pump[fold::FOLDS] for fold in range(FOLDS)]
    halves = sum(
        np.array(confusions(sorted({*pump} - {*held}), [held[:2], held[2:]], reading))
        for held in folds
    )
    for title, found in [("all 16", halves.sum(axis=0)), ("8 to 15", halves[1])]:
        f1 = 2 * found[:, 1, 1] / (found[:, 1].sum(axis=1) + found[:, :, 1].sum(axis=1))
        rows.append(_row(f"SKAB, recordings {title}, F1", f1, ".3f"))
    print_table(["Data", "Logistic regression", "Ours", "By seed"], rows)


def recordings(data: Path, model: Path, runs: list[list[object]], jobs: list[str]) -> None:
    rows = []
    for job in jobs:
        name, options, measure = RECORDINGS[job]
        folder = data / "recordings" / name
        training, test = (folder / "train", folder / "test") if name else write_spikes(model.parent)
        labels = [f"--label-file={file}" for file in folder.glob("labels.csv")]
        figures, times = [], []
        for run in runs:
            times.append(tcn("train", training, "-o", model, *options.split(), *labels, *run)[1])
            scores = json.loads(tcn("evaluate", model, test, *labels, "--json")[0])
            figures.append(jk_index(scores) if measure == "jk" else scores[measure])
            print(job, *run, f"{figures[-1]:.4f} {times[-1]:.0f} s", file=sys.stderr, flush=True)
        loaded, by_seed = tcn_model.load(model, "cpu"), ", ".join(f"{one:.3f}" for one in figures)
        shape = loaded.spec.stride, loaded.spec.receptive_field, loaded.multiply_adds
        rows.append(
            [job, measure, f"{mean(figures):.3f}", by_seed, f"{max(times):.0f}", *map(str, shape)]
        )
    print_table(["Job", "Measure", "Ours", "By seed", "Seconds", "Stride", "Field", "Cost"], rows)


def jk_index(scores: dict[str, Any]) -> float:
    """Half of Cohen's kappa, plus an eighth of the recalls and precisions of S and V."""
    shares = np.array(scores["confusion"]) / scores["count"]
    by_chance = shares.sum(axis=0) @ shares.sum(axis=1)
    kappa = (shares.trace() - by_chance) / (1 - by_chance)
    rare = [scores["per_class"][name] for name in "SV"]
    return float(kappa / 2 + sum(one["recall"] + one["precision"] for one in rare) / 8)


def write_spikes(folder: Path) -> list[Path]:
    """Write noise with four spikes, whose class is whether the first and the last agree."""
    random, files = np.random.default_rng(0), [folder / "train.npz", folder / "test.npz"]
    for file in files:
        steps, spikes = random.standard_normal((400, 1000, 1)), random.choice([-8, 8], (400, 4))
        steps[:, ::300, 0] = spikes
        np.savez(file, X=np.float32(steps), y=np.int64(spikes[:, 0] == spikes[:, -1]))
    return files


def _row(title: str, figures: np.ndarray, style: str) -> list[str]:
    linear, *ours = figures
    by_seed = ", ".join(format(one, style) for one in ours)
    return [title, format(linear, style), format(mean(ours), style), by_seed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["archive", "steps", "recordings"])
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--jobs", nargs="+", choices=RECORDINGS, default=list(RECORDINGS))
    chosen = parser.parse_args()
    suites = {
        "archive": archive,
        "steps": steps,
        "recordings": partial(recordings, jobs=chosen.jobs),
    }
    runs = [["--recipe", chosen.recipe, "--seed", seed] for seed in chosen.seeds]
    with tempfile.TemporaryDirectory() as folder:
        suites[chosen.suite](Path(os.environ["TCN_DATA"]), Path(folder, "model.onnx"), runs)


if __name__ == "__main__":
    main()
