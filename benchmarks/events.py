"""How well default events find real faults, and what the detector costs.

Run with `python -m benchmarks.events skab`, with TCN_DATA set; or with `... speed`.
"""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import tcn_model
from benchmarks.accuracy import FOLDS
from benchmarks.commands import tcn
from benchmarks.timing import compare, print_table, use_one_core
from tcn_model.data.files import read_files
from tcn_model.data.guide import Guide
from tcn_model.scoring.event_scores import EventScores
from tcn_model.scoring.stream_evaluation import evaluate_stream
from tcn_model.spec import EventRule
from tcn_model.streams.detector import Detector
from tcn_model.streams.events import EventOptions

RECORDINGS, FIRST_UNTOUCHED = 16, 8  # the training recipe was tuned on the others
EACH_CHANGE = EventOptions(on=0.5, off=0.5, min_steps=1, hold_steps=0)
STREAMS, CHUNK_STEPS, CLASSES = 2000, 50, "abcdef"


def skab(seeds: list[int]) -> None:
    rows = defaultdict(list)
    for seed in seeds:
        for number, fitted, each_change in _held_out_scores(seed):
            rows["Fitted rules", seed].append(fitted)
            if number >= FIRST_UNTOUCHED:
                rows["Fitted rules, recordings 8 to 15", seed].append(fitted)
            rows["Each change of label", seed].append(each_change)
    print_table(
        ["Events", "Seed", "Found", "False alarms", "Repeats", "False steps", "Median delay"],
        [[title, str(seed), *_totals(scores)] for (title, seed), scores in sorted(rows.items())],
    )


def _held_out_scores(seed: int) -> Iterator[tuple[int, EventScores, EventScores]]:
    """Each recording, streamed through a model that was trained and fitted on 12 others."""
    data = Path(os.environ["TCN_DATA"], "continuous/skab")
    files = [data / f"{number}.csv" for number in range(RECORDINGS)]
    for fold in range(FOLDS):
        with tempfile.TemporaryDirectory() as folder:
            path, kept = Path(folder, "pump.onnx"), sorted({*files} - {*files[fold::FOLDS]})
            tcn(
                "train",
                *kept,
                "-o",
                path,
                "--label=anomaly",
                "--ignore=changepoint",
                "--seed",
                seed,
            )
            model = tcn_model.load(path)
        print(f"Seed {seed}, fold {fold}: {model.spec.events}", file=sys.stderr, flush=True)
        for number in range(fold, RECORDINGS, FOLDS):
            recording = read_files([files[number]], Guide().for_model(model.spec))
            fitted = evaluate_stream(model, recording).events
            each_change = evaluate_stream(model, recording, events=EACH_CHANGE).events
            assert fitted
            assert each_change
            yield number, fitted, each_change


def _totals(scores: list[EventScores]) -> list[str]:
    delays = [one.delay.median for one in scores if one.delay]  # a recording has one fault
    return [
        f"{sum(one.found for one in scores)} of {sum(one.count for one in scores)}",
        str(sum(one.false_alarms for one in scores)),
        str(sum(one.repeats for one in scores)),
        str(sum(one.false_steps for one in scores)),
        f"{median(delays):.0f}" if delays else "-",
    ]


def speed() -> None:
    """The share of a core that the detector takes, for streams that each send a chunk a second."""
    use_one_core()
    rule = EventRule(on=0.8, off=0.5, min_steps=3, hold_steps=5)
    detector = Detector(CLASSES, dict.fromkeys(CLASSES[1:], rule))
    random, rows = np.random.default_rng(0), []
    runs = {"Nothing happens": [0], "An event goes on": [1], "One ends, one starts": [1, 2]}
    signals = {
        title: np.eye(len(CLASSES))[codes].repeat(CHUNK_STEPS // len(codes), axis=0)
        for title, codes in runs.items()
    }
    signals["Noise"] = random.dirichlet([0.1] * len(CLASSES), CHUNK_STEPS)
    for title, signal in signals.items():
        chunk = signal.astype(np.float32)
        state, _ = detector.step((), detector.points(0, CHUNK_STEPS), chunk[::-1])
        points = detector.points(CHUNK_STEPS, 2 * CHUNK_STEPS)
        [seconds] = compare(partial(detector.step, state, points, chunk))
        rows.append([title, f"{1e6 * seconds:.1f} µs", f"{STREAMS * seconds:.1%}"])
    print_table([f"In {CHUNK_STEPS} steps", "A chunk", f"Of a core, for {STREAMS} streams"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suite", choices=["skab", "speed"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    chosen = parser.parse_args()
    if chosen.suite == "skab":
        skab(chosen.seeds)
    else:
        speed()


if __name__ == "__main__":
    main()
