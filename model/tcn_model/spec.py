"""Defines the model file's metadata, which is the contract between training and serving."""

from functools import cached_property
from typing import Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from tcn_model.framing import Framing

FORMATS = (1, 2)  # the second is for a model with a stride or a delay
METADATA_KEY = "tcn"
MOST_STRIDE = 1024

Readout = Literal["last", "pooled", "per_step"]
Reduction = Literal["last", "mean", "max", "none"]
Shape = Literal["long", "wide", "continuous"]
Split = Literal["words", "characters"]
DecimalMark = Literal["point", "comma"]
DateOrder = Literal["day-first", "month-first"]
Axes = Literal["time-channels", "channels-time"]
TimeUnit = Literal["s", "ms", "us", "ns", "min", "h"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Compression(Frozen):
    """A channel that the graph also takes as sign(x) * log(1 + |x| / knee), standardised."""

    channel: int
    knee: float
    mean: float
    spread: float


class Clamp(Frozen):
    """A channel that had wild values in training, which the graph holds within these bounds."""

    channel: int
    low: float
    high: float


class ChannelRange(Frozen):
    """What a channel did in training. A run is a stretch of steps at one value.

    A longest run of None is one that filled a whole sequence, so that no end to it was seen.
    """

    low: float
    high: float
    sentinels: tuple[float, ...] = ()  # values such as -9999, which recurred far outside those
    rest: float | None = None  # a value at which it stayed longer than at any other
    longest_rest: PositiveInt | None = None
    longest_run: PositiveInt | None = None  # at any other value


class ChannelStatistics(Frozen):
    """Each channel's mean, standard deviation and range in the training data."""

    mean: tuple[float, ...]
    spread: tuple[float, ...]
    ranges: tuple[ChannelRange, ...] | None = None
    clamps: tuple[Clamp, ...] | None = None
    compressions: tuple[Compression, ...] | None = None


class EventRule(Frozen):
    """When one class's probabilities amount to an event."""

    on: float = Field(gt=0, le=1)  # an event may begin where the probability reaches this
    off: float = Field(gt=0, le=1)  # and lasts while it is at least this
    min_steps: PositiveInt = 1  # a shorter one is never reported
    hold_steps: NonNegativeInt = 0  # a dip below `off` of up to this many steps doesn't end it

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.off > self.on:
            raise ValueError(f"expected `off` at or below `on`, got {self.off} and {self.on}")
        return self


class Reading(Frozen):
    """How to read a data file: as a user asks, or as a model's training file was read."""

    shape: Shape | None = None
    id: tuple[str, ...] = ()
    time: tuple[str, ...] = ()
    label: str | None = None
    label_columns: tuple[str, ...] = ()  # in place of `label`: a column of 0 and 1 for each class
    label_separator: str | None = Field(None, min_length=1)  # between the labels in one cell
    next_token: bool = False  # each token's label is the token after it
    group: str | None = None
    channels: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    steps: tuple[str, ...] = ()  # a wide table's columns, if every sequence filled them
    array: str | None = None  # an archive's sequences, if their name doesn't say so
    tokens: str | None = None
    split: Split | None = None
    sheet: str | None = None
    tag: str | None = None  # the column that names each row's channel
    value: str | None = None  # and the one that holds its reading
    patterns: tuple[str, ...] | None = None  # that chose a signal file's channels
    file_names: str | None = None
    class_members: dict[str, tuple[str, ...]] | None = None  # the labels that make each class
    unlabelled: str | None = None  # the class of steps that have no label
    time_unit: TimeUnit | None = None
    rate: PositiveFloat | None = None  # steps a second, as stated
    window: PositiveInt | None = None  # the steps into which recordings are cut
    units: dict[str, str] | None = None  # by channel
    # The usual time between readings, for each channel that only some of the readings hold.
    intervals: dict[str, float] | None = None
    # These three decide only where the file itself is ambiguous.
    decimal: DecimalMark | None = None
    dates: DateOrder | None = None
    axes: Axes | None = None


class Quantization(Frozen):
    """How `tcn quantize` made this file from a float32 one, and what that cost."""

    type: Literal["int8"]
    source_version: str
    agreement: float  # the share of answers whose label stayed the same
    accuracy_change: float | None = None  # if the data had labels


class Description(Frozen):
    """What a model takes and what it answers: the facts that its graph can't tell."""

    classes: tuple[str, ...] = Field(min_length=2)
    channels: tuple[str, ...] | None = Field(None, min_length=1)
    vocabulary: tuple[str, ...] | None = Field(None, min_length=1)  # entry 0 is "unknown"
    # With thresholds, several classes can hold at once: those that reach their own.
    thresholds: tuple[float, ...] | None = None
    background: str | None = None  # the class that means "nothing is happening"
    events: dict[str, EventRule] | None = None  # for each class that raises them
    gaps: bool = False
    delay: NonNegativeInt = 0  # the later steps that a step's label waits for
    sample_rate: PositiveFloat | None = None  # steps a second, if the training data had times
    statistics: ChannelStatistics | None = None
    quantization: Quantization | None = None
    reading: Reading | None = None
    training: dict[str, JsonValue] = {}

    @property
    def predicts_next_token(self) -> bool:
        return self.reading is not None and self.reading.next_token

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if (self.channels is None) == (self.vocabulary is None):
            raise ValueError("expected either channels or a vocabulary")
        for names in (self.classes, self.channels or (), self.vocabulary or ()):
            if len(set(names)) < len(names):
                raise ValueError("a class, channel or token is named twice")
        if self.thresholds is not None and len(self.thresholds) != len(self.classes):
            raise ValueError("expected one threshold for each class")
        if not {*(self.events or ()), self.background} <= {*self.classes, None}:
            raise ValueError("the background or an event rule names no class of this model")
        if self.statistics:
            mean, spread = self.statistics.mean, self.statistics.spread
            sizes = {len(mean), len(spread), len(self.statistics.ranges or mean)}
            if sizes != {len(self.channels or ())}:
                raise ValueError("expected one mean, one spread and one range for each channel")
        return self


class ReducedTensor(Frozen):
    name: str
    reduction: Reduction


class Cuts(Frozen):
    """The tensors at which the graph divides into trunk, readout and head."""

    trunk_input: str
    reduced: tuple[ReducedTensor, ...] = Field(min_length=1)
    head_input: str
    head_output: str


class ModelSpec(Description):
    format: Literal[1, 2]
    stride: int = Field(1, ge=1, le=MOST_STRIDE)
    phase: NonNegativeInt = 0  # the step on which the first frame ends
    readout: Readout
    receptive_field: PositiveInt
    window: PositiveInt
    cuts: Cuts

    @cached_property
    def framing(self) -> Framing:
        return Framing(self.stride, self.phase)

    @model_validator(mode="after")
    def _check_timing(self) -> Self:
        if self.phase >= (1 if self.readout == "per_step" else self.stride):
            raise ValueError(
                "expected the first frame to end within a stride, or on the first step"
            )
        if self.delay and (self.readout != "per_step" or self.delay > self.receptive_field):
            raise ValueError(
                "expected a delay only for labels on steps, within the receptive field"
            )
        if self.window < self.stride:
            raise ValueError(f"expected a window of at least the stride, {self.stride}")
        return self


def readout_of(reductions: list[Reduction]) -> Readout:
    kinds = set(reductions)
    if kinds == {"none"}:
        return "per_step"
    return "last" if kinds == {"last"} else "pooled"
