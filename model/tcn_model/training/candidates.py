"""Proposes the stride, context and front end of the networks that a run will try.

What a user has stated is never changed. The likeliest candidate comes first, and a later one must
validate clearly better to take its place.
"""

from math import floor, log2
from typing import Any

from tcn_model.training.recipes import Options, Task

_LONGEST_STRIDE = 64
_MOST_BANDED_CHANNELS = 16
_SHORTEST_BANDED, _BANDED_FRAMES = 512, 32  # steps and frames, in a usual sequence
_FEWEST_FRAMES, _MOST_FRAMES = 256, 2048
_CONTEXT_FRAMES = 96  # at least, and under twice as many
_SPANS_OF_A_STRETCH, _SPANS_OF_AN_INSTANT = 1.5, 8  # in a context
_SHORTEST_LONG_CONTEXT = 200  # steps
_CONTEXTS_IN_THE_DATA, _PLENTY_OF_STEPS = 32, 200_000


def propose(options: Options, task: Task) -> list[Options]:
    if options.recipe == "paper":
        return [options]
    stated = options.model_dump(exclude_none=True)
    if task.per_step and not task.joined_length:
        proposals = _for_labelled_steps(options, task)
    else:
        proposals = _for_labelled_sequences(options, task)
    candidates = [options.model_copy(update=one | stated) for one in proposals]
    is_settled = options.recipe == "fast" or options.levels or options.context or not task.held_out
    return candidates[:1] if is_settled else list(dict.fromkeys(candidates))


def _for_labelled_sequences(options: Options, task: Task) -> list[dict[str, Any]]:
    length = task.usual_length
    harmless = min(task.survey.smooth_over, length / _FEWEST_FRAMES)
    plain = {"stride": _stride(max(harmless, length / _MOST_FRAMES)) if task.channels else 1}
    proposals: list[dict[str, Any]] = [plain]
    if _suits_bands(options, task, length):
        banded = {"stride": _stride(max(2, length / _BANDED_FRAMES)), "bands": True}
        # With every step affordable, bands would more often lose detail than find anything.
        proposals = [banded] if length >= _MOST_FRAMES or options.bands else [plain, banded]
    if task.joined_length or options.readout == "last" or task.longest < _SHORTEST_LONG_CONTEXT:
        return proposals
    # Pooling can't relate steps that no one frame sees together, such as the first and the last.
    stride = max(plain["stride"], _stride_for(task.longest, task))
    return [*proposals, {"stride": stride, "context": task.longest}]


def _for_labelled_steps(options: Options, task: Task) -> list[dict[str, Any]]:
    span = 0 if task.next_token else task.survey.label_span or 0
    wanted = span * (_SPANS_OF_AN_INSTANT if task.at_instants else _SPANS_OF_A_STRETCH)
    context = options.context or int(min(wanted, task.longest, task.steps / _CONTEXTS_IN_THE_DATA))
    # What an instant's label means often shows only in what comes next.
    plain = {"delay": min(span, task.longest // 4)} if task.at_instants else {}
    if context < _SHORTEST_LONG_CONTEXT and not options.bands:
        return [plain]
    stride = options.stride or _stride_for(context, task)
    has_bands = not task.at_instants and _suits_bands(options, task, context // 4)
    long = plain | {"stride": stride, "context": context, "bands": has_bands}
    if task.at_instants and stride > 1 and options.augment is not False:
        return [long | {"distort": True}, long]  # the second, in case the shape is the label
    if task.steps < _PLENTY_OF_STEPS and not (options.context or has_bands):
        return [plain, long]
    return [long, long | {"context": context // 4}]


def _suits_bands(options: Options, task: Task, steps: int) -> bool:
    if options.bands is not None:
        return options.bands and task.channels > 0
    has_room = steps >= _SHORTEST_BANDED and task.channels <= _MOST_BANDED_CHANNELS
    return task.survey.oscillates and has_room and options.stride != 1


def _stride_for(context: int, task: Task) -> int:
    return _stride(context / _CONTEXT_FRAMES) if task.channels else 1


def _stride(most: float) -> int:
    """Round down to a power of two."""
    return min(1 << floor(log2(max(most, 1))), _LONGEST_STRIDE)
