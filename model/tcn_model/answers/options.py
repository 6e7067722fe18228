"""What a caller may ask of a batch's answers, checked the same way in Python and over HTTP."""

from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from tcn_model.errors import InputError, describe_fields
from tcn_model.explaining.explanation import Focus
from tcn_model.spec import ModelSpec
from tcn_model.streams.options import StreamKeywords, StreamOptions, switch_or

ExplainOption = Annotated[
    Focus | bool | None,
    BeforeValidator(partial(switch_or, Focus)),
    Field(description="Adds `explanation`: the evidence for a label, along time and by channel."),
]


class Options(StreamOptions):
    """`window` and `hop` are those of the stream whose events are wanted."""

    explain: ExplainOption = None

    @property
    def focus(self) -> Focus | None:
        """What to explain, if anything."""
        return Focus() if self.explain is True else self.explain or None


class PredictKeywords(StreamKeywords, total=False):
    window: int | None
    explain: Focus | dict[str, Any] | bool | None


_DEFAULTS = Options()


def check_options(given: Mapping[str, Any]) -> Options:
    if not given:
        return _DEFAULTS
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        raise InputError(describe_fields(error)) from None


def kept_steps(spec: ModelSpec, every: int | None) -> slice:
    """Choose the rows that `every` keeps, which are those of a stream's trace."""
    if every and spec.readout != "per_step":
        raise InputError("every: expected none, since this model labels whole sequences")
    return slice(every - 1, None, every) if every else slice(0, None, 1)
