"""The options that override a model's event rules."""

from typing import Annotated, Any

from pydantic import ValidationError
from typer import Option

from tcn_model.cli.options import with_options
from tcn_model.errors import InputError, describe_fields
from tcn_model.streams.events import EventOptions


def _option(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Event rules (the model's own by default)")


def make_event_options(
    event_classes: Annotated[
        list[str] | None, _option("A class that raises events; repeat for more.", "--event-class")
    ] = None,
    on: Annotated[float | None, _option("The probability at which an event begins.")] = None,
    off: Annotated[float | None, _option("The probability below which it ends.")] = None,
    min_steps: Annotated[int | None, _option("The shortest event that is reported.")] = None,
    hold_steps: Annotated[int | None, _option("The longest dip that doesn't end one.")] = None,
) -> EventOptions | None:
    classes = tuple(event_classes) if event_classes else None
    try:
        options = EventOptions(
            classes=classes, on=on, off=off, min_steps=min_steps, hold_steps=hold_steps
        )
    except ValidationError as error:
        raise InputError(f"event rules: {describe_fields(error)}") from None
    return None if options == EventOptions() else options


with_event_options = with_options("event_options", make_event_options)
