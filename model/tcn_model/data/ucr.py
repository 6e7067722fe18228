"""The UCR archive's text files: a line for each sequence, with its label first."""

from tcn_model.data.dataset import Dataset, class_name, numbered_channels
from tcn_model.data.numbers import read_numbers, without_padding
from tcn_model.errors import DataError


def read_ucr(text: str, name: str) -> Dataset:
    sequences, labels, places = [], [], []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        place = f"{name}, line {number}"
        label, *cells = line.split("\t")
        if not label.strip():
            raise DataError(f"{place}: expected a label in the first column, got an empty cell")
        sequences.append(without_padding(read_numbers(cells, place)[:, None], place))
        labels.append(class_name(label))
        places.append(place)
    ids = [str(index) for index in range(len(sequences))]
    return Dataset(sequences, numbered_channels(1), ids, places, labels)
