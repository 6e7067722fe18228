"""Measures the values that a trunk's signals take on real sequences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tcn_model.arrays import Array, Steps
from tcn_model.engine.provider import CPU
from tcn_model.graph.model_file import input_type
from tcn_model.graph.program import Program, Signal, in_order
from tcn_model.graph.writer import GraphWriter
from tcn_model.inputs import overflow_error
from tcn_model.plans.batch_plans import EveryStep
from tcn_model.plans.layouts import Planes

MOST_STEPS = 200_000
_STRETCH = 2048  # steps


@dataclass(frozen=True)
class Levels:
    """Holds the least, greatest and mean value of each channel of a signal."""

    low: Array
    high: Array
    mean: Array


def sample(sequences: Sequence[Steps], field: int) -> list[Steps]:
    """Take all of the data, or random stretches of it that add up to about `MOST_STEPS`."""
    size = max(_STRETCH, 2 * field)
    stretches = [steps[at : at + size] for steps in sequences for at in range(0, len(steps), size)]
    shuffled = [stretches[at] for at in np.random.default_rng(0).permutation(len(stretches))]
    return shuffled[: 1 + np.searchsorted(np.cumsum(list(map(len, shuffled))), MOST_STEPS)]


def measure(
    program: Program, signals: Sequence[Signal], sequences: Sequence[Steps]
) -> dict[Signal, Levels]:
    """Run the trunk on the sequences, and find the levels of these signals."""
    writer = GraphWriter()
    probed = replace(
        program, signals=in_order(signals), outputs=tuple((one, "none") for one in signals)
    )
    source = writer.input("sequences", *input_type(program))
    tensors = EveryStep(probed, Planes(writer)).write(source)
    for operator in ("ReduceMin", "ReduceMax", "ReduceSum"):
        reduced = [writer.node(operator, tensor, [0, 1], keepdims=0) for tensor in tensors]
        writer.output(operator, writer.node("Concat", *reduced, axis=0))
    session = CPU.open(writer.finish())

    low, high, total = session.run(None, {"sequences": sequences[0][None]})
    total = total.astype(np.float64)
    for steps in sequences[1:]:
        least, most, sums = session.run(None, {"sequences": steps[None]})
        low, high, total = np.minimum(low, least), np.maximum(high, most), total + sums
    table = np.stack([low, high, total / sum(map(len, sequences))])
    if not np.isfinite(table).all():
        raise overflow_error("the calibration data")
    ends = np.cumsum([signal.width for signal in signals])[:-1]
    parts = np.split(table, ends, axis=1)
    return {signal: Levels(*part) for signal, part in zip(signals, parts, strict=True)}
