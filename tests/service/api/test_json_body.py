"""However a large body is taken apart, it holds what Python's own parser finds in it."""

import json

import numpy as np
import pytest

from tcn_service.api.wire import json_body
from tcn_service.api.wire.schemas import PredictRequest
from tcn_service.problems import Problem


@pytest.fixture(autouse=True)
def small_slices(monkeypatch):
    monkeypatch.setattr(json_body, "_WORTH_PIECES", 2000)
    monkeypatch.setattr(json_body, "_SLICE_BYTES", 100)


def random_body(random):
    step = [(), (1,), (3,)][random.integers(3)]
    lengths = random.integers(1, random.choice([3, 10, 60]), 200)
    sequences = [random.normal(size=(length, *step)).round(2).tolist() for length in lengths]
    indent, separators = [(None, (",", ":")), (None, None), (1, None)][random.integers(3)]
    return json.dumps({"sequences": sequences, "top_k": 2}, indent=indent, separators=separators)


def as_read(text):
    try:
        body = json_body.parse(text, PredictRequest)
    except Problem:
        return None
    return [one.tolist() if isinstance(one, np.ndarray) else one for one in body.sequences]


@pytest.mark.parametrize("seed", range(10))
def test_a_batch_is_read_in_slices_as_arrays(seed):
    text = random_body(np.random.default_rng(seed))
    body = json_body.parse(text, PredictRequest)
    assert [steps.tolist() for steps in body.sequences] == json.loads(text)["sequences"]
    assert body.top_k == 2


def test_damage_between_slices_is_never_passed_over():
    random = np.random.default_rng(0)
    for _ in range(300):
        text = random_body(random)
        at = text.index("]", random.integers(len(text) - 30)) + random.integers(4)
        damage = random.choice(["", ",", "[", "]", "[]", ",null", '],"sequences":[', '],"x":['])
        text = text[:at] + damage + text[at + random.integers(2) :]
        try:
            expected = json.loads(text)
        except ValueError:
            expected = {"not": "JSON"}
        is_valid = expected.keys() == {"sequences", "top_k"}
        assert as_read(text) == (expected["sequences"] if is_valid else None)


@pytest.mark.parametrize("width", [1, 2])
def test_uneven_steps_are_never_evened_out(width):
    step = [0.5] * width
    for odd in ([[], step * 2], [step * 2, []], [[step], 0.5], [0.5, [step]], [[], []]):
        for sequences in ([[step] * 400 + odd], [[step] * 400 + odd, [step] * 402]):
            assert as_read(json.dumps({"sequences": sequences})) == sequences


def test_a_repeated_field_counts_as_its_last_value():
    first, last = [[[0.5, 1.5]] * 150], [[[2.5, 3.5]] * 2]
    assert as_read(f'{{"sequences": {first}, "sequences": {last}}}') == last


def test_depth_is_bounded_however_the_body_is_parsed_and_strings_do_not_count():
    deep = b"[" * 5000 + b"]" * 5000
    for content in (deep, b"[NaN,%b]" % deep, b'["\\\\",NaN,%b]' % deep):
        with pytest.raises(Problem, match="nested far too deeply"):
            json_body.load(content)
    assert json_body.load(b'["\\"%b",NaN]' % deep)[0] == f'"{deep.decode()}'
