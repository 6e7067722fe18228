"""The bodies of requests and replies, as OpenAPI shows them.

Steps skip pydantic: the model's own reader checks them far faster, and words its errors by channel.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, SkipValidation

from tcn_model.answers.options import Options
from tcn_model.spec import ChannelStatistics, EventRule, Quantization, Reading, Readout
from tcn_model.streams.checks import InputWarning
from tcn_model.streams.events import Event

LARGEST_OFFSET = 2**53  # JavaScript counts no higher

Value = float | None
Steps = Annotated[
    SkipValidation[list[list[Value]] | list[Value] | list[dict[str, Value]] | list[str]],
    Field(
        description="Steps, oldest first. A step is a list of channel values, or an object keyed "
        "by channel name. With one channel it may be a number; for a token model it is a string. "
        "`null` is a gap."
    ),
]
LabelsThatHold = Annotated[
    list[str],
    Field(
        description="The classes at or above their thresholds, likeliest first. It may be empty."
    ),
]
Count = Annotated[int, Field(ge=1, le=LARGEST_OFFSET)]
InputWarnings = Annotated[
    list[InputWarning],
    Field(description="How the input is unlike the training data. Left out when it isn't."),
]
Events = Annotated[
    list[Event], Field(description="Those that became known in these steps, if events are on.")
]


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class PredictOptions(Body, Options):
    top_k: Count | None = Field(None, description="Keep only the highest `probabilities`.")
    every: Count | None = Field(
        None, description="Of a model that labels each step: keep the last of each so many steps."
    )


class Sequences(BaseModel):
    model_config = Body.model_config  # as a Body, its field would follow the options

    sequences: SkipValidation[list[Steps]] = Field(description="They may differ in length.")


class PredictRequest(PredictOptions, Sequences):
    pass


class Explanation(BaseModel):
    """Evidence adds up to `log_odds - blank_log_odds`. What is negative is against the label."""

    label: str
    step: int | None = Field(None, description="Of a model that labels each step: which answer.")
    log_odds: float
    blank_log_odds: float = Field(description="Were each channel at its training mean throughout.")
    edges: list[int] = Field(description="Stretch i covers steps `edges[i]` up to `edges[i + 1]`.")
    by_time: list[float] = Field(description="For each stretch.")
    by_channel: dict[str, float] = Field({}, description="Left out for a token model.")
    evidence: dict[str, list[float]] = Field({}, description="For each channel and stretch.")


@dataclass(frozen=True)
class TimedEvent(Event):
    """An event in a data file that has times."""

    start_time: float
    end_time: float | None


class _Answer(BaseModel):
    id: str | None = Field(None, description="With a data file: the sequence's id there.")
    start: int | None = Field(None, description="If it was cut from a recording: its first step.")
    end: int | None = None
    start_time: float | None = Field(None, description="If the file has times. Unix, for dates.")
    end_time: float | None = None
    warnings: InputWarnings = Field(default_factory=list)
    events: list[TimedEvent | Event] = Field(default_factory=list, description="If they are on.")
    explanation: Explanation | None = None


class Prediction(_Answer):
    label: str | None = Field(description="Null if `confidence` is below `min_confidence`.")
    confidence: float
    probabilities: dict[str, float]


class MultiLabelPrediction(_Answer):
    """The answer of a model for which several classes can hold at once."""

    labels: LabelsThatHold
    probabilities: dict[str, float]


class StepPredictions(_Answer):
    """The answers of a model that labels each step."""

    steps: list[int] | None = Field(None, description="With `every`: whose answers these are.")
    labels: list[str | None] | list[LabelsThatHold]
    probabilities: dict[str, list[float]]
    times: list[float] | None = Field(None, description="Each step's, if the file has times.")


class PredictReply(BaseModel):
    model: str
    version: str
    predictions: list[Prediction | MultiLabelPrediction | StepPredictions]
    warnings: list[str] = Field(
        default_factory=list, description="With a data file: what may be wrong with it."
    )


class ProblemDetails(BaseModel):
    """Why a request was refused, in the form of RFC 9457."""

    type: str
    title: str
    status: int
    detail: str = Field(description="What was expected, what came, and where.")
    expected_offset: int | None = Field(None, description="With a 409: the stream's offset.")


class ModelInfo(BaseModel):
    name: str
    version: str
    classes: tuple[str, ...]
    thresholds: tuple[float, ...] | None = Field(
        description="Of a multi-label model: the probability from which each class holds."
    )
    channels: tuple[str, ...] | None
    vocabulary: tuple[str, ...] | None
    background: str | None = Field(description="The class that means that nothing is happening.")
    events: dict[str, EventRule] | None = Field(description="For each class that raises them.")
    gaps: bool
    sample_rate: float | None = Field(description="Steps a second, if the training data had times.")
    statistics: ChannelStatistics | None
    quantization: Quantization | None = Field(description="Set if the model is int8.")
    readout: Readout
    stride: int = Field(1, description="The steps in a frame. An answer changes once a frame.")
    delay: int = Field(0, description="The later steps that a step's label waits for.")
    receptive_field: int
    window: int
    provider: Literal["cpu", "cuda"]
    reading: Reading | None = Field(description="How its training file was read.")
    training: dict[str, JsonValue]


class ModelList(BaseModel):
    models: list[ModelInfo]


class Health(BaseModel):
    status: Literal["ok"]
