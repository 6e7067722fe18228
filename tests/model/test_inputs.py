import re

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import tcn_model
from tcn_model import InputError
from tcn_model.inputs import InputReader
from tcn_model.spec import ChannelStatistics, Description

GOOD = [0.5, 1, -2]


@pytest.fixture(scope="module")
def model(case_named):
    return tcn_model.load(case_named("pooled").path)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([], "sequences[1]: expected at least one step"),
        (np.ma.masked_equal([GOOD], 1), "(channel 'y'): expected a number, got a gap"),
        (np.empty((0, 3)), "sequences[1]: expected at least one step"),
        ("abc", "sequences[1]: expected a list of steps, got 'abc'"),
        (None, "sequences[1]: expected a list of steps, got null"),
        (GOOD, "sequences[1][0]: expected a step, which is a list of 3"),
        ([GOOD, [1, 2]], "sequences[1][1]: expected 3 channel values, got 2"),
        (np.zeros((3, 100)), "transpose"),
        (np.zeros((2, 3, 1)), "sequences[1][0][0] (channel 'x'): expected a number, got [0.0]"),
        ([GOOD, [1, "2", 3]], "sequences[1][1][1] (channel 'y'): expected a number, got '2'"),
        ([[True, 2, 3]], "sequences[1][0][0] (channel 'x'): expected a number, got True"),
        (np.array([["1", "2", "3"]]), "expected a number, got '1'"),
        (np.ones((1, 3), complex), "expected a number, got (1+0j)"),
        ([GOOD, [1, 2, None]], "sequences[1][1][2] (channel 'z'): expected a number, got a gap"),
        (np.array([[np.nan, 2, 3]], "f"), "[0][0] (channel 'x'): expected a number, got a gap"),
        ([[1, -np.inf, 3]], "[0][1] (channel 'y'): expected a finite number"),
        (np.array([[1, 2, 1e38]], "f"), "[0][2] (channel 'z'): expected a finite number"),
        ([[1, 2, 1e300]], "[0][2] (channel 'z'): expected a finite number"),
        ([[None, 10**400, 3]], "[0][1] (channel 'y'): expected a finite number"),
        ([{"x": 1, "z": 3}], "sequences[1][0]: channel 'y' is missing"),
        ([{"x": 1, "y": 2, "z": 3, "w": 4}], "sequences[1][0]: 'w' is not one of"),
    ],
)
def test_bad_input_is_refused_with_its_cause_and_place(model, steps, message):
    with pytest.raises(InputError, match=re.escape(message)):
        model.predict([[GOOD], steps])


def test_a_bad_value_in_one_large_array_is_found(model):
    sequences = np.zeros((4, 5, 3), np.float32)
    sequences[2, 3, 1] = np.nan
    with pytest.raises(InputError, match=re.escape("sequences[2][3][1]")):
        model.predict(sequences)


def test_every_spelling_of_a_sequence_gets_one_answer(model):
    steps = np.arange(12).reshape(4, 3)
    spellings = [
        steps.tolist(),
        tuple(map(tuple, steps)),
        list(steps),
        steps.astype(np.uint8),
        torch.tensor(steps),
        steps.astype(">f4"),
        steps.astype(np.float16),
        np.asfortranarray(steps, np.float32),
        [{"z": z, "x": x, "y": y} for x, y, z in steps.tolist()],
        np.rec.fromarrays(steps.T[::-1], names="z,y,x"),
        np.asarray(np.rec.fromarrays(steps.T[::-1], names="z,y,x")),
    ]
    [expected] = model.predict(steps[None].astype(np.float32))
    for answer in model.predict(spellings):
        assert_allclose(answer.values, expected.values, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, list, np.ndarray.tolist])
def test_a_lone_sequence_is_not_taken_for_many_of_one_step(case_named, form):
    with pytest.raises(InputError, match="put it in a list"):
        tcn_model.load(case_named("single").path).predict(form(np.ones((150, 1))))


def test_each_of_several_streams_may_take_one_plain_number(case_named):
    model = tcn_model.load(case_named("single").path)
    answers = model.push([model.stream(), model.stream()], [[0.1], [0.5]])
    for answer, expected in zip(answers, model.predict([[[0.1]], [[0.5]]]), strict=True):
        assert_allclose(answer.values, expected.values, atol=1e-5)


def test_a_channel_of_tiny_values_has_a_lower_limit():
    statistics = ChannelStatistics(mean=(0, 0), spread=(1, 1e-23))
    reader = InputReader(
        Description(classes=("a", "b"), channels=("x", "y"), statistics=statistics)
    )
    assert reader.read([[1e17, 1e-20]]).shape == (1, 2)
    with pytest.raises(InputError, match=re.escape("'y'): expected a finite number within ±1e-05")):
        reader.read([[0, 1]])


def test_one_channel_may_be_a_flat_list(case_named):
    model = tcn_model.load(case_named("single").path)
    flat, array, nested = model.predict([[1, 2.5], np.array([1, 2.5]), [[1], [2.5]]])
    assert_array_equal(flat.values, nested.values)
    assert_array_equal(array.values, nested.values)


def test_unknown_tokens_share_one_embedding_and_numbers_are_refused(case_named):
    model = tcn_model.load(case_named("tokens").path)
    first, second = model.predict([["open", "mystery"], ["open", "<unknown>"]])
    assert_array_equal(first.values, second.values)
    with pytest.raises(InputError, match=re.escape("sequences[0][1]: expected a token string")):
        model.predict([["open", 2]])


def test_only_a_pooled_model_takes_another_window(case_named, model):
    assert model.stream(np.int64(7)).window == 7
    with pytest.raises(InputError, match="above 0"):
        model.stream(0)
    with pytest.raises(InputError, match="the receptive field"):
        tcn_model.load(case_named("last").path).stream(10_000)


def test_a_stream_keeps_its_own_copy_of_a_reused_buffer(model):
    stream, buffer = model.stream(4), np.zeros((1, 3), np.float32)
    for value in range(6):
        buffer[:] = value
        answer = stream.push(buffer)
    [expected] = model.predict([[[value] * 3 for value in range(2, 6)]])
    assert_allclose(answer.values, expected.values, atol=1e-6)


def test_an_overflow_changes_no_stream_and_leaves_nothing_in_its_slot(touchy_model):
    model = tcn_model.load(touchy_model)
    calm = [[1e-25], [-2e-25]]
    streams = [model.stream(), model.stream()]
    model.push(streams, [calm, calm])
    with pytest.raises(InputError, match=re.escape("chunks[1]: the values overflow")):
        model.push(streams, [calm, [[1e17], [-1e17]]])
    [expected] = model.predict([calm * 2])
    assert_allclose(streams[0].push(calm).values, expected.values, atol=1e-4)
    streams.pop()
    assert_allclose(model.stream().push(calm * 2).values, expected.values, atol=1e-4)
