"""What frames save on spoken digits at 8 kHz, in batches and in live streams.

Run with `TCN_DATA=FOLDER python -m benchmarks.frames`. It first trains three models, briefly, since
their speed doesn't depend on how well they have learned.
"""

import argparse
import os
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

import tcn_model
from benchmarks import fleet
from benchmarks.cluster import Replica
from benchmarks.commands import tcn
from benchmarks.recordings import load
from benchmarks.timing import compare, pinned, print_table, two_cores

CHUNK, PACE = 800, 10  # steps, and chunks a second
MODELS = {
    "every step": "--stride 1 --levels 5 --width 64 --epochs 1 --validation 0",
    "frames": "--epochs 1",
    "streaming": "--streaming --epochs 5",
}


def train(digits: Path, folder: Path) -> dict[str, Path]:
    files = {name: folder / f"{name.replace(' ', '-')}.onnx" for name in MODELS}
    for name, options in MODELS.items():
        clips = digits.glob("train/*_5.wav") if name == "every step" else [digits / "train"]
        reading = "--file-names", "{label}_{}"
        tcn("train", *clips, *reading, "-o", files[name], "--no-report", *options.split())
    return files


def batches(files: list[Path], clips: list[np.ndarray]) -> None:
    models = [tcn_model.load(file, "cpu", 1) for file in files]
    times = compare(*(partial(model.predict, clips) for model in models), rounds=3)
    print_table(
        [f"{len(clips)} clips", "Multiply-adds a step", "ms", "Speed"],
        [
            [file.stem, f"{model.multiply_adds:,}", f"{own * 1e3:,.0f}", f"{times[0] / own:.1f}x"]
            for file, model, own in zip(files, models, times, strict=True)
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices", type=int, default=300)
    parser.add_argument("--seconds", type=int, default=10)
    options, digits = parser.parse_args(), Path(os.environ["TCN_DATA"], "recordings/digits")
    server_core, other_core = two_cores()
    clips, random = load(digits / "test").sequences, np.random.default_rng(0)
    speech, length = np.concatenate(clips), options.seconds * PACE * CHUNK
    starts = random.integers(len(speech) - length, size=fleet.SIGNALS)
    signals = np.stack([speech[at : at + length].reshape(-1, CHUNK, 1) for at in starts])
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        files = train(digits, folder)
        stack.enter_context(pinned([other_core]))
        batches([files["every step"], files["frames"]], clips)
        server = stack.enter_context(
            Replica(folder, files["streaming"], None).on(server_core)
        ).ready()
        devices = fleet.Fleet(server, files["streaming"], signals, options.devices, PACE)
        fleet.report(devices, server)


if __name__ == "__main__":
    main()
