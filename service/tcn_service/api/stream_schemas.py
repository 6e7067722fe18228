"""The bodies of the stream routes' requests and replies, as OpenAPI shows them."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field, SkipValidation, model_validator

from tcn_service.api.schemas import (
    LARGEST_OFFSET,
    Body,
    Count,
    LabelsThatHold,
    ProblemDetails,
    Steps,
)
from tcn_service.limits import MOST_CHUNKS, MOST_TRACE_POINTS

StreamId = Annotated[str, Field(min_length=1, max_length=128, pattern=r"^[^/\x00-\x1f\x7f]+$")]
Offset = Annotated[int, Field(ge=0, le=LARGEST_OFFSET)]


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


class ChunkRefusal(ProblemDetails):
    stream: str | None


class AppendManyReply(BaseModel):
    results: list[StreamAnswer | ChunkRefusal] = Field(description="In the order of `chunks`.")
