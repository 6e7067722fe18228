"""A per-step model whose label is plain from its input, with event rules and training ranges."""

import numpy as np

from tcn_model.spec import ChannelRange, ChannelStatistics, Description, EventRule
from tests.linear_models import write_linear_model

SEEN = ChannelRange(low=-2, high=2, longest_run=3)
PUMP = Description(
    classes=("calm", "leak", "jam"),
    channels=("flow", "torque"),
    background="calm",
    events=dict.fromkeys(("leak", "jam"), EventRule(on=0.8, off=0.5, min_steps=2, hold_steps=1)),
    sample_rate=50,
    statistics=ChannelStatistics(mean=(0, 0), spread=(1, 1), ranges=(SEEN, SEEN)),
)
_LEVELS = {".": (-1, -1), "L": (1, -1), "J": (-1, 1), "?": (0, 0)}


def write_pump(path, gain=5, reduction="none", **changes):
    weights = [[0, gain, 0], [0, 0, gain]]
    return write_linear_model(path, PUMP.model_copy(update=changes), weights, reduction)


def readings(pattern, seed=0):
    """A step for each character: calm, Leak, Jam or doubtful."""
    noise = np.random.default_rng(seed).uniform(-0.01, 0.01, (len(pattern), 2))
    return (np.array([_LEVELS[one] for one in pattern]) + noise).tolist()


def outline(events):
    return [(one["type"], one["label"], one["start"], one["end"]) for one in events]
