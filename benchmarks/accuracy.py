"""Accuracy on public data, through `tcn train` and the file that it writes.

Run with `python -m benchmarks.accuracy archive` or `... steps`, with TCN_DATA set. Times are those
of the whole command, from start to exit, with its report.
"""

import argparse
import csv
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

import numpy as np

from benchmarks.commands import tcn
from benchmarks.timing import print_table
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide
from tcn_model.graph.model_file import cut
from tcn_model.spec import Reading
from tcn_model.training.data.examples import Examples, describe
from tcn_model.training.fitting.baseline import Baseline

# The sets with unequal lengths or gaps, and the best figure that was published for each.
UNEVEN = {"JapaneseVowels": 99.2, "PLAID": 94.4, "GesturePebbleZ1": 92.4, "DodgerLoopDay": 63.7}
FOLDS = 4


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
    parts = cut(model.read_bytes())
    result = Result(
        100 * scores["accuracy"],
        100 * parts.spec.training["validation_accuracy"],
        scores["calibration_error"],
        seconds,
        parts.program.multiply_adds,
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
        guide = Guide(chosen=reading)
        dataset = read_files(training, guide)
        description = describe(dataset)
        linear = Baseline(Examples.of(dataset, description, per_step=True), description)
        tables = [[linear.score(read_files(test, guide)).confusion] for test in tests]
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


def _row(title: str, figures: np.ndarray, style: str) -> list[str]:
    linear, *ours = figures
    by_seed = ", ".join(format(one, style) for one in ours)
    return [title, format(linear, style), format(mean(ours), style), by_seed]


def main() -> None:
    suites = {"archive": archive, "steps": steps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    chosen = parser.parse_args()
    runs = [["--recipe", chosen.recipe, "--seed", seed] for seed in chosen.seeds]
    with tempfile.TemporaryDirectory() as folder:
        suites[chosen.suite](Path(os.environ["TCN_DATA"]), Path(folder, "model.onnx"), runs)


if __name__ == "__main__":
    main()
