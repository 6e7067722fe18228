"""Proposes the stride, context and front end of the networks that a run will try.

What a user has stated is never changed. The likeliest candidate comes first, and a later one must
validate clearly better to take its place.
"""

from math import floor, log2
from typing import Any

from tcn_model.training.recipes import MOST_FRAME_VALUES, Options, Task, receptive_field

_LONGEST_STRIDE = 64
_MOST_BANDED_CHANNELS = 16
_SHORTEST_BANDED, _BANDED_FRAMES = 512, 32  # steps and frames, in a usual sequence
_FEWEST_FRAMES, _MOST_FRAMES = 256, 2048
_CONTEXT_FRAMES, _MOST_CONTEXT_FRAMES = 96, 256
_USUAL_LEVELS = 6
_SPANS_OF_A_STRETCH, _SPANS_OF_AN_INSTANT = 1.5, 8  # in a context
_SHORTEST_LONG_CONTEXT = 200  # steps
_CONTEXTS_IN_THE_DATA, _PLENTY_OF_STEPS = 32, 200_000


def propose(options: Options, task: Task) -> list[Options]:
    if options.recipe == "paper":
        return [options]
    stated = options.model_dump(exclude_none=True)
    if options.levels:  # which settles the context
        stated["context"] = options.context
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
    plain = {"stride": _stride(max(harmless, length / _MOST_FRAMES), task)}
    proposals: list[dict[str, Any]] = [plain]
    if _suits_bands(options, task, length):
        banded = {"stride": _stride(max(2, length / _BANDED_FRAMES), task), "bands": True}
        # With every step affordable, bands would more often lose detail than find anything.
        proposals = [banded] if length >= _MOST_FRAMES or options.bands else [plain, banded]
    if task.joined_length or options.readout == "last" or task.longest < _SHORTEST_LONG_CONTEXT:
        return proposals
    # Pooling can't relate steps that no one frame sees together, such as the first and the last.
    stride = options.stride or max(plain["stride"], _stride(task.longest / _CONTEXT_FRAMES, task))
    return [*proposals, {"stride": stride, "context": min(task.longest, stride * _MOST_FRAMES)}]


def _for_labelled_steps(options: Options, task: Task) -> list[dict[str, Any]]:
    span = 0 if task.next_token else task.survey.label_span or 0
    wanted = span * (_SPANS_OF_AN_INSTANT if task.at_instants else _SPANS_OF_A_STRETCH)
    context = options.context or int(min(wanted, task.longest, task.steps / _CONTEXTS_IN_THE_DATA))
    is_short = context < _SHORTEST_LONG_CONTEXT and not options.bands
    stride = options.stride or (1 if is_short else _stride(context / _CONTEXT_FRAMES, task))
    context = min(context, stride * _MOST_CONTEXT_FRAMES)
    plain = {}
    if task.at_instants:  # what such a label means often shows only in what comes next
        levels, kernel_size = options.levels or _USUAL_LEVELS, options.kernel_size or 3
        room = stride * receptive_field(levels, kernel_size) // 2
        plain["delay"] = min(span, task.longest // 4, room)
    if is_short:
        return [plain]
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


def _stride(most: float, task: Task) -> int:
    """Round down to a power of two, at which a frame is not too wide. Tokens have no frames."""
    widest = MOST_FRAME_VALUES / task.channels if task.channels else 1
    return 1 << floor(log2(max(1, min(most, widest, _LONGEST_STRIDE))))
