"""What a caller may ask of an answer, checked the same way in Python and over HTTP."""

from functools import partial
from typing import Annotated, Any, TypedDict

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from tcn_model.errors import InputError, describe_fields
from tcn_model.explaining.explanation import Focus
from tcn_model.spec import Frozen
from tcn_model.streams.events import EventOptions


def _switch_or(kind: type[BaseModel], given: Any) -> Any:
    """Left to a union, one mistake would be reported once for each of its members."""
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
_Steps = Annotated[int, Field(ge=1, le=2**53)]
EventsOption = Annotated[
    EventOptions | bool | None,
    BeforeValidator(partial(_switch_or, EventOptions)),
    Field(description="Off, on, or on with other rules. By default, on if the model has rules."),
]
ExplainOption = Annotated[
    Focus | bool | None,
    BeforeValidator(partial(_switch_or, Focus)),
    Field(description="Adds `explanation`: the evidence for a label, along time and by channel."),
]


class Options(Frozen):
    """`window` and `hop` are those of the stream whose events are wanted."""

    min_confidence: MinConfidence | None = None
    sample_rate: SampleRate | None = None
    events: EventsOption = None
    window: _Steps | None = Field(None, description="For a pooled model's events, as in a stream.")
    hop: _Steps | None = Field(None, description="Steps between the answers that events come from.")
    explain: ExplainOption = None

    @property
    def focus(self) -> Focus | None:
        """What to explain, if anything."""
        return Focus() if self.explain is True else self.explain or None


class StreamKeywords(TypedDict, total=False):
    min_confidence: float | None
    sample_rate: float | None
    events: EventOptions | dict[str, Any] | bool | None
    hop: int | None


class PredictKeywords(StreamKeywords, total=False):
    window: int | None
    explain: Focus | dict[str, Any] | bool | None


_DEFAULTS = Options()


def check_options(given: StreamKeywords | PredictKeywords) -> Options:
    if not given:
        return _DEFAULTS
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        raise InputError(describe_fields(error)) from None
