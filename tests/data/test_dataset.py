from dataclasses import replace

import numpy as np
import pytest

from tcn_model.data.dataset import one_for_each_place
from tcn_model.data.labels import Labels

SPANS = [(2, 1, 4), (0, 0, 3), (2, 0, 2)]


def numbered_steps():
    """Three sequences, in which each step's value is its row."""
    sequences = np.split(np.arange(12, dtype=np.float32)[:, None], [3, 7])
    dataset = one_for_each_place("data", sequences, list("xyz"), list("abc"))
    return replace(dataset, groups=np.array([5, 5, 9]))


def test_pieces_keep_their_labels_groups_and_places():
    pieces = numbered_steps().pieces(SPANS)
    assert [steps[:, 0].tolist() for steps in pieces.sequences] == [[8, 9, 10], [0, 1, 2], [7, 8]]
    assert pieces.ids == ["2[1:4]", "0", "2[0:2]"]
    assert pieces.labels.counts() == {"a": 1, "b": 0, "c": 2}
    assert pieces.groups.tolist() == [9, 5, 9]
    assert pieces.locate(0, 1) == "z, step 3"


@pytest.mark.parametrize("codes", [np.arange(12), np.eye(12, dtype=bool)])
def test_the_labels_of_steps_are_cut_with_them(codes):
    labels = Labels(tuple("abcdefghijkl"), codes, per_step=True)
    pieces = replace(numbered_steps(), labels=labels).pieces(SPANS)
    rows = np.concatenate(pieces.sequences)
    np.testing.assert_array_equal(pieces.labels.indicators(), rows == np.arange(12))


@pytest.mark.parametrize("span", [(0, 2, 2), (0, 1, 4), (1, -1, 2)])
def test_a_stretch_must_lie_within_its_sequence(span):
    with pytest.raises(ValueError, match="within their sequences"):
        numbered_steps().pieces([span])
