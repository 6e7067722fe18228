"""Every parser yields data or a clear error, and nothing else. TCN_SEED draws other damage."""

import os

import numpy as np
import pytest

from tcn_model import DataError
from tcn_model.data.files import read_content
from tcn_model.data.guide import Guide
from tcn_model.spec import Reading
from tests.data.formats.test_delimited import SPELLINGS
from tests.data.labels.test_next_token import FILES as TEXTS
from tests.data.labels.test_sets import BY_SEQUENCE, BY_STEP
from tests.data.samples import CHANNELS, FORMATS, as_npy, padded
from tests.data.tables.test_groups import FILES as GROUPED

SEEDS = FORMATS | {
    "npy": as_npy(padded()),
    "ucr": b"1\t0.5\t1.5\t2\n2\t3\tNaN\t4\n1\t2\t7\n",
    "flat-arff": b"@relation x\n@attribute a real\n@attribute c {x,y}\n@data\n0.5,x\n3,'y'\n",
    "fasta": b">a one\nACGT\nAC\n>b\nGG\n",
    "readings": b'{"id":1,"ts":1,"acc":[1,2],"g":{"x":1}}\n{"id":1,"ts":2,"acc":[3,4],"g":{"x":2}}',
    "text": b"spam\tbuy now\nham\tsee you at 5\n",
    "token-table": b"id,event,label\n1,open,x\n1,read,x\n2,open,y\n",
    "dates": b"date;time;x;state\n13/01/2024;10:00 PM;1,5;on\n14/01/2024;9:30 AM;2,5;on\n",
    "R": SPELLINGS["R"].encode(),
    "units": SPELLINGS["units"].encode(),
}
SCRAPS = [
    *(bytes([byte]) for byte in b",;:\t\n\r \"'()[]{}?@#%-.09e\0\xff\\"),
    *(word.encode() for word in ["NaN", "null", "1e999", "9" * 30, "é", "\ufeff", "٣", "²", "[]"]),
    *(word.encode() for word in ["\\ud800", "label", "id", "time", "2024-13-45", "true", "\n\n"]),
]
GUIDES = [
    Guide(),
    Guide(with_labels=False).expecting(
        Reading(id=("id",), time=("time",), label="label"), CHANNELS
    ),
    Guide().expecting(Reading(shape="wide", label="1"), ("channel_0",)),
    Guide().expecting(Reading(split="words"), ()),
    Guide(chosen=Reading(shape="continuous")),
    Guide(chosen=Reading(shape="wide")),
    Guide(is_recording=True),
]


def damaged(content, random):
    for _ in range(random.integers(1, 4)):
        start = random.integers(len(content) + 1)
        end = start + random.choice([0, 0, 1, 1, 3, 12, 80, 10_000])
        scrap = SCRAPS[random.integers(len(SCRAPS))]
        insert = [b"", scrap, scrap, content[start:end] * 2][random.integers(4)]
        content = content[:start] + insert + content[end:]
    return content


@pytest.mark.filterwarnings("ignore:Reading `.npy`")  # NumPy mends some damaged headers
@pytest.mark.parametrize("name", SEEDS)
def test_a_damaged_file_gives_sound_data_or_a_clear_error(name):
    random = np.random.default_rng([int(os.environ.get("TCN_SEED", "0")), *name.encode()])
    for _ in range(250):
        content, guide = damaged(SEEDS[name], random), GUIDES[random.integers(len(GUIDES))]
        try:
            dataset = read_content("the file", content, guide, most_bytes=10**7)
        except DataError as error:
            assert "the file" in str(error), content  # noqa: PT017
            continue
        except Exception as error:
            error.add_note(f"{content!r} with guide {GUIDES.index(guide)}")
            raise
        assert len(dataset.ids) == len(dataset.sequences) > 0, content
        for steps in dataset.sequences:
            assert len(steps), content
            if dataset.vocabulary is None:
                assert (steps.dtype, steps.shape[1]) == (np.float32, len(dataset.channels)), content
                assert not np.isinf(steps).any(), content
        if labels := dataset.labels:
            count = sum(dataset.lengths()) if labels.per_step else len(dataset.ids)
            unlabelled = np.count_nonzero(~labels.is_labelled()) if labels.per_step else 0
            assert sum(labels.counts().values()) + unlabelled == count, content
        assert "the file" in dataset.locate(len(dataset.ids) - 1, 0)


LABELLED = [
    *BY_SEQUENCE.values(),
    *BY_STEP.values(),
    *((content, {"group": "site"}) for content in GROUPED.values()),
    *((content, {"next_token": True}) for content in TEXTS.values()),
]


@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_damage_to_label_sets_groups_or_next_tokens_gives_sound_data_or_a_clear_error():
    random = np.random.default_rng(int(os.environ.get("TCN_SEED", "0")))
    for content, options in LABELLED * 20:
        content = damaged(content.encode() if isinstance(content, str) else content, random)
        try:
            dataset = read_content("the file", content, Guide(chosen=Reading(**options)), 10**7)
        except DataError as error:
            assert "the file" in str(error), content  # noqa: PT017
            continue
        if labels := dataset.labels:
            count = sum(dataset.lengths()) if labels.per_step else len(dataset.ids)
            assert labels.indicators().shape == (count, len(labels.names)), content
        assert dataset.groups is None or len(dataset.groups) == len(dataset.sequences), content
