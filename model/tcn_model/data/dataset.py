"""Sequences with their labels, however they were stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tcn_model.arrays import Array, Steps
from tcn_model.data.labels.classes import Labels
from tcn_model.data.names import are_unnamed, find_channels, match_channels, numbered_channels
from tcn_model.data.time.clock import Clock
from tcn_model.errors import DataError
from tcn_model.spec import Description, Reading

Span = tuple[int, int, int]  # a sequence's index, a start and an end


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """The sequences of one or more files, with their labels and how they were read."""

    name: str
    sequences: list[Steps]  # NaN is a gap
    ids: list[str]
    locate: Callable[[int, int], str]  # a sequence's step, as a place in its file
    channels: tuple[str, ...] = ()
    vocabulary: tuple[str, ...] | None = None  # with one, the sequences are indices into it
    labels: Labels | None = None
    why_unlabelled: str = "it has no labels"
    groups: Array | None = None  # each sequence's subject or machine, as an index into the names
    group_names: tuple[str, ...] = ()
    labels_at_instants: bool = False  # so each belongs to one step, and not to a stretch
    clocks: list[Clock] | None = None  # each sequence's
    sample_rate: float | None = None  # steps a second, where the file's times have a known unit
    missing_steps: int = 0  # for which no reading came
    first_steps: Array | None = None  # if sequences were cut from recordings, where each starts
    reading: Reading = field(default_factory=Reading)
    notes: tuple[str, ...] = ()  # how the file was understood
    warnings: tuple[str, ...] = ()  # what may be wrong with its content

    def require_labels(self) -> Labels:
        if self.labels is None:
            raise DataError(f"{self.name}: expected labelled data, but {self.why_unlabelled}")
        return self.labels

    def labels_by_step(self) -> Labels:
        labels = self.require_labels()
        if labels.per_step:
            return labels
        return Labels(labels.names, np.repeat(labels.codes, self.lengths(), axis=0), per_step=True)

    def pieces(self, spans: Sequence[Span]) -> Dataset:
        """Make a dataset of these stretches, each a sequence's index, a start and an end."""
        lengths = self.lengths()
        owners, starts, ends = np.array(spans, np.int64).reshape(-1, 3).T
        if not ((starts >= 0) & (starts < ends) & (ends <= np.take(lengths, owners))).all():
            raise ValueError("expected stretches that hold steps, and lie within their sequences")
        labels = self.labels
        if labels and labels.per_step:
            rows = zip(*(self.bounds()[owners] + [starts, ends]).tolist(), strict=True)
            labels = replace(labels, codes=np.concatenate([labels.codes[a:b] for a, b in rows]))
        elif labels:
            labels = labels.select(owners)
        return replace(
            self,
            sequences=[self.sequences[index][start:end] for index, start, end in spans],
            ids=[
                self.ids[index] + ("" if end - start == lengths[index] else f"[{start}:{end}]")
                for index, start, end in spans
            ],
            locate=lambda piece, step: self.locate(int(owners[piece]), int(starts[piece]) + step),
            labels=labels,
            groups=None if self.groups is None else self.groups[owners],
            clocks=self.clocks and [self.clocks[at].part(start, end) for at, start, end in spans],
            first_steps=None,
        )

    def whole(self, indices: Sequence[int]) -> Dataset:
        """Make a dataset of these sequences."""
        lengths = self.lengths()
        return self.pieces([(index, 0, lengths[index]) for index in indices])

    def only_labelled(self) -> Dataset:
        """Leave out the sequences that have no label, of those that are labelled whole."""
        is_labelled = self.require_labels().is_labelled()
        if is_labelled.all() or not is_labelled.any():
            return self
        note = f"Left out {np.count_nonzero(~is_labelled):,} sequences that have no label."
        return replace(self.whole(np.flatnonzero(is_labelled).tolist()), notes=(*self.notes, note))

    def with_unlabelled_as(self, name: str) -> Dataset:
        """Put the steps that have no label in this class, which may be a new one."""
        labels = self.require_labels()
        names = tuple(dict.fromkeys([*labels.names, name]))
        codes = np.where(labels.is_labelled(), labels.codes, np.int32(names.index(name)))
        return replace(
            self,
            labels=Labels(names, codes, per_step=True),
            labels_at_instants=False,
            reading=self.reading.model_copy(update={"unlabelled": name}),
        )

    @property
    def tells_times(self) -> bool:
        """Whether its files have times, or a user has stated their rate."""
        scales = {clock.scale for clock in self.clocks or ()}
        return bool(scales) and scales.isdisjoint({"assumed", "unsure"})

    def lengths(self) -> list[int]:
        return [len(steps) for steps in self.sequences]

    def bounds(self) -> Array:
        """Give the step at which each sequence starts, if laid end to end, and then the end."""
        return np.cumsum([0, *self.lengths()])

    def locate_end_to_end(self, step: int) -> str:
        bounds = self.bounds()
        sequence = int(np.searchsorted(bounds, step, "right")) - 1
        return self.locate(sequence, int(step - bounds[sequence]))

    def gap_count(self) -> int:
        return sum(int(np.isnan(steps).sum()) for steps in self.sequences)

    def as_input_of(self, model: Description) -> list[Steps]:
        """Give the sequences in the model's channel order or token ids, if it can take them."""
        if model.vocabulary:
            return self.with_token_ids({token: id_ for id_, token in enumerate(model.vocabulary)})
        matched = self.matched_to(model.channels or ())
        if not model.gaps:
            for index, steps in enumerate(matched.sequences):
                if np.isnan(steps.min()):
                    step, channel = np.argwhere(np.isnan(steps))[0]
                    raise DataError(
                        f"{self.locate(index, step)}: {matched.channels[channel]!r} has a gap, "
                        "and the model was trained without gaps (see `tcn train --allow-gaps`)"
                    )
        return matched.sequences

    def matched_to(self, wanted: tuple[str, ...]) -> Dataset:
        """Put the channels in the wanted order, and drop any others."""
        if self.vocabulary is not None:
            raise DataError(f"{self.name}: expected {len(wanted)} numeric channels, got tokens")
        if self.channels == wanted:
            return self
        return self._arranged(match_channels(self.channels, wanted, self.name), wanted)

    def with_only(self, channels: tuple[str, ...]) -> Dataset:
        return self._arranged(find_channels(self.channels, channels, self.name), channels)

    def _arranged(self, order: list[int], channels: tuple[str, ...]) -> Dataset:
        if order == list(range(len(self.channels))):
            return self
        sequences = [steps[:, order] for steps in self.sequences]
        # Made-up names alone wouldn't tell a model that its training file had more channels.
        picked = channels if are_unnamed(channels) else ()
        reading = self.reading.model_copy(update={"channels": picked})
        return replace(self, sequences=sequences, channels=channels, reading=reading)

    def with_token_ids(self, id_of: Mapping[str, int]) -> list[Steps]:
        """Recode the sequences with these ids. A token that has none gets 0."""
        if self.vocabulary is None:
            raise DataError(f"{self.name}: expected tokens, got numbers; see --tokens")
        recode = np.array([id_of.get(token, 0) for token in self.vocabulary], np.int64)
        return [recode[steps] for steps in self.sequences]


def one_for_each_place(
    name: str, sequences: list[Steps], places: list[str], labels: list[str] | None
) -> Dataset:
    """Make a dataset from a format that has no names for its sequences or channels."""
    if not sequences:
        raise DataError(f"{name}: it holds no sequences")
    width = sequences[0].shape[1]
    for steps, place in zip(sequences, places, strict=True):
        if steps.shape[1] != width:
            raise DataError(f"{place}: expected {width} channels, as before, got {steps.shape[1]}")
    return Dataset(
        name=name,
        sequences=sequences,
        ids=[str(index) for index in range(len(sequences))],
        locate=lambda sequence, step: f"{places[sequence]}, step {step + 1}",
        channels=numbered_channels(width),
        labels=None if labels is None else Labels.of(labels),
    )
