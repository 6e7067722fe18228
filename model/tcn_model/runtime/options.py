"""What a caller may ask of an answer, checked the same way in Python and over HTTP."""

from functools import partial
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, PositiveInt, ValidationError

from tcn_model.errors import InputError, describe_fields
from tcn_model.runtime.events import EventOptions
from tcn_model.runtime.explanation import Focus
from tcn_model.spec import Frozen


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
    min_confidence: MinConfidence | None = None
    sample_rate: SampleRate | None = None
    events: EventsOption = None
    hop: PositiveInt | None = None
    explain: ExplainOption = None


_DEFAULTS = Options()


def check_options(**given: Any) -> Options:
    if not (given := {name: value for name, value in given.items() if value is not None}):
        return _DEFAULTS
    try:
        return Options(**given)
    except ValidationError as error:
        raise InputError(describe_fields(error)) from None
