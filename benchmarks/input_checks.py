"""How often the input checks warn: of untouched sequences, and of the same with a fault.

Run with `python -m benchmarks.input_checks`, with TCN_DATA set. It trains no network: the checks
use only the description that `tcn train` makes of the whole training file, whatever its seed.
A seed draws the channel and the step of each fault, and with --folds, the folds.
"""

import argparse
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from tcn_model.arrays import Steps
from tcn_model.data.dataset import Dataset
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide
from tcn_model.streams.checks import Checks
from tcn_model.training.data.examples import describe

Fault = Callable[[Steps, np.random.Generator], Steps]


def _frozen_channel(steps: Steps, random: np.random.Generator) -> Steps:
    """One channel holds its value, from a step in the first half to the end."""
    steps, step, channel = steps.copy(), random.integers(len(steps) // 2), _channel(steps, random)
    steps[step:, channel] = steps[step, channel]
    return steps


def _dead_channel(steps: Steps, random: np.random.Generator) -> Steps:
    steps = steps.copy()
    steps[:, _channel(steps, random)] = 0
    return steps


def _channel(steps: Steps, random: np.random.Generator) -> int:
    return int(random.integers(steps.shape[1]))


FAULTS: dict[str, Fault] = {
    "Untouched": lambda steps, _: steps,
    "Gain of 10": lambda steps, _: 10 * steps,
    "A channel at 0": _dead_channel,
    "A channel frozen": _frozen_channel,
}


def splits(folder: Path, folds: int | None, seed: int) -> Iterator[tuple[Dataset, Dataset]]:
    [training], [test] = folder.glob("*_TRAIN*"), folder.glob("*_TEST*")
    dataset = read_files([training], Guide())
    if not folds:
        yield dataset, read_files([test], Guide())
        return
    whole = [(index, 0, length) for index, length in enumerate(dataset.lengths())]
    fold_of = np.random.default_rng(seed).permutation(len(whole)) % folds
    for fold in range(folds):
        kept = [span for span in whole if fold_of[span[0]] != fold]
        held = [span for span in whole if fold_of[span[0]] == fold]
        yield dataset.pieces(kept), dataset.pieces(held)


def percent_warned(folder: Path, folds: int | None, seed: int) -> list[float]:
    """For each fault."""
    random = np.random.default_rng(seed)
    warned: dict[str, list[bool]] = {name: [] for name in FAULTS}
    for training, test in splits(folder, folds, seed):
        checks = Checks(describe(training))
        for name, fault in FAULTS.items():
            sequences = [fault(steps, random) for steps in test.sequences]
            warned[name] += map(bool, checks.of_sequences(sequences))
    return [100 * float(np.mean(flags)) for flags in warned.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--folds", type=int, help="For tuning: use only the training files.")
    chosen = parser.parse_args()
    sets = sorted(one for one in Path(os.environ["TCN_DATA"], "archive").iterdir() if one.is_dir())
    figures = np.array(  # [sets, seeds, faults]
        [[percent_warned(one, chosen.folds, seed) for seed in chosen.seeds] for one in sets]
    )
    rows = {one.name: own.mean(axis=0) for one, own in zip(sets, figures, strict=True)}
    rows["Mean"] = figures.mean(axis=(0, 1))
    print_table(
        ["% of sequences with a warning", *FAULTS],
        [[name, *(f"{figure:.2f}" for figure in row)] for name, row in rows.items()],
    )


if __name__ == "__main__":
    main()
