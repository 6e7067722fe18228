"""The bodies of the stream routes' requests and replies, as OpenAPI shows them."""

from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, Field, SkipValidation, model_validator

from tcn_model.streams.append import Hole, HoleChoice
from tcn_model.streams.events import Event, OpenEvent
from tcn_model.streams.options import EventsOption, StreamOptions
from tcn_service.api.wire.schemas import (
    LARGEST_OFFSET,
    Body,
    Count,
    Events,
    InputWarnings,
    LabelsThatHold,
    ProblemDetails,
    Steps,
)
from tcn_service.limits import (
    MOST_CHUNKS,
    MOST_OPENINGS,
    MOST_RECENT_EVENTS,
    MOST_REFUSALS,
    MOST_TRACE_POINTS,
)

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
    hole: HoleChoice | None = Field(
        None,
        description="Allows an `offset` ahead of the stream's: the steps between were lost. They "
        "are taken as gaps, or the stream's history restarts; `auto` chooses.",
    )


class NamedStream(Body):
    stream: StreamId


class StreamChunk(AppendRequest, NamedStream):
    pass


class AppendManyRequest(Body):
    # Each chunk is checked on its own, so that a bad one fails alone.
    chunks: list[SkipValidation[StreamChunk]] = Field(max_length=MOST_CHUNKS)


class OpenRequest(Body, StreamOptions):
    """With `hop`, only appends that reach or pass a multiple of it are answered."""

    version: str | None = Field(None, description="To resume: the model's version.", max_length=64)
    start: Offset | None = Field(
        None, description="To resume: the offset of `history`'s first step."
    )
    offset: Offset | None = Field(None, description="To resume: the steps taken so far.")
    history: Steps | None = Field(
        None,
        description="To resume: the steps from `start` up to `offset`. Without `start`, exactly "
        "the last min(offset, window).",
    )
    open_events: list[OpenEvent] | None = Field(
        None, description="To resume: those of the last reply."
    )

    @model_validator(mode="before")
    @classmethod
    def _accept_a_saved_status(cls, body: Any) -> Any:
        """The reply to `GET ?history=true` can be sent back as it is."""
        if not isinstance(body, dict):
            return body
        status_fields = StreamStatus.model_fields.keys() - cls.model_fields.keys()
        fields = {name: value for name, value in body.items() if name not in status_fields}
        if body.get("is_default_window") is True:
            fields.pop("window", None)
        return {"events": body.get("event_options")} | fields


class StreamOpening(OpenRequest, NamedStream):
    pass


class OpenManyRequest(Body):
    streams: list[SkipValidation[StreamOpening]] = Field(max_length=MOST_OPENINGS)


class Trace(BaseModel):
    """The answers along the way."""

    offsets: list[int]
    labels: list[str | None] | list[LabelsThatHold]
    probabilities: dict[str, list[float]]


class _Standing(BaseModel):
    stream: str
    version: str
    start: int
    offset: int
    step: int | None = Field(None, description="From a model with a `delay`: whose answer it is.")
    label: str | None = Field(
        None, description="Null at offset 0, and below `min_confidence`; absent between hops."
    )
    confidence: float | None = None
    labels: LabelsThatHold | None = Field(
        None, description="From a multi-label model, in place of `label` and `confidence`."
    )
    warnings: InputWarnings = Field(default_factory=list)
    open_events: list[OpenEvent] = Field(
        default_factory=list,
        description="Events that are under way, or not yet long enough. Left out if none.",
    )


class StreamAnswer(_Standing):
    """The batch answer on the stream's steps from `start` up to `offset`."""

    probabilities: dict[str, float] | None = None
    events: Events = Field(default_factory=list)
    hole: Hole | None = None
    trace: Trace | None = None


class StreamStatus(_Standing):
    probabilities: dict[str, float] | None = None
    recent_events: list[Event] = Field(
        [], description=f"If events are on: the last {MOST_RECENT_EVENTS}, at most."
    )
    recent_events_since: int | None = Field(
        None, description="`recent_events` has every event whose `offset` is above this."
    )
    channels: tuple[str, ...] | None = Field(description="Those of the stream's own version.")
    window: int
    is_default_window: bool = Field(description="If so, a move gives it the new version's.")
    hop: int
    event_options: EventsOption = Field(None, description="The `events` that it was opened with.")
    min_confidence: float | None = None
    sample_rate: float | None = None
    expires_at: datetime = Field(description="Each append renews it.")
    history: Steps | None = None


class OpenedStream(StreamStatus):
    created: bool = Field(description="False if it was open already, and agrees.")


class ListedStream(_Standing):
    """Its label is the last one that was worked out."""

    detail: str | None = Field(None, description="Why it has no label, if its version won't load.")
    idle_seconds: float = Field(description="Since its last step, or since it was opened.")
    expires_at: datetime


class ChunkRefusal(ProblemDetails):
    stream: str | None


class AppendManyReply(BaseModel):
    results: list[StreamAnswer | ChunkRefusal] = Field(description="In the order of `chunks`.")


class OpenManyReply(BaseModel):
    results: list[OpenedStream | ChunkRefusal] = Field(description="In the order of `streams`.")


class StreamList(BaseModel):
    streams: list[ListedStream] = Field(description="In the order of their ids.")
    next_cursor: str | None = Field(description="The next page's `cursor`; null on the last page.")


class MoveAllReply(BaseModel):
    version: str
    moved: int
    refused: int = Field(description="Streams that stay on their version.")
    refusals: list[ChunkRefusal] = Field(description=f"The first {MOST_REFUSALS} of those.")
