"""Prepares a user's dataset for a run: its background class, its split and its examples."""

from dataclasses import dataclass, replace
from difflib import get_close_matches
from itertools import pairwise
from math import ceil

import numpy as np

from tcn_model.data.dataset import Dataset
from tcn_model.data.labels import Labels, class_name
from tcn_model.data.names import by_key, key
from tcn_model.data.recordings import cut_at_holes, in_windows
from tcn_model.data.sampling import Joined, shuffled_and_joined
from tcn_model.errors import TrainingError
from tcn_model.spec import Description
from tcn_model.training.data.examples import Examples, describe
from tcn_model.training.data.splits import HELD_GROUPS, Split, hold_out, most_held_steps
from tcn_model.training.data.survey import survey
from tcn_model.training.recipes import Options, Task

_MOST_LENGTHS = 0.9  # the quantile
_LONGEST_WHOLE, _LONGEST_PIECE = 2048, 1024  # frames
_USUAL_BANDED_STRIDE = 16
_PLENTY = 100  # sequences; fewer are cut up whatever their frames
_LONGEST_UNCROPPED, _USUAL_CROP = 2**15, 4096

_WORDS = {"background", "none", "null", "nothing", "idle", "rest", "silence", "other"}
_WORDS |= {"normal", "nominal", "ok", "healthy", "nofault", "noevent", "false", "no", "off"}
_MOST_OF_THE_STEPS = 0.5
_RESTS = 1.5  # times the sequences of an average class
_LEAST_NOISE, _MOST_NOISE = 0.003, 0.3  # in typical changes from one step to the next


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """Holds what a run learns from and is checked on, arranged as its options ask."""

    description: Description
    task: Task
    split: Split
    everything: Examples
    kept: Examples
    held: Examples | None
    joined: Joined | None  # the validation data, if its sequences are played as a stream
    made_up_background: bool


def prepare(dataset: Dataset, options: Options, fewest_groups: int = HELD_GROUPS) -> TrainingData:
    labels, background = dataset.require_labels(), None
    is_joined = options.streaming and not labels.per_step
    per_step, has_unlabelled = is_joined or labels.per_step, not labels.is_labelled().all()
    if per_step and not dataset.reading.next_token:
        may_add = has_unlabelled or (is_joined and dataset.vocabulary is None)
        background = choose_background(labels, options.background, may_add)
    if has_unlabelled and background and options.background:
        dataset = dataset.with_unlabelled_as(background)
    is_made_up = background not in (None, *dataset.require_labels().names)

    window = None if per_step else _choose_window(dataset, options)
    surveyed = survey(dataset)
    if is_joined:
        stride = options.stride or (_USUAL_BANDED_STRIDE if surveyed.oscillates else 1)
        dataset = _in_short_pieces(dataset, stride if len(labels.codes) >= _PLENTY else 1)
    elif per_step:
        dataset = cut_at_holes(dataset)
    description = describe(dataset)
    changes: dict[str, object] = {
        "background": background,
        "gaps": description.gaps or options.allow_gaps,
    }
    if background and is_made_up:
        dataset = with_rests(dataset, background, options.seed)
        changes["classes"] = dataset.require_labels().names
    description = description.model_copy(update=changes)

    def examples_of(part: Dataset) -> Examples:
        if not window:
            return Examples.of(part, description, per_step)
        windows = Examples.of(in_windows(part, window), description, per_step)
        return replace(windows, recordings=Examples.of(cut_at_holes(part), description, per_step))

    split, joined = hold_out(dataset, options.validation, options.seed, window, fewest_groups), None
    if is_joined and split.validation:
        most_steps = most_held_steps(len(description.classes))
        joined = shuffled_and_joined(split.validation, most_steps=most_steps)
        split = replace(split, validation=joined.recording)
    elif window and split.validation:
        split = replace(split, validation=in_windows(split.validation, window))
    everything = examples_of(dataset)
    lengths = everything.lengths
    task = Task(
        sequences=len(lengths),
        steps=int(lengths.sum()),
        longest=int(lengths.max()),
        usual_length=int(np.median(lengths)),
        channels=len(description.channels or ()),
        survey=surveyed,
        per_step=per_step,
        at_instants=dataset.labels_at_instants,
        labelled=len(everything.targets) if everything.labelled_steps else None,
        window=window,
        joined_length=int(np.quantile(lengths, _MOST_LENGTHS)) if is_joined else None,
        multi_label=labels.multi_label,
        next_token=description.predicts_next_token,
        held_out=split.share,
    )
    return TrainingData(
        description=description,
        task=task,
        split=split,
        everything=everything,
        kept=examples_of(split.training),
        held=Examples.of(split.validation, description, per_step) if split.validation else None,
        joined=joined,
        made_up_background=is_made_up,
    )


def _choose_window(dataset: Dataset, options: Options) -> int | None:
    """Give the window that was asked for, or one for recordings too long to train on whole."""
    is_pooled = options.readout == "pooled" or (not options.readout and options.recipe != "paper")
    are_long = is_pooled and np.median(dataset.lengths()) > _LONGEST_UNCROPPED
    return dataset.reading.window or (_USUAL_CROP if are_long else None)


def _in_short_pieces(dataset: Dataset, stride: int) -> Dataset:
    """Cut long sequences up, or they would give few joins to learn from and none to hold out."""
    if window := dataset.reading.window:  # which the model, answering each step, has no use for
        reading = dataset.reading.model_copy(update={"window": None})
        return replace(in_windows(dataset, window), reading=reading)
    spans = []
    for index, length in enumerate(dataset.lengths()):
        count = ceil(length / stride / _LONGEST_PIECE) if length > stride * _LONGEST_WHOLE else 1
        cuts = np.linspace(0, length, count + 1, dtype=int).tolist()
        spans += [(index, start, end) for start, end in pairwise(cuts)]
    return dataset.pieces(spans)


def choose_background(labels: Labels, asked: str | None, may_add: bool) -> str | None:
    """Choose the class that raises no events: the one asked for, or one that is plainly meant."""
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
    longer = dataset.whole([*range(real), *sources.tolist()])
    return replace(
        longer,
        sequences=[*dataset.sequences, *rests],
        labels=Labels.joined([labels, Labels.of([name] * len(rests))]),
    )
