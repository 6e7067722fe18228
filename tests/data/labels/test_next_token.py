import json

import pytest

from tcn_model import DataError
from tcn_model.data.guide import Guide
from tcn_model.spec import Reading
from tests.data.samples import as_csv, as_lines

TEXTS = [["Time", "time", "1.0", "1", "nan"], ["?", "1", "Time,", "time"]]
LINES = list(map(" ".join, TEXTS))
FILES = {
    "plain": "\n".join(LINES),
    "with labels": "\n".join(f"a\t{line}" for line in LINES),
    "texts in a table": as_csv(["label", "text"], [["a", LINES[0]], ["", LINES[1]]]),
    "a row for each token": as_csv(
        ["id", "event"], [[at, token] for at, text in enumerate(TEXTS) for token in text]
    ),
    "json": as_lines({"tokens": text} for text in TEXTS),
}


def spelled(dataset):
    return [[dataset.vocabulary[token] for token in steps] for steps in dataset.sequences]


def labels_of(dataset):
    return [dataset.labels.names[code] for code in dataset.labels.codes]


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_each_token_is_labelled_with_the_next_as_it_is_spelled(read, content):
    dataset = read(content, next_token=True)
    assert spelled(dataset) == [text[:-1] for text in TEXTS]
    assert labels_of(dataset) == TEXTS[0][1:] + TEXTS[1][1:]
    assert spelled(read(content, Guide(with_labels=False).expecting(dataset.reading, ()))) == TEXTS


@pytest.mark.parametrize(
    "lines",
    [
        ["time, he said, is short", "label", "and so, on", "it goes"],
        ["in 1815, 200, 3 men", "1, 2, 3", "4, 5, 6"],
        ["a\tb c", "no tab; here", "# nor | here"],
    ],
)
def test_prose_is_not_taken_for_a_table(read, lines):
    dataset = read("\n".join(lines), next_token=True, split="characters")
    assert list(map("".join, spelled(dataset))) == [line[:-1] for line in lines]


def test_numbers_in_json_can_be_tokens(read):
    dataset = read(json.dumps({"sequence": [60, 62, 60]}), next_token=True)
    assert labels_of(dataset) == ["62", "60"]


def test_a_sequence_of_one_token_is_left_out(read):
    dataset = read("alone\na b c", next_token=True)
    assert (dataset.ids, labels_of(dataset)) == (["1"], ["b", "c"])
    assert dataset.locate(0, 0).endswith("line 2")
    with pytest.raises(DataError, match="two tokens or more"):
        read("a\nb", next_token=True)


def test_numbers_are_refused(read):
    with pytest.raises(DataError, match="expected tokens"):
        read("@problemName x\n@data\n1,2,3", Guide(chosen=Reading(next_token=True)))
