"""Reads FASTA and plain text as sequences of tokens."""

from collections.abc import Sequence

import numpy as np

from tcn_model.arrays import Steps
from tcn_model.data.dataset import Dataset
from tcn_model.data.guide import Guide
from tcn_model.data.labels.classes import Labels
from tcn_model.data.source import Source
from tcn_model.errors import DataError
from tcn_model.spec import Reading, Split


def split_text(text: str, split: Split) -> Sequence[str]:
    return text.split() if split == "words" else text.strip()


def split_texts(texts: Sequence[str], guide: Guide) -> tuple[list[Steps], tuple[str, ...], Split]:
    """Give each text's token ids, their vocabulary, and how the texts were split."""
    spaced = any(len(text.split(maxsplit=1)) > 1 for text in texts)
    split = guide.chosen.split or guide.known.split or ("words" if spaced else "characters")
    id_of: dict[str, int] = {}
    sequences = []
    for text in texts:
        tokens = split_text(text, split)
        sequences.append(np.array([id_of.setdefault(one, len(id_of)) for one in tokens], np.int64))
    return sequences, tuple(id_of), split


def read_fasta(source: Source, guide: Guide) -> Dataset:
    """Read sequences that each have a `>` line with their id, and then lines of letters."""
    places, ids = [], []
    letters: list[list[str]] = []
    for place, line in source.placed_lines(comments=("#", "%", "//", "```")):
        if line.startswith(">"):
            places.append(place)
            ids.append("".join(line[1:].split()[:1]))
            letters.append([])
        else:
            letters[-1].append(line)
    if [] in letters:
        raise DataError(f"{places[letters.index([])]}: the sequence has no letters")
    sequences, vocabulary, split = split_texts(list(map("".join, letters)), guide)
    return Dataset(
        name=source.name,
        sequences=sequences,
        ids=ids,
        locate=lambda sequence, _: places[sequence],
        vocabulary=vocabulary,
        why_unlabelled="FASTA has no labels; put each class's files in a folder of its own",
        reading=Reading(split=split),
    )


def read_plain_text(source: Source, guide: Guide) -> Dataset:
    """Read a sequence from each line, with any label in front of a tab; or one from the file."""
    places, texts = zip(*source.placed_lines(), strict=True)
    labels = None
    if guide.is_recording:
        # Lines of letters alone, as in DNA, are one run of characters.
        chosen = guide.chosen.split or guide.known.split
        words = chosen == "words" or any(" " in text for text in texts)
        texts = ((" " if words else "").join(texts),)
    elif "\t" in texts[0] and (not guide.next_token or all("\t" in text for text in texts)):
        for place, text in zip(places, texts, strict=True):
            if "\t" not in text:
                raise DataError(f"{place}: expected a label, a tab and then text, as on line 1")
        names, texts = zip(*(text.split("\t", 1) for text in texts), strict=True)
        labels = Labels.of(names)
    sequences, vocabulary, split = split_texts(texts, guide)
    return Dataset(
        name=source.name,
        sequences=sequences,
        ids=[str(index) for index in range(len(texts))],
        locate=lambda sequence, _: places[sequence],
        vocabulary=vocabulary,
        labels=labels,
        why_unlabelled="it is plain text, with no label and tab in front of each line",
        reading=Reading(split=split),
        notes=(f"Read {source.name} as plain text, split into {split}.",),
    )
