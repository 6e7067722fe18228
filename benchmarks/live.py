"""How the models of `--streaming` and `--allow-gaps` fare on what a live stream brings.

Run with `python -m benchmarks.live joined` or `... gaps`, with TCN_DATA set. Each set is trained
on with and without the option, and otherwise with the defaults.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.commands import tcn
from benchmarks.timing import print_table
from tcn_model.arrays import Array, Steps
from tcn_model.data.files import read_files
from tcn_model.model import Model, load
from tcn_model.scoring.evaluation import evaluate

Loss = Callable[[tuple[int, ...], np.random.Generator], Array]  # a shape, to which values are lost


def joined(folder: Path, model: Path, seeds: list[int]) -> list[list[str]]:
    """The test sequences, in another order for each seed, through `tcn evaluate --stream`."""
    [test], rows = folder.glob("*_TEST*"), []
    for title, options in [("Default", []), ("`--streaming`", ["--streaming"])]:
        found = []
        for seed in seeds:
            _train(folder, model, seed, *options)
            found.append(
                json.loads(tcn("evaluate", model, test, "--stream", "--seed", seed, "--json")[0])
            )
        ends = [one["accuracy_at_ends"] for one in found]
        rows.append(
            [
                folder.name,
                title,
                _percent([one["accuracy"] for one in found]),
                _percent(ends),
                ", ".join(_percent([one]) for one in ends),
                f"{np.mean([one['delay']['median'] for one in found]):.0f}",
            ]
        )
    return rows


def nothing(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    return np.zeros(shape, bool)


def scattered(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    return random.random(shape) < 0.3


def hole(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    lost, size = np.zeros(shape, bool), round(0.3 * shape[0])
    start = random.integers(shape[0] - size + 1)
    lost[start : start + size] = True
    return lost


def dead_channels(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    return np.broadcast_to(random.permutation(shape[1]) < round(0.25 * shape[1]), shape)


LOSSES: dict[str, Loss] = {
    "Nothing lost": nothing,
    "30% of values": scattered,
    "30% of steps in a row": hole,
    "25% of channels": dead_channels,
}


def gaps(folder: Path, model: Path, seeds: list[int]) -> list[list[str]]:
    """The default model refuses gaps, so it gets them filled, as a user would have to."""
    test, rows = read_files([*folder.glob("*_TEST*")]), []
    for title, options in [("Default, filled", []), ("`--allow-gaps`", ["--allow-gaps"])]:
        found = []
        for seed in seeds:
            _train(folder, model, seed, *options)
            loaded, random = load(model, "cpu"), np.random.default_rng(seed)
            damaged = (
                [as_taken(steps, lose(steps.shape, random), loaded) for steps in test.sequences]
                for lose in LOSSES.values()
            )
            found.append(
                [evaluate(loaded, replace(test, sequences=one)).accuracy for one in damaged]
            )
        rows.append([folder.name, title, *map(_percent, zip(*found, strict=True))])
    return rows


def as_taken(steps: Steps, lost: Array, model: Model) -> Steps:
    if model.spec.gaps:
        return np.where(lost, np.float32(np.nan), steps)
    assert model.spec.statistics
    return filled(steps, lost, model.spec.statistics.mean)


def filled(steps: Steps, lost: Array, means: tuple[float, ...]) -> Steps:
    """With each channel's last value, or before there is one, its mean in training."""
    latest = np.maximum.accumulate(np.where(lost, 0, np.arange(1, len(steps) + 1)[:, None]))
    return np.take_along_axis(np.vstack([means, steps], dtype=np.float32), latest, axis=0)


def _train(folder: Path, model: Path, seed: int, *options: str) -> None:
    print(folder.name, "seed", seed, *options, file=sys.stderr, flush=True)
    tcn("train", *folder.glob("*_TRAIN*"), "-o", model, "--seed", seed, "--no-report", *options)


def _percent(shares: list[float] | tuple[float, ...]) -> str:
    return f"{100 * np.mean(shares):.1f}"


SUITES = {
    "joined": (
        joined,
        ["JapaneseVowels", "BasicMotions"],
        ["By step", "At the ends", "By seed", "Median delay"],
    ),
    "gaps": (gaps, ["JapaneseVowels", "NATOPS"], [*LOSSES]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=SUITES)
    parser.add_argument("--sets", nargs="+", help="names of folders in TCN_DATA/archive")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    chosen = parser.parse_args()
    measure, sets, columns = SUITES[chosen.suite]
    archive = Path(os.environ["TCN_DATA"], "archive")
    with tempfile.TemporaryDirectory() as scratch:
        model, names = Path(scratch, "model.onnx"), chosen.sets or sets
        rows = [row for name in names for row in measure(archive / name, model, chosen.seeds)]
    print_table(["Set", "Model", *columns], rows)


if __name__ == "__main__":
    main()
