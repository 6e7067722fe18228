import asyncio

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tcn_model import InputError
from tcn_service.client import AsyncClient, Client, Refused
from tests.architectures import CLASSES


def assert_predictions(predictions, case, sequences):
    for prediction, steps in zip(predictions, sequences, strict=True):
        values = np.transpose(list(prediction.probabilities.values()))
        assert_allclose(values, case.expected(steps), rtol=0, atol=1e-4)


@pytest.mark.parametrize("lengths", [[1, 1, 1], [3], [9, 1, 30], [2100, 2]])
def test_lists_and_arrays_give_the_networks_answer(client, case, lengths):
    random = np.random.default_rng(0)
    sequences = [case.signal(random, length) for length in lengths]
    if case.description.gaps:
        sequences[-1][-1] = np.nan  # which is no padding
    for form in (case.as_sent, case.as_json):
        predictions = client.predict(case.path.stem, list(map(form, sequences)))
        assert_predictions(predictions, case, sequences)
        assert [one.id for one in predictions] == [str(at) for at in range(len(lengths))]


def test_many_numbers_travel_as_binary(network, case_named):
    case = case_named("pooled")
    batch = np.random.default_rng(1).normal(size=(4, 200, 3))
    with Client(network.url) as client:
        for sequences in (batch, batch.tolist(), np.asfortranarray(batch), list(batch)):
            assert_predictions(client.predict("pooled", sequences), case, batch)
    assert all(len(body) < 4.5 * batch.size for _, body in network.seen)


def test_a_data_frame_is_read_by_its_columns_names(client, case_named, tmp_path):
    case = case_named("pooled")
    sequences = np.random.default_rng(2).normal(size=(2, 12, 3))
    frames = [pd.DataFrame(steps, columns=list("xyz"))[list("zxy")] for steps in sequences]
    frames = [frame.assign(note="ok").set_axis(range(50, 26, -2)) for frame in frames]
    table = pd.concat([frame.assign(id=name) for frame, name in zip(frames, "ab", strict=True)])
    table.to_csv(tmp_path / "table.csv", index=False)

    assert_predictions(client.predict("pooled", frames[0]), case, sequences[:1])
    assert_predictions(client.predict("pooled", frames), case, sequences)
    for given in (table, tmp_path / "table.csv"):
        predictions = client.predict("pooled", given)
        assert [prediction.id for prediction in predictions] == ["a", "b"]
        assert_predictions(predictions, case, sequences)


def test_options_reach_the_server_in_either_form(client):
    options = {"top_k": 1, "min_confidence": 1.0, "explain": {"label": CLASSES[1]}}
    for steps in (np.ones((900, 3)), [{"x": 1, "y": 1, "z": 1}] * 5):
        [prediction] = client.predict("pooled", [steps], **options)
        assert (prediction.label, len(prediction.probabilities)) == (None, 1)
        assert prediction.explanation.label == CLASSES[1]


@pytest.mark.parametrize(
    ("sequences", "words"),
    [
        (np.ones((5, 5)), "nesting"),
        (np.ones((2, 6, 4)), "expected 5 channel values, got 4"),
        (np.ones((2, 600, 4)), "expected 5 channels, got 4"),
        ([np.full((600, 5), 1e300)], "finite"),
        ([np.full((2, 5), np.inf)], "finite"),
        ([[[1] * 5, [1] * 4]], r"sequences\[0\]\[1\]: expected 5"),
        ([np.full((2, 5), 1e300)], "finite"),
        ([[[None, 1, 1, np.inf, 1]]], r"sequences\[0\]\[0\]\[3\]: expected a finite"),
        ([[["1"] * 5]], "expected a number"),
        ([], "expected a list of sequences"),
        ([[]], "at least one step"),
        ("data.csv", "expected a list of sequences"),
        ([{1, 2}], "expected numbers"),
    ],
)
def test_bad_input_is_never_answered(client, sequences, words):
    with pytest.raises((Refused, InputError), match=words):
        client.predict("gaps", sequences)


@pytest.mark.parametrize("steps", [3, 3000])
@pytest.mark.parametrize("form", [np.asarray, list, np.ndarray.tolist])
def test_a_lone_sequence_is_not_taken_for_many_of_one_step(client, form, steps):
    with pytest.raises(Refused, match="put it in a list"):
        client.predict("single", form(np.ones((steps, 1))))


def test_the_fields_of_a_structured_array_go_by_name(client, case_named):
    steps = np.random.default_rng(4).normal(size=(6, 3))
    records = np.rec.fromarrays(steps.T[::-1], names="z,y,x")
    assert_predictions(client.predict("pooled", [records]), case_named("pooled"), [steps])


def test_the_async_client_answers_alike(network, case_named):
    case, random = case_named("last"), np.random.default_rng(3)
    sequences = [case.signal(random, length) for length in (4, 9, 20)]
    network.faults = iter(["lose the reply", "bad gateway"])

    async def ask():
        async with AsyncClient(network.url) as client:
            assert (await client.model("last")) in await client.models()
            return await asyncio.gather(*(client.predict("last", [one]) for one in sequences))

    assert_predictions([one for [one] in asyncio.run(ask())], case, sequences)
