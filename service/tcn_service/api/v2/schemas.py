"""Defines the protocol's bodies, as OpenAPI shows them."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SkipValidation,
    model_validator,
)

from tcn_service.api.wire.schemas import Count
from tcn_service.api.wire.stream_schemas import Offset, StreamId

Datatype = Literal[
    "FP32", "FP64", "FP16",
    "INT64", "INT32", "INT16", "INT8",
    "UINT64", "UINT32", "UINT16", "UINT8",
    "BYTES",
]  # fmt: skip


def _as_stream_id(sent: Any) -> Any:
    if type(sent) is int and sent >= 0:
        return str(sent) if sent else None
    if sent is None or isinstance(sent, str):
        return sent or None
    raise ValueError("expected a string, or a whole number from 0 to 2^64 - 1")


SequenceId = Annotated[
    StreamId | None, BeforeValidator(_as_stream_id, json_schema_input_type=int | str | None)
]


class Extensible(BaseModel):
    """Lets a client add fields, as the protocol does, but refuses any that would matter."""

    model_config = ConfigDict(strict=True, extra="allow")

    @model_validator(mode="after")
    def _refuse_what_cannot_be_ignored(self) -> Self:
        for name in self.__pydantic_extra__ or ():
            if name.startswith("shared_memory"):
                raise ValueError("expected tensors in the body; shared memory is not supported")
            if name.startswith("sequence"):
                raise ValueError(
                    "expected sequence_id, sequence_start or sequence_end, in the request's "
                    f"parameters, got {name!r:.60} here"
                )
        return self


class InputParameters(Extensible):
    binary_data_size: Offset | None = Field(
        None, description="In place of `data`: how many of the bytes after the JSON are its own."
    )


class Input(Extensible):
    name: Literal["sequences", "lengths"]
    shape: list[Count] = Field(max_length=8)
    datatype: Datatype
    # Once the body has been read, this may also be a flat array, or a view of binary data.
    data: SkipValidation[Any] = Field(
        None,
        description="Row-major: flat, or nested as `shape` says. `null` is a gap.",
        json_schema_extra={"type": "array", "items": {}},
    )
    parameters: InputParameters | None = None


class OutputParameters(Extensible):
    binary_data: bool | None = Field(None, description="It overrides `binary_data_output`.")
    classification: Offset = Field(
        0, description="Answer with this many `probability:index:label` strings, best first."
    )


class WantedOutput(Extensible):
    name: Literal["probabilities"]
    parameters: OutputParameters | None = None


class RequestParameters(Extensible):
    binary_data_output: bool = False
    sequence_id: SequenceId = Field(
        None, description='Append to this stream, which /v1 knows too. 0 and "" mean none.'
    )
    sequence_start: bool = Field(False, description="Begin afresh, in place of any open stream.")
    sequence_end: bool = Field(False, description="Close the stream after this chunk.")
    offset: Offset | None = Field(
        None, description="The steps taken before this chunk. It makes a retry safe."
    )
    window: Count | None = Field(
        None, description="With `sequence_start`: a pooled model answers for this many steps."
    )

    @model_validator(mode="after")
    def _check_company(self) -> Self:
        if self.window and not self.sequence_start:
            raise ValueError("expected window only with sequence_start")
        of_a_stream = self.sequence_start or self.sequence_end or self.offset is not None
        if of_a_stream and self.sequence_id is None:
            raise ValueError(
                'expected a sequence_id other than 0 or "" with sequence_start, sequence_end or '
                "offset, got none"
            )
        return self


class InferRequest(Extensible):
    inputs: list[Input] = Field(
        max_length=2,
        description="`sequences`, which is [batch, time, channels], or [batch, time] for tokens. "
        "With `lengths`, which is [batch], the sequences may be padded on the right.",
    )
    id: str | None = Field(None, max_length=4096, description="The reply repeats it.")
    outputs: list[WantedOutput] | None = Field(None, max_length=1)
    parameters: RequestParameters | None = None


class Output(BaseModel):
    name: Literal["probabilities"]
    datatype: Literal["FP32", "BYTES"]
    shape: list[int]
    data: list[float] | list[str] | None = Field(None, description="Flat, and row-major.")
    parameters: InputParameters | None = None


class ReplyParameters(BaseModel):
    """A stream's answer is the batch answer on its steps from `start` up to `offset`."""

    start: int | None = None
    offset: int | None = None
    warnings: str | None = Field(None, description="How the input is unlike the training data.")
    events: str | None = Field(None, description="A stream's new events as JSON, if they are on.")
    open_events: str | None = Field(None, description="Those under way, as JSON, if any are.")


class InferReply(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: ReplyParameters | None = None
    outputs: list[Output]


class ProtocolError(BaseModel):
    error: str = Field(description="What was expected, what came, and where.")
    expected_offset: int | None = Field(None, description="With a 409: the stream's offset.")


class ServerLive(BaseModel):
    live: bool


class ServerReady(BaseModel):
    ready: bool


class ModelReady(BaseModel):
    name: str
    ready: bool


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int] = Field(description="-1 is an axis of any size.")


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class TensorConfig(BaseModel):
    name: str
    data_type: str
    dims: list[int] = Field(description="The shape without its batch axis.")


class InputConfig(TensorConfig):
    optional: bool


class ConfigParameter(BaseModel):
    string_value: str


class ModelConfig(BaseModel):
    name: str
    platform: str
    max_batch_size: int
    input: list[InputConfig]
    output: list[TensorConfig]
    parameters: dict[str, ConfigParameter] = Field(
        description="As JSON lists, in order: `classes`, and `channels` or `vocabulary`."
    )


class IndexEntry(BaseModel):
    name: str
    version: str
    state: Literal["READY"]
