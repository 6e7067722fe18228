"""`read` gives back the sequences that `predict` would see."""

import io

import numpy as np

from tcn_service.limits import MOST_VALUES_READ
from tests.service.checks import assert_problem

CSV = {"Content-Type": "text/csv"}


def test_channels_come_in_the_model_s_order_with_ids_and_the_rate(client):
    rows = ["id,time_ms,z,x,y", "a,0,3,1,2", "a,20,6,4,5", "a,40,0,0,0.1", "b,0,9,7,8"]
    file = {"content": "\n".join(rows), "headers": CSV}
    read = client.post("/steps/read", **file).json()
    assert read["sequences"] == [[[1, 2, 3], [4, 5, 6], [0, 0.1, 0]], [[7, 8, 9]]]
    assert (read["ids"], read["sample_rate"]) == (["a", "b"], 50)

    of_file = client.post("/steps/predict", **file).json()["predictions"]
    of_json = client.post("/steps/predict", json={"sequences": read["sequences"]}).json()
    assert [one["times"] for one in of_file] == [[0, 0.02, 0.04], [0]]
    assert [one["probabilities"] for one in of_file] == [
        one["probabilities"] for one in of_json["predictions"]
    ]


def test_tokens_come_as_the_model_knows_them(client):
    read = client.post("/logs/read", json={"sequences": [["read", "never seen"]]}).json()
    assert read["sequences"] == [["read", "?"]]


def test_bad_requests_are_refused_in_words(client):
    assert_problem(client.post("/steps/read", content="x,y\n1,2\n3,4", headers=CSV), 422, "'z'")
    assert_problem(client.post("/steps/read?top_k=1", content="x,y,z", headers=CSV), 422, "query")
    assert_problem(client.post("/steps/read", json={"sequences": [], "top_k": 1}), 422, "top_k")
    np.save(file := io.BytesIO(), np.ones((1, MOST_VALUES_READ // 3 + 1, 3), np.float16))
    headers = {"Content-Type": "application/x-npy"}
    response = client.post("/steps/read", content=file.getvalue(), headers=headers)
    assert_problem(response, 413, "at most 5,000,000 values")
