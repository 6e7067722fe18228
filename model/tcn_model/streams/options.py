"""What a caller may ask of a stream, checked the same way in Python and over HTTP."""

from functools import partial
from typing import Annotated, Any, TypedDict

from pydantic import BaseModel, BeforeValidator, Field

from tcn_model.spec import Frozen
from tcn_model.streams.events import EventOptions

LARGEST_OFFSET = 2**53  # JavaScript counts no higher


def switch_or(kind: type[BaseModel], given: Any) -> Any:
    """Take true, false or a `kind`. A union would report one mistake once for each member."""
    if isinstance(given, dict):
        return kind.model_validate(given)
    if given is None or isinstance(given, bool | kind):
        return given
    raise ValueError(
        f"expected true, false, or an object with any of {', '.join(kind.model_fields)}"
    )


MinConfidence = Annotated[
    float,
    Field(
        ge=0,
        le=1,
        description="Below this, the label is null. From a multi-label model, a class below it is "
        "left out of `labels`.",
    ),
]
SampleRate = Annotated[
    float,
    Field(
        gt=0,
        allow_inf_nan=False,
        description="Steps a second. Answers carry a warning if the model was trained at another.",
    ),
]
Count = Annotated[int, Field(ge=1, le=LARGEST_OFFSET)]
EventsOption = Annotated[
    EventOptions | bool | None,
    BeforeValidator(partial(switch_or, EventOptions)),
    Field(description="Off, on, or on with other rules. By default, on if the model has rules."),
]


class StreamOptions(Frozen):
    """They are kept as they were stated, so that they mean the same on another version."""

    window: Count | None = Field(None, description="A pooled model answers for this many steps.")
    hop: Count | None = Field(None, description="The steps from one answer to the next.")
    events: EventsOption = None
    min_confidence: MinConfidence | None = None
    sample_rate: SampleRate | None = None


class StreamKeywords(TypedDict, total=False):
    """`StreamOptions`, for a type checker to hold keyword arguments to."""

    hop: int | None
    events: EventOptions | dict[str, Any] | bool | None
    min_confidence: float | None
    sample_rate: float | None
