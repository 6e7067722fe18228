from uuid import uuid4

from numpy.testing import assert_allclose

from tests.architectures import CLASSES


def assert_answer(reply, expected):
    probabilities = reply["probabilities"]
    assert tuple(probabilities) == CLASSES
    assert_allclose(list(probabilities.values()), expected, rtol=0, atol=1e-4)
    assert reply["confidence"] == probabilities[reply["label"]] == max(probabilities.values())


def assert_problem(response, status, words=""):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert problem["status"] == status
    assert words in problem["detail"]
    return problem


def open_stream(client, model, **options):
    """The path of a newly opened stream."""
    path = f"/{model}/streams/{uuid4()}"
    response = client.put(path, json=options or None)
    assert response.status_code == 201, response.text
    return path


def id_of(path):
    return path.rpartition("/")[2]
