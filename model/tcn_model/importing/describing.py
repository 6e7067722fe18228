"""Fits the user's options to a source, as a model's description."""

from typing import TypeVar

from pydantic import ValidationError

from tcn_model.data.names import numbered_channels
from tcn_model.errors import InputError, describe_fields
from tcn_model.importing.ending import Ending
from tcn_model.importing.options import Options
from tcn_model.importing.source import Source
from tcn_model.spec import ChannelStatistics, Description

Value = TypeVar("Value")
_EVEN_ODDS = 0.5


def describe(source: Source, ending: Ending, options: Options) -> Description:
    channels, classes = source.signals[0].width, 2 if ending.binary else source.output.width
    statistics = thresholds = None
    if options.mean or options.std:
        statistics = ChannelStatistics(
            mean=_for_each(channels, "--mean", options.mean or (0,)),
            spread=_for_each(channels, "--std", options.std or (1,)),
        )
    if ending.multi_label:
        thresholds = _for_each(classes, "--thresholds", options.thresholds or (_EVEN_ODDS,))
    class_names = options.classes or tuple(map(str, range(classes)))
    try:
        return Description(
            classes=_exactly(classes, "--classes", class_names),
            channels=_exactly(
                channels, "--channels", options.channels or numbered_channels(channels)
            ),
            thresholds=thresholds,
            statistics=statistics,
            training={"imported_from": source.form},
        )
    except ValidationError as error:
        raise InputError(describe_fields(error)) from None


def _for_each(count: int, option: str, values: tuple[float, ...]) -> tuple[float, ...]:
    return _exactly(count, option, values * count if len(values) == 1 else values)


def _exactly(count: int, option: str, values: tuple[Value, ...]) -> tuple[Value, ...]:
    if len(values) != count:
        raise InputError(f"{option}: expected {count} for this network, got {len(values)}")
    return values
