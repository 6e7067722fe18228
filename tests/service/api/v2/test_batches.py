import gevent.monkey
import numpy as np
import pytest
from tritonclient.http import InferRequestedOutput

from tests.architectures import CLASSES
from tests.service.api.v2.calls import as_sent, ask, assert_close, refused, tensor

FORMATS = pytest.mark.parametrize("binary", [True, False], ids=["binary", "json"])


def signals(case, count, length):
    random = np.random.default_rng(0)
    return np.stack([case.signal(random, length) for _ in range(count)])


def test_the_client_at_its_defaults_gets_torch_s_answers(triton, case):
    batch = signals(case, 3, 50)
    answers = ask(triton, case.path.stem, as_sent(case, batch))
    assert_close(answers, [case.expected(steps) for steps in batch])
    assert not gevent.monkey.is_anything_patched()


@FORMATS
@pytest.mark.parametrize("lengths", [(3, 1), (150, 1, 64)], ids=["small", "large"])
def test_padding_never_changes_the_answer(triton, case, lengths, binary):
    batch = signals(case, len(lengths), max(lengths) + 2)
    sent = as_sent(case, batch).copy()
    for row, length in zip(sent, lengths, strict=True):
        row[length:] = (b"\xff" if binary else "?") if case.description.vocabulary else 3e38
    inputs = [tensor(np.array(lengths), "lengths", binary), tensor(sent, binary=binary)]
    outputs = [InferRequestedOutput("probabilities", binary_data=binary)]
    result = triton.infer(case.path.stem, inputs, outputs=outputs)
    assert ("data" in result.get_output("probabilities")) != binary
    for answer, steps, length in zip(result.as_numpy("probabilities"), batch, lengths, strict=True):
        expected = case.expected(steps[:length])
        if expected.ndim == 2:
            expected = np.pad(expected, [(0, len(steps) - length), (0, 0)])
        assert_close(answer, expected)


@FORMATS
@pytest.mark.parametrize("dtype", ["float64", "float16", "int64", "int8", "uint16"])
def test_any_type_of_number_is_taken(triton, case_named, dtype, binary):
    batch = np.random.default_rng(0).integers(5, size=(2, 200, 3))
    inputs = [tensor(batch.astype(dtype), binary=binary), tensor(np.int32([[200], [9]]), "lengths")]
    expected = [case_named("pooled").expected(steps * 1.0) for steps in (batch[0], batch[1, :9])]
    assert_close(triton.infer("pooled", inputs).as_numpy("probabilities"), expected)


@FORMATS
def test_tokens_may_be_ids_as_in_the_model_file(triton, case_named, binary):
    inputs = [tensor(np.array([[1, 4, 0], [2, -1, 99]]), binary=binary)]
    result = triton.infer("tokens", [*inputs, tensor(np.array([3, 1]), "lengths")])
    expected = [case_named("tokens").expected(np.array(ids)) for ids in ([1, 4, 0], [2])]
    assert_close(result.as_numpy("probabilities"), expected)
    assert_close(ask(triton, "tokens", np.array([["open", "close", "née"]], object)), expected[:1])
    with refused(400, "sequences[1][1]: expected a token id from 0 to 4, got -1"):
        triton.infer("tokens", inputs)


@pytest.mark.parametrize("length", [2, 30])
def test_one_channel_needs_no_axis(triton, case_named, length):
    batch = signals(case_named("single"), 2, length)
    expected = [case_named("single").expected(steps) for steps in batch]
    assert_close(ask(triton, "single", batch[..., 0]), expected)


def test_single_steps_of_one_channel_need_all_three_axes(triton, case_named):
    batch = signals(case_named("single"), 3, 1)
    with refused(400, "sequences: expected shape [batch, time, 1], got [3, 1]"):
        ask(triton, "single", batch[..., 0])
    expected = [case_named("single").expected(steps) for steps in batch]
    assert_close(ask(triton, "single", batch), expected)


@pytest.mark.parametrize("length", [2, 300])
@pytest.mark.parametrize("name", ["steps", "gaps", "tokens"])
def test_json_may_be_flat_or_nested(raw, case_named, name, length):
    case = case_named(name)
    batch = signals(case, 2, length)
    nested = [case.as_json(steps) for steps in batch]
    datatype = "BYTES" if case.description.vocabulary else "FP32"
    for data in (nested, np.array(nested, object).ravel().tolist()):
        sent = {"name": "sequences", "shape": batch.shape, "datatype": datatype, "data": data}
        [output] = raw.post(f"/{name}/infer", json={"inputs": [sent]}).json()["outputs"]
        answers = np.float32(output["data"]).reshape(output["shape"])
        assert_close(answers, [case.expected(steps) for steps in batch])


@FORMATS
@pytest.mark.parametrize("count", [2, 50])
@pytest.mark.parametrize("name", ["pooled", "steps"])
def test_classification_names_the_best_classes_first(triton, case_named, name, count, binary):
    case, lengths = case_named(name), [6, 4]
    batch = signals(case, 2, 6)
    inputs = [tensor(batch), tensor(np.array(lengths), "lengths")]
    outputs = [InferRequestedOutput("probabilities", binary, class_count=count)]
    answers = triton.infer(name, inputs, outputs=outputs).as_numpy("probabilities")
    kept = min(count, len(CLASSES))
    assert answers.shape == ((2, 6, kept) if name == "steps" else (2, kept))
    for answer, steps, length in zip(answers.astype(str), batch, lengths, strict=True):
        rows, expected = np.atleast_2d(answer), np.atleast_2d(case.expected(steps[:length]))
        assert (rows[len(expected) :] == "").all()
        for strings, values in zip(rows, expected, strict=False):
            shown, indices, labels = zip(*(one.split(":") for one in strings), strict=True)
            best = np.argsort(-values)[:kept]
            assert list(map(int, indices)) == best.tolist()
            assert labels == tuple(CLASSES[index] for index in best)
            assert_close(np.float32(shown), values[best])


@pytest.mark.parametrize("coding", ["gzip", "deflate"])
@FORMATS
def test_both_bodies_may_be_compressed(triton, case_named, coding, binary):
    [steps] = batch = signals(case_named("steps"), 1, 400)
    result = triton.infer(
        "steps",
        [tensor(batch, binary=binary)],
        outputs=[InferRequestedOutput("probabilities", binary)],
        request_compression_algorithm=coding,
        response_compression_algorithm=coding,
    )
    assert_close(result.as_numpy("probabilities"), [case_named("steps").expected(steps)])


@pytest.mark.parametrize(
    ("accepted", "chosen"),
    [
        ("gzip", "gzip"),
        ("br, Deflate", "deflate"),
        ("gzip;q=0.2, deflate; q=0.5", "deflate"),
        ("gzip;q=0", None),
        ("gzip;q=many, identity", None),
    ],
)
def test_a_reply_is_compressed_as_the_client_prefers(raw, accepted, chosen):
    sent = {"name": "sequences", "shape": [1, 99, 3], "datatype": "FP32", "data": [1] * 297}
    headers = {"Accept-Encoding": accepted}
    response = raw.post("/steps/infer", json={"inputs": [sent]}, headers=headers)
    assert response.headers.get("content-encoding") == chosen
    assert response.json()["outputs"][0]["shape"] == [1, 99, 3]


def test_an_output_s_own_choice_of_binary_wins(raw):
    sent = {"name": "sequences", "shape": [1, 1, 3], "datatype": "FP32", "data": [1, 2, 3]}
    for own, binary in [({}, True), ({"binary_data": False}, False)]:
        outputs = [{"name": "probabilities", "parameters": own}]
        body = {"inputs": [sent], "outputs": outputs, "parameters": {"binary_data_output": True}}
        headers = raw.post("/pooled/infer", json=body).raise_for_status().headers
        assert ("inference-header-content-length" in headers) == binary


def test_the_reply_names_its_model_and_request(triton, client):
    version = client.get("/pooled").json()["version"]
    inputs = [tensor(np.ones((1, 2, 3), np.float32))]
    extras = {"priority": 2, "timeout": 10**6, "parameters": {"tenant": "a"}}
    reply = triton.infer("pooled", inputs, version, request_id="é-1", **extras).get_response()
    assert (reply["model_name"], reply["model_version"], reply["id"]) == ("pooled", version, "é-1")
    assert "id" not in triton.async_infer("pooled", inputs).get_result().get_response()
    with refused(404, "model 'pooled' has no version '1'; leave the version out"):
        triton.infer("pooled", inputs, "1")


def test_the_client_shows_our_refusals(triton):
    steps = np.ones((2, 5, 3), np.float32)
    with refused(404, "no model is named 'nope'"):
        ask(triton, "nope", steps)
    with refused(400, "sequences: expected shape [batch, time, 3], got [2, 3, 5]; this looks like"):
        ask(triton, "pooled", steps.transpose(0, 2, 1), response_compression_algorithm="gzip")
    with refused(400, "inputs[0].name: Input should be 'sequences' or 'lengths', got 'INPUT0'"):
        triton.infer("pooled", [tensor(steps, "INPUT0")])
    with refused(400, "outputs[0].name: Input should be 'probabilities', got 'logits'"):
        ask(triton, "pooled", steps, outputs=[InferRequestedOutput("logits")])
    with refused(400, "inputs[0].parameters: expected tensors in the body; shared memory is not"):
        triton.infer("pooled", [tensor(steps).set_shared_memory("region", steps.nbytes)])
    with refused(400, "sequences[1]: the values overflow the network"):
        ask(triton, "touchy", np.float32([[0, 0], [1e17, -1e17]]))
    with refused(404, "POST /v2/repository/models/pooled/load: Not Found"):
        triton.load_model("pooled")
    steps[1, 4, 1] = np.nan
    for binary in (True, False):
        with refused(400, "sequences[1][4][1] (channel 'y'): expected a number, got a gap"):
            triton.infer("pooled", [tensor(steps, binary=binary)])
