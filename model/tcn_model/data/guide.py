"""What a reader knows about a file before it opens it."""

import csv
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tcn_model.data.names import are_unnamed, finder, numbered_channels
from tcn_model.data.time.lengths import Length
from tcn_model.spec import DateOrder, DecimalMark, Description, ModelSpec, Reading, TimeUnit


@dataclass(frozen=True, kw_only=True)
class Guide:
    """The options that a user chose, and what a model or an earlier file says to expect."""

    chosen: Reading = field(default_factory=Reading)  # by the user: these columns must be there
    known: Reading = field(default_factory=Reading)  # from a model, or from the first of several
    width: int | None = None  # the number of channels expected; 0 for tokens
    picked: tuple[str, ...] = ()  # the columns that channels with no names were taken from
    classes: tuple[str, ...] = ()
    vocabulary: tuple[str, ...] = ()
    multi_label: bool = False  # so that a file that happens to have one label a row is read alike
    with_labels: bool = True
    is_recording: bool = False  # the file is one sequence, unless it has ids, and labelled apart
    label_files: tuple[Path, ...] = ()
    window: Length | None = None  # as asked; a model's is in `known`
    sample_rate: float | None = None  # a model's
    is_by_step: bool = False  # each step is answered: by a per-step model, or as a stream
    encoding: str = "utf-8"
    array: str | None = None

    def for_model(self, model: Description) -> Guide:
        guide = self.expecting(model.reading or Reading(), model.channels or ())
        return replace(
            guide,
            classes=model.classes,
            vocabulary=model.vocabulary or (),
            multi_label=model.thresholds is not None,
            sample_rate=model.sample_rate,
            is_by_step=self.is_by_step
            or (isinstance(model, ModelSpec) and model.readout == "per_step"),
        )

    def expecting(self, reading: Reading, channels: tuple[str, ...]) -> Guide:
        named = () if are_unnamed(channels) else channels
        known = reading.model_copy(update={"channels": named})
        return replace(self, known=known, width=len(channels), picked=reading.channels)

    def stated_names(self) -> list[str]:
        names = [
            name
            for one in (self.chosen, self.known)
            for name in (*one.id, *one.time, *one.channels, one.label, one.tokens, one.group)
        ]
        names += [self.chosen.tag, self.chosen.value, self.known.tag, self.known.value]
        names += [*self.known.label_columns, *split_names(self.chosen_labels)]
        return [name for name in names if name]

    def ignored_among(self, names: Iterable[str]) -> set[str]:
        if not self.chosen.ignore and not self.known.ignore:
            return set()
        find = finder(names)
        remembered = set(map(find, self.known.ignore)) - set(map(find, self.stated_names()))
        return set(filter(None, [*map(find, self.chosen.ignore), *remembered]))

    @property
    def overrules_names(self) -> bool:
        """Whether options choose the columns for expected channels that have no real names."""
        if not self.width or self.known.channels:
            return False
        ignored = self.chosen.ignore
        ignores_one = ignored and any(map(finder(ignored), numbered_channels(self.width)))
        return bool(self.chosen.channels or ignores_one)

    def channels_named_in(self, find: Callable[[str], str | None]) -> tuple[str, ...]:
        """Give the expected channels, if a header uses any of their names, and so needs all."""
        expected = self.known.channels or numbered_channels(self.width or 0)
        return expected if any(map(find, expected)) and not self.overrules_names else ()

    @property
    def chosen_labels(self) -> tuple[str, ...]:
        """What each --label says: a column's name, or several with commas."""
        return self.chosen.label_columns or tuple(filter(None, [self.chosen.label]))

    @property
    def has_model(self) -> bool:
        return bool(self.classes)

    @property
    def is_first(self) -> bool:
        """Whether no model and no earlier file says what to expect."""
        return self.width is None

    @property
    def expects_tokens(self) -> bool:
        return self.width == 0 or self.chosen.split is not None or self.next_token

    @property
    def next_token(self) -> bool:
        return self.chosen.next_token or self.known.next_token

    @property
    def label_separator(self) -> str | None:
        return self.chosen.label_separator or self.known.label_separator

    @property
    def class_members(self) -> Mapping[str, Sequence[str]]:
        return self.chosen.class_members or self.known.class_members or {}

    @property
    def takes_annotations(self) -> bool:
        return self.with_labels and not self.is_recording

    @property
    def time_unit(self) -> TimeUnit | None:
        return self.chosen.time_unit or self.known.time_unit

    @property
    def decimal(self) -> DecimalMark | None:
        return self.chosen.decimal or self.known.decimal

    @property
    def dates(self) -> DateOrder | None:
        return self.chosen.dates or self.known.dates


def split_names(options: Iterable[str]) -> tuple[str, ...]:
    """Split a repeated option's values into names, which may have commas between them as in CSV."""
    return tuple(name.strip() for names in csv.reader(options) for name in names)
