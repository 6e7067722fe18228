"""The class that means "nothing is happening", and so raises no events."""

from dataclasses import replace
from difflib import get_close_matches
from math import ceil

import numpy as np

from tcn_model.data.dataset import Dataset
from tcn_model.data.labels import Labels, class_name
from tcn_model.data.names import by_key, key
from tcn_model.errors import TrainingError

_WORDS = {"background", "none", "null", "nothing", "idle", "rest", "silence", "other"}
_WORDS |= {"normal", "nominal", "ok", "healthy", "nofault", "noevent", "false", "no", "off"}
_MOST_OF_THE_STEPS = 0.5
_RESTS = 1.5  # times the sequences of an average class
_LEAST_NOISE, _MOST_NOISE = 0.003, 0.3  # in typical changes from one step to the next


def choose_background(labels: Labels, asked: str | None, may_add: bool) -> str | None:
    """The class that was asked for, which may be a new one; or one that is plainly meant."""
    if asked == "":
        return None
    if labels.multi_label:
        if asked is not None:
            raise TrainingError(
                "--background is for one label at a time; here it is the steps that have none"
            )
        return None
    if asked is None:
        return _plainly_meant(labels)
    name = class_name(asked)
    if name in labels.names:
        return name
    known = by_key(labels.names)
    close = get_close_matches(key(name), known, n=1, cutoff=0.8)
    if may_add and name and not close:
        return name
    hint = f"; did you mean {known[close[0]]!r}?" if close else ""
    raise TrainingError(
        f"--background: expected one of the classes ({', '.join(labels.names):.200}), "
        f"got {asked!r}{hint}"
    )


def _plainly_meant(labels: Labels) -> str | None:
    if len(named := [name for name in labels.names if key(name) in _WORDS]) == 1:
        return named[0]
    if not labels.per_step:  # how many of each were cut out says nothing about a stream
        return None
    if set(labels.names) == {"0", "1"}:
        return "0"
    name, count = max(labels.counts().items(), key=lambda one: one[1])
    return name if count > _MOST_OF_THE_STEPS * len(labels.codes) else None


def with_rests(dataset: Dataset, name: str, seed: int) -> Dataset:
    """Adds made-up sequences of a new class, in which the signal lies still but for some noise.

    Each stays where a real sequence began or ended, or at its mean, and belongs to its group.
    """
    labels, random = dataset.require_labels(), np.random.default_rng(seed)
    real = len(dataset.sequences)
    sources = np.sort(random.choice(real, ceil(_RESTS * real / len(labels.names)), replace=False))
    rests = []
    for index in sources:
        steps = np.ma.masked_invalid(dataset.sequences[index])
        level = [steps[0], steps[-1], steps.mean(axis=0)][random.integers(3)]
        change = np.abs(steps - np.roll(steps, 1, axis=0)).mean(axis=0)
        noise = _LEAST_NOISE * (_MOST_NOISE / _LEAST_NOISE) ** random.random()
        rest = level + noise * change * random.standard_normal(steps.shape)
        rests.append(rest.filled(np.nan).astype(np.float32))
    lengths = dataset.lengths()
    longer = dataset.pieces([(at, 0, lengths[at]) for at in [*range(real), *sources.tolist()]])
    return replace(
        longer,
        sequences=[*dataset.sequences, *rests],
        labels=Labels.joined([labels, Labels.of([name] * len(rests))]),
    )
