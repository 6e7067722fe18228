"""The bodies of requests and replies, as OpenAPI shows them.

Steps skip pydantic: the model's own reader checks them far faster, and words its errors by channel.
"""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, JsonValue, SkipValidation, model_validator

from tcn_model.spec import Reading, Readout
from tcn_service.limits import MOST_CHUNKS, MOST_TRACE_POINTS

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
StreamId = Annotated[str, Field(min_length=1, max_length=128, pattern=r"^[^/\x00-\x1f\x7f]+$")]
Offset = Annotated[int, Field(ge=0, le=LARGEST_OFFSET)]
LabelsThatHold = Annotated[
    list[str],
    Field(
        description="The classes at or above their thresholds, likeliest first. It may be empty."
    ),
]
Count = Annotated[int, Field(ge=1, le=LARGEST_OFFSET)]


class Body(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")


class PredictRequest(Body):
    sequences: SkipValidation[list[Steps]] = Field(description="They may differ in length.")
    top_k: Count | None = Field(None, description="Keep only the highest `probabilities`.")


class DataFileQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    top_k: Count | None = None


class AppendRequest(Body):
    steps: Steps
    offset: Offset | None = Field(
        None, description="The steps taken before this chunk. It makes a retry safe."
    )
    every: Count | None = Field(
        None,
        description="Adds `trace`: the answer at each multiple of this within the chunk, "
        f"at most {MOST_TRACE_POINTS} of them.",
    )


class NamedStream(Body):
    stream: StreamId


class StreamChunk(AppendRequest, NamedStream):
    pass


class AppendManyRequest(Body):
    # Each chunk is checked on its own, so that a bad one fails alone.
    chunks: list[SkipValidation[StreamChunk]] = Field(max_length=MOST_CHUNKS)


class OpenRequest(Body):
    window: Count | None = Field(None, description="A pooled model answers for this many steps.")
    hop: Count | None = Field(
        None, description="Answer only appends that reach or pass a multiple of this."
    )
    version: str | None = Field(None, description="To resume: the model's version.", max_length=64)
    offset: Offset | None = Field(None, description="To resume: the steps taken so far.")
    history: Steps | None = Field(
        None, description="To resume: exactly the last min(offset, window) steps."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_a_saved_status(cls, body: Any) -> Any:
        """The reply to `GET ?history=true` can be sent back as it is."""
        if not isinstance(body, dict):
            return body
        answer_fields = StreamStatus.model_fields.keys() - cls.model_fields.keys()
        return {name: value for name, value in body.items() if name not in answer_fields}


class Prediction(BaseModel):
    id: str | None = Field(None, description="With a data file: the sequence's id there.")
    label: str
    confidence: float
    probabilities: dict[str, float]


class MultiLabelPrediction(BaseModel):
    """From a model for which several classes can hold at once."""

    id: str | None = None
    labels: LabelsThatHold
    probabilities: dict[str, float]


class StepPredictions(BaseModel):
    """From a model that labels each step."""

    id: str | None = None
    labels: list[str] | list[LabelsThatHold]
    probabilities: dict[str, list[float]]


class PredictReply(BaseModel):
    model: str
    version: str
    predictions: list[Prediction | MultiLabelPrediction | StepPredictions]
    warnings: list[str] = Field([], description="With a data file: what may be wrong with it.")


class Trace(BaseModel):
    """The answers along the way."""

    offsets: list[int]
    labels: list[str] | list[LabelsThatHold]
    probabilities: dict[str, list[float]]


class StreamAnswer(BaseModel):
    """The batch answer on the stream's steps from `start` up to `offset`."""

    stream: str
    version: str
    start: int
    offset: int
    label: str | None = Field(None, description="Null at offset 0; absent between hops.")
    confidence: float | None = None
    labels: LabelsThatHold | None = Field(
        None, description="From a multi-label model, in place of `label` and `confidence`."
    )
    probabilities: dict[str, float] | None = None
    trace: Trace | None = None


class StreamStatus(StreamAnswer):
    window: int
    hop: int
    expires_at: datetime = Field(description="Each append renews it.")
    history: Steps | None = None


class ProblemDetails(BaseModel):
    """RFC 9457."""

    type: str
    title: str
    status: int
    detail: str = Field(description="What was expected, what came, and where.")
    expected_offset: int | None = Field(None, description="With a 409: the stream's offset.")


class ChunkRefusal(ProblemDetails):
    stream: str | None


class AppendManyReply(BaseModel):
    results: list[StreamAnswer | ChunkRefusal] = Field(description="In the order of `chunks`.")


class ModelInfo(BaseModel):
    name: str
    version: str
    classes: tuple[str, ...]
    thresholds: tuple[float, ...] | None = Field(
        description="Of a multi-label model: the probability from which each class holds."
    )
    channels: tuple[str, ...] | None
    vocabulary: tuple[str, ...] | None
    gaps: bool
    readout: Readout
    receptive_field: int
    window: int
    provider: Literal["cpu", "cuda"]
    reading: Reading | None = Field(description="How its training file was read.")
    training: dict[str, JsonValue]


class ModelList(BaseModel):
    models: list[ModelInfo]


class Health(BaseModel):
    status: Literal["ok"]
