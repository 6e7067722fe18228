"""What a run learns from and is checked on: the user's data, arranged as the options ask."""

from dataclasses import dataclass, replace

import numpy as np

from tcn_model.data.dataset import Dataset
from tcn_model.data.joining import Joined, shuffled_and_joined
from tcn_model.spec import Description
from tcn_model.training.background import choose_background, with_rests
from tcn_model.training.examples import Examples, describe
from tcn_model.training.recipes import Options, Task
from tcn_model.training.splits import Split, hold_out, most_held_steps
from tcn_model.training.streaming import in_short_pieces

_MOST_LENGTHS = 0.9


@dataclass(frozen=True, kw_only=True)
class Material:
    description: Description
    task: Task
    split: Split
    everything: Examples
    kept: Examples
    held: Examples | None
    joined: Joined | None  # the validation data, if its sequences are played as a stream
    made_up_background: bool


def arrange(dataset: Dataset, options: Options) -> Material:
    labels, description = dataset.require_labels(), describe(dataset)
    is_joined = options.streaming and not labels.per_step
    per_step = is_joined or labels.per_step
    background = None
    if per_step and not description.predicts_next_token:
        may_add = is_joined and description.channels is not None
        background = choose_background(labels, options.background, may_add)
    if is_joined:
        dataset = in_short_pieces(dataset)
    changes: dict[str, object] = {
        "background": background,
        "gaps": description.gaps or options.allow_gaps,
    }
    if background and background not in labels.names:
        dataset = with_rests(dataset, background, options.seed)
        changes["classes"] = dataset.require_labels().names
    description = description.model_copy(update=changes)

    split, joined = hold_out(dataset, options.validation, options.seed), None
    if is_joined and split.validation:
        most_steps = most_held_steps(len(description.classes))
        joined = shuffled_and_joined(split.validation, most_steps=most_steps)
        split = replace(split, validation=joined.recording)
    lengths = dataset.lengths()
    task = Task(
        sequences=len(lengths),
        steps=sum(lengths),
        longest=max(lengths),
        channels=len(description.channels or ()),
        per_step=per_step,
        joined_length=int(np.quantile(lengths, _MOST_LENGTHS)) if is_joined else None,
        multi_label=labels.multi_label,
        next_token=description.predicts_next_token,
        held_out=split.share,
    )
    return Material(
        description=description,
        task=task,
        split=split,
        everything=Examples.of(dataset, description, per_step),
        kept=Examples.of(split.training, description, per_step),
        held=Examples.of(split.validation, description, per_step) if split.validation else None,
        joined=joined,
        made_up_background=background not in (None, *labels.names),
    )
