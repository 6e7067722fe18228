"""What an event is, and which rules raise it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, model_validator, with_config

from tcn_model.errors import InputError
from tcn_model.spec import Description, EventRule, Frozen

MOST_EVENTS = 10_000  # from one chunk of a stream

_Threshold = Annotated[float, Field(gt=0, le=1, strict=True)]
_Count = Annotated[int, Field(ge=0, le=2**53, strict=True)]
_PLAIN_RULE = EventRule(on=0.8, off=0.5)


class EventOptions(Frozen):
    """Overrides of a model's event rules. Each applies to every class that raises events."""

    classes: tuple[str, ...] | None = Field(None, min_length=1)
    on: _Threshold | None = None
    off: _Threshold | None = None
    min_steps: _Count | None = Field(None, ge=1)
    hold_steps: _Count | None = None

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.on and self.off and self.off > self.on:
            raise ValueError(f"expected `off` at or below `on`, got {self.off} and {self.on}")
        return self

    def applied_to(self, rule: EventRule) -> EventRule:
        """A threshold that is given alone pushes the other one along, to keep their order."""
        on = self.on or max(rule.on, self.off or 0)
        thresholds = {"on": on, "off": self.off or min(rule.off, on)}
        given = self.model_dump(exclude={"classes"}, exclude_none=True)
        return rule.model_copy(update=given | thresholds)


@dataclass(frozen=True)
class Event:
    """News of an event that covers steps `start` up to `end`, known at the stream's `offset`."""

    type: Literal["start", "end"]
    label: str
    start: int
    end: int | None
    offset: int
    peak: float


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class OpenEvent:
    """An event that is under way or, until it is `confirmed`, still too short to report."""

    label: str
    start: _Count
    peak: Annotated[float, Field(ge=0, le=1.001)]  # rounding can carry a probability past 1
    confirmed: bool
    below_since: _Count | None = None  # the first step of the dip that it is in


OpenEvents = tuple[OpenEvent, ...]  # all of a detector's state, in the order of the classes


def cut_short(state: OpenEvents, offset: int) -> list[Event]:
    """End the events under way, where a stream's history breaks off. The state is then empty."""
    return [
        Event("end", event.label, event.start, event.below_since or offset, offset, event.peak)
        for event in state
        if event.confirmed
    ]


def choose_rules(model: Description, options: EventOptions) -> dict[str, EventRule]:
    labels = options.classes or usual_classes(model)
    if unknown := sorted(set(labels).difference(model.classes)):
        raise InputError(
            f"events.classes: expected some of {listed(model.classes)}, got {listed(unknown)}"
        )
    return {label: options.applied_to(usual_rule(model, label)) for label in labels}


def usual_classes(model: Description) -> Sequence[str]:
    if model.events:
        return list(model.events)
    if model.predicts_next_token:
        raise InputError("events: expected `classes`, since this model predicts the next token")
    return [label for label in model.classes if label != model.background]


def usual_rule(model: Description, label: str) -> EventRule:
    if model.events and label in model.events:
        return model.events[label]
    if model.thresholds is None:
        return _PLAIN_RULE
    on = min(max(model.thresholds[model.classes.index(label)], 0.01), 1)
    return EventRule(on=on, off=on * _PLAIN_RULE.off / _PLAIN_RULE.on)


def listed(labels: Iterable[str]) -> str:
    names = [repr(label[:40]) for label in labels]
    return ", ".join(names[:10] + ["..."] * (len(names) > 10))
