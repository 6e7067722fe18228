"""Chooses a run's settings, from its options and its training data alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil, log2, sqrt
from typing import Any, Literal

from pydantic import Field

from tcn_model.errors import TrainingError
from tcn_model.spec import MOST_STRIDE, Frozen, Readout
from tcn_model.training.data.survey import Survey

RecipeName = Literal["default", "fast", "paper"]
Norm = Literal["weight", "batch"]
OptimizerName = Literal["muon", "adam", "sgd", "rmsprop"]
DeviceChoice = Literal["auto", "cpu", "cuda"]
Partner = Literal["filters", "bands", "line"]
Schedule = Literal["one-cycle", "constant"]

_MOST_LEVELS, _LONGEST_CONTEXT = 16, 2**18
# Pooling sees every step anyway. A longer field adds cost, and learns sequences by heart.
_MOST_POOLED_LEVELS, _POOLED_FIELD = 5, 0.4
_PER_STEP_FIELD = 50
_LONGEST_JOINED_FIELD = 500  # beyond it, a stream would be slow to notice a change
_FEWEST_CHECKS, _MOST_CHECKS, _MOST_CHECKED_STEPS = 5, 30, 10**7
_FRAMES_SEEN, _FEWEST_FRAMED_EPOCHS, _MOST_FRAMED_EPOCHS = 4_000_000, 5, 60
_SMALLEST_BATCH, _LARGEST_BATCH, _MOST_BATCH_STEPS = 16, 64, 2**16
_USUAL_EXAMPLES, _USUAL_LENGTH, _USUALLY_SEEN = 400, 200, 20_000
_FEWEST_EPOCHS, _MOST_EPOCHS = 12, 250
MOST_FRAME_VALUES = 4096
_FEW_SEQUENCES = 2000
_MOST_FILTERED_SEQUENCES = 20_000  # with more to learn from, the network needs no help
_MOST_FILTERS_BY_CHANNELS = 100_000  # each pair costs about ten multiply-adds a step


class Options(Frozen):
    """Holds what the user chose. The recipe fills in the rest."""

    recipe: RecipeName = "default"
    seed: int = Field(0, ge=0, lt=2**63)
    device: DeviceChoice = "auto"
    streaming: bool = False
    background: str | None = None  # empty for none; with None, one that is plainly meant
    allow_gaps: bool = False
    stride: int | None = Field(None, ge=1, le=MOST_STRIDE)
    context: int | None = Field(None, ge=1, le=_LONGEST_CONTEXT)
    delay: int | None = Field(None, ge=0, le=_LONGEST_CONTEXT)
    bands: bool | None = None
    levels: int | None = Field(None, ge=1, le=_MOST_LEVELS)
    width: int | None = Field(None, ge=1, le=4096)
    kernel_size: int | None = Field(None, ge=1, le=64)
    readout: Literal["last", "pooled"] | None = None
    filters: int | None = Field(None, ge=0, le=20_000)
    tied_weights: bool = False
    weight_spread: float | None = Field(None, gt=0, le=10)
    epochs: int | None = Field(None, ge=1)
    batch_size: int | None = Field(None, ge=1)
    optimizer: OptimizerName | None = None
    learning_rate: float | None = Field(None, gt=0, le=1e6)
    schedule: Schedule | None = None
    clip: float | None = Field(None, gt=0)
    dropout: float | None = Field(None, ge=0, lt=1)
    augment: bool | None = None
    distort: bool | None = None
    balance: bool = False
    validation: float | None = Field(None, ge=0, le=0.5)
    patience: int | None = Field(None, ge=1)


class Recipe(Frozen):
    """Holds every setting of a run. Model files and checkpoints record it."""

    recipe: RecipeName
    seed: int
    streaming: bool = False  # whether labelled sequences are joined, to label each step
    allow_gaps: bool = False  # whether gaps are made in the data, to be learned
    stride: int = 1
    delay: int = 0
    bands: bool = False
    levels: int
    width: int
    kernel_size: int
    readout: Readout
    norm: Norm
    filters: int = 0
    linear_fallback: bool = False
    tied_weights: bool
    weight_spread: float | None = None
    epochs: int
    final_epochs: int = 0  # the last of `epochs`, in which the validation data is trained on too
    check_every: int = 1  # epochs
    batch_size: int
    crop: int | None = None  # steps
    optimizer: OptimizerName
    learning_rate: float
    schedule: Schedule
    clip: float | None = None
    dropout: float = 0
    weight_decay: float = 0
    label_smoothing: float = 0
    mixed_precision: bool = False
    augment: bool = False
    distort: bool = False
    seeks_rare: bool = False  # whether crops are drawn more often around the labels of rare classes
    balance: bool
    validation: float | None = None
    patience: int | None = None

    @property
    def partner(self) -> Partner | None:
        """What is fitted directly, and blended with the network."""
        if self.filters:
            return "filters"
        if self.bands and self.readout == "pooled":
            return "bands"
        return "line" if self.linear_fallback else None

    @property
    def receptive_field(self) -> int:
        """The steps that an answer can depend on."""
        return _field(vars(self))


@dataclass(frozen=True, kw_only=True)
class Task:
    """Holds all that a recipe knows of the data."""

    sequences: int
    steps: int
    longest: int
    usual_length: int = 1
    channels: int  # 0 for tokens
    survey: Survey = Survey()  # noqa: RUF009 (it is frozen)
    per_step: bool = False
    at_instants: bool = False
    labelled: int | None = None  # steps, if not all of them are
    window: int | None = None  # if the sequences are windows of recordings
    joined_length: int | None = None  # if sequences are joined, a length that most stay within
    multi_label: bool = False
    next_token: bool = False
    held_out: float = 0  # the share kept for validation


_OURS = {
    "kernel_size": 5,
    "readout": "pooled",
    "norm": "batch",
    "optimizer": "muon",
    "learning_rate": 0.005,
    "schedule": "one-cycle",
    "weight_decay": 0.01,
    "label_smoothing": 0.1,
    "augment": True,
}
_RECIPES: dict[RecipeName, dict[str, Any]] = {
    "default": _OURS | {"width": 64, "filters": 2304},
    "fast": _OURS | {"width": 32, "filters": 864},
    "paper": {
        "width": 25,
        "kernel_size": 7,
        "readout": "last",
        "norm": "weight",
        "weight_spread": 0.01,
        "optimizer": "adam",
        "learning_rate": 0.002,
        "schedule": "constant",
    },
}
_EFFORT: dict[RecipeName, float] = {"default": 1, "fast": 0.2, "paper": 1}


def choose_recipe(
    options: Options, task: Task, has_bfloat16: bool = False, before_frames: bool = False
) -> Recipe:
    _refuse_what_does_not_apply(options, task)
    given = options.model_dump(exclude_none=True, exclude={"background", "device", "context"})
    given["streaming"] = task.joined_length is not None
    chosen: dict[str, Any] = {"stride": 1, "delay": 0, "bands": False} | _RECIPES[options.recipe]
    chosen |= _for_the_kind_of_data(options, task, before_frames) | given
    chosen = {"levels": _levels(task, chosen, options.context)} | chosen
    if chosen["delay"] >= _field(chosen):
        raise TrainingError(
            f"--delay: expected less than the receptive field, {_field(chosen)} steps, "
            f"got {chosen['delay']}; raise --levels or --stride"
        )
    chosen["filters"] = given.get("filters", _filters(task, chosen))

    stride, examples = chosen["stride"], task.sequences
    length, longest = task.steps / task.sequences, task.longest
    is_cropped = task.per_step and not task.joined_length
    if is_cropped:
        crop = chosen["crop"] = max(128 * stride, 2 * _field(chosen))
        crops = min(task.steps // crop, task.labelled or task.steps)
        examples, length, longest = max(examples, crops), min(length, crop), crop
    elif task.window:
        chosen["crop"] = task.window
    chosen.setdefault("batch_size", _batch_size(examples, ceil(longest / stride)))
    if not options.epochs:
        effort = _EFFORT[options.recipe]
        if is_cropped and stride > 1:
            chosen["epochs"] = _epochs_of_frames(
                examples * length / stride, task.at_instants, effort
            )
        else:
            work = length / max(1, stride / 2)  # of which frames spare half, and spend the rest
            chosen["epochs"] = _epochs(examples, work, effort, is_cropped)
        checks = min(max(_MOST_CHECKED_STEPS // task.steps, _FEWEST_CHECKS), _MOST_CHECKS)
        chosen["check_every"] = ceil(chosen["epochs"] / (checks if stride > 1 else _MOST_CHECKS))
    # More training moves the confidence that calibration measured, unless smoothing caps it.
    if task.held_out > 0.05 and chosen.get("label_smoothing"):
        chosen["final_epochs"] = int(0.6 * chosen["epochs"])
    return Recipe(**chosen, mixed_precision=has_bfloat16 and options.recipe != "paper")


def _field(settings: Mapping[str, Any]) -> int:
    stride: int = settings["stride"]
    front_end = 3 if settings["bands"] else stride > 1  # the earlier frames whose steps it reads
    return (receptive_field(settings["levels"], settings["kernel_size"]) + front_end) * stride


def receptive_field(levels: int, kernel_size: int) -> int:
    return 1 + 2 * (kernel_size - 1) * ((1 << levels) - 1)


def _refuse_what_does_not_apply(options: Options, task: Task) -> None:
    if options.readout and task.joined_length:
        raise TrainingError("--readout is for a label on each sequence; --streaming labels steps")
    if options.readout and task.per_step:
        raise TrainingError("--readout is for a label on each sequence; here each step has one")
    if options.background and (task.next_token or not task.per_step):
        raise TrainingError(
            "--background is for a model that labels each step with a class"
            + ("" if task.next_token else "; add --streaming")
        )
    if options.allow_gaps and not task.channels:
        raise TrainingError("--allow-gaps is for numeric channels; a lost token is an unknown one")
    if (options.stride or 1) > 1 and not task.channels:
        raise TrainingError("--stride is for numeric channels; each token is a step")
    if (options.stride or 1) > (most := max(1, MOST_FRAME_VALUES // (task.channels or 1))):
        raise TrainingError(f"--stride: expected at most {most} for {task.channels} channels")
    if options.bands and not (task.channels and (options.stride or 1) > 1):
        raise TrainingError("--bands is for numeric channels in frames; give a --stride above 1")
    if options.distort and not task.channels:
        raise TrainingError("--distort is for numeric channels")
    if options.delay and (task.next_token or not task.per_step):
        raise TrainingError(
            "--delay is for a model that labels each step with a class"
            + ("" if task.next_token else "; add --streaming")
        )
    if options.delay and options.delay >= task.longest and not task.joined_length:
        raise TrainingError(
            f"--delay: expected fewer steps than the longest sequence's {task.longest:,}, "
            f"got {options.delay:,}"
        )
    if options.context and options.levels:
        raise TrainingError("--context chooses the number of levels; give it or --levels")
    if options.tied_weights and not task.next_token:
        raise TrainingError(
            "--tied-weights makes the embedding score the answers too, so they must be tokens: "
            "add --next-token"
        )
    if options.balance and task.multi_label:
        raise TrainingError("--balance is for one label at a time; here each class has a threshold")
    pooled = (options.readout or _RECIPES[options.recipe]["readout"]) == "pooled"
    if options.filters and not (pooled and task.channels and not task.per_step):
        raise TrainingError("--filters is for a pooled model of numeric channels")


def _for_the_kind_of_data(options: Options, task: Task, before_frames: bool) -> dict[str, Any]:
    name, is_framed = options.recipe, (options.stride or 1) > 1
    changes: dict[str, Any] = {"readout": "per_step"} if task.per_step else {}
    if task.multi_label or task.next_token:  # smoothing would drown the rare classes
        changes["label_smoothing"] = 0
    if name == "paper":
        return changes
    if options.bands or (task.per_step and is_framed):
        changes["kernel_size"] = 3
    half = {"width": _RECIPES[name]["width"] // 2}
    if task.next_token:
        changes["dropout"] = 0.1
    elif task.at_instants and is_framed:  # a crop has few labels, so it takes many small updates
        changes |= half | {"seeks_rare": True, "batch_size": _SMALLEST_BATCH // 2}
    elif task.per_step and not (is_framed or task.joined_length):
        changes |= half | {"linear_fallback": task.channels > 0 and not options.delay}
    elif name == "default" and not (task.per_step or is_framed or before_frames):
        # Beside the filters, half the width is as accurate until there is much to learn from.
        has_filters = task.channels and options.filters != 0 and options.readout != "last"
        changes |= half if has_filters and task.sequences <= _FEW_SEQUENCES else {}
    return changes


def _levels(task: Task, chosen: dict[str, Any], context: int | None) -> int:
    """Find the least depth whose receptive field covers the context, or what the readout needs."""
    readout, kernel_size, stride = chosen["readout"], chosen["kernel_size"], chosen["stride"]
    wanted = {
        "last": task.longest,
        "pooled": _POOLED_FIELD * (task.usual_length if chosen["bands"] else task.longest),
        "per_step": min(task.longest, _PER_STEP_FIELD * stride),
    }[readout]
    if task.joined_length:
        wanted = min(task.joined_length, _LONGEST_JOINED_FIELD * stride)
    wanted = (context or wanted) + chosen["delay"]
    most = _MOST_POOLED_LEVELS if readout == "pooled" and not context else _MOST_LEVELS
    levels = 2
    while kernel_size > 1 and levels < most and _field(chosen | {"levels": levels}) < wanted:
        levels += 1
    return levels


def _filters(task: Task, chosen: dict[str, Any]) -> int:
    if not task.channels or chosen["readout"] != "pooled" or chosen["bands"]:
        return 0
    if task.sequences > _MOST_FILTERED_SEQUENCES:
        return 0
    return int(min(chosen.get("filters", 0), _MOST_FILTERS_BY_CHANNELS // task.channels))


def _batch_size(examples: int, longest: int) -> int:
    """Choose a power of two near half the root of the data's size."""
    size = min(max(1 << round(log2(sqrt(examples))) >> 1, _SMALLEST_BATCH), _LARGEST_BATCH)
    return max(2, min(size, _MOST_BATCH_STEPS // longest))


def _epochs(examples: int, length: float, effort: float, is_cropped: bool) -> int:
    """Choose the epochs. Effort grows with the root of the data's size, then in proportion."""
    for_size = sqrt(max(1, examples / _USUAL_EXAMPLES))
    for_length = min((_USUAL_LENGTH / length) ** 0.75, 1.5)  # long sequences cost more
    epochs = min(_USUALLY_SEEN * for_size * for_length / examples, _MOST_EPOCHS)
    if is_cropped:  # each step is a lesson, and so there is less to spare
        epochs, effort = epochs / 2.5, sqrt(effort)
    return ceil(effort * max(epochs, _FEWEST_EPOCHS))


def _epochs_of_frames(frames: float, at_instants: bool, effort: float) -> int:
    """Choose the epochs for long recordings, which take about as long whatever their size."""
    seen = _FRAMES_SEEN * (2.5 if at_instants else 1)  # whose network is half as wide
    epochs = min(max(seen / frames, _FEWEST_FRAMED_EPOCHS), _MOST_FRAMED_EPOCHS)
    return ceil(sqrt(effort) * epochs)
