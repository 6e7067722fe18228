import json
from contextlib import contextmanager

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tritonclient.http import InferenceServerException, InferInput
from tritonclient.utils import np_to_triton_dtype

from tests.architectures import VOCABULARY


def tensor(values, name="sequences", binary=True):
    sent = InferInput(name, list(values.shape), np_to_triton_dtype(values.dtype))
    return sent.set_data_from_numpy(values, binary_data=binary)


def as_sent(case, values):
    return np.array(VOCABULARY, object)[values] if case.description.vocabulary else values


def ask(triton, model, values, **options):
    return triton.infer(model, [tensor(values)], **options).as_numpy("probabilities")


def assert_close(actual, expected):
    assert actual.dtype == np.float32
    assert actual.shape == np.shape(expected)
    assert_allclose(actual, expected, rtol=0, atol=1e-4)


@contextmanager
def refused(status, words):
    """The client must show our message as it is, and no complaint of its own about the reply."""
    with pytest.raises(InferenceServerException) as raised:
        yield
    assert raised.value.status() == str(status)
    assert raised.value.message().startswith(words)


def assert_error(response, status, words=""):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/json"
    assert words in response.json()["error"]


def framed(body, binary):
    """What httpx needs to post a request with binary tensors."""
    text = json.dumps(body).encode()
    headers = {"Inference-Header-Content-Length": str(len(text))}
    return {"content": text + binary, "headers": headers}
