"""Makes up the input on which plans are checked against each other."""

import numpy as np

from tcn_model.arrays import Steps
from tcn_model.spec import Description, ModelSpec


def plausible_steps(description: Description, length: int, seed: int = 0) -> Steps:
    """Draw random steps on the scale of the training data, of which a model file holds none."""
    random = np.random.default_rng(seed)
    if description.channels is None:
        return random.integers(len(description.vocabulary or ()), size=length)
    steps = random.standard_normal((length, len(description.channels)))
    if description.statistics:
        steps = steps * description.statistics.spread + description.statistics.mean
    return steps.astype(np.float32)


def plausible_frames(spec: ModelSpec, count: int, seed: int = 0) -> Steps:
    return spec.framing.frames(plausible_steps(spec, count * spec.stride, seed))
