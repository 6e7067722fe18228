import json

import numpy as np
import pytest

from tcn_service.api.v2.schemas import InferReply
from tests.architectures import CLASSES
from tests.service.api.v2.calls import assert_error, refused, tensor


def test_health_and_the_index(triton, client, server):
    assert triton.is_server_live()
    assert triton.is_server_ready()
    metadata = triton.get_server_metadata()
    assert {"binary_tensor_data", "classification", "sequence"} <= set(metadata["extensions"])
    assert client.get(f"{server.url}/v2/").json() == metadata
    assert triton.get_model_repository_index() == [
        {"name": model["name"], "version": model["version"], "state": "READY"}
        for model in client.get(f"{server.url}/v1/models").json()["models"]
    ]


def test_a_path_may_name_only_the_version_being_served(triton, client):
    version = client.get("/last").json()["version"]
    asked = [("last", ""), ("last", version), ("last", "1"), ("nope", "")]
    assert [triton.is_model_ready(*one) for one in asked] == [True, True, False, False]
    assert triton.get_model_metadata("last")["versions"] == [version]
    for describe in (triton.get_model_metadata, triton.get_model_config):
        assert describe("last", version) == describe("last")
        with refused(404, "model 'last' has no version '1'"):
            describe("last", "1")


def test_a_request_built_from_the_metadata_gets_the_output_described(triton, case):
    def filled(described):
        return tuple(2 if size == -1 else size for size in described["shape"])

    name = case.path.stem
    metadata, config = triton.get_model_metadata(name), triton.get_model_config(name)
    types = {"FP32": np.float32, "INT64": np.int64, "BYTES": object}
    inputs = [
        tensor(np.ones(filled(one), types[one["datatype"]]), one["name"])
        for one in metadata["inputs"]
    ]
    [output] = metadata["outputs"]
    answer = triton.infer(name, inputs).as_numpy(output["name"])
    assert (answer.shape, answer.dtype) == (filled(output), types[output["datatype"]])

    assert config["max_batch_size"] > 1
    assert [[-1, *one["dims"]] for one in config["input"] + config["output"]] == [
        one["shape"] for one in [*metadata["inputs"], output]
    ]
    for described in config["input"] + config["output"]:  # as Triton validates a configuration
        assert described["dims"]
        assert all(size == -1 or size >= 1 for size in described["dims"])
    assert [one["optional"] for one in config["input"]] == [False, True]
    assert json.loads(config["parameters"]["classes"]["string_value"]) == list(CLASSES)


def test_unknown_routes_and_methods_answer_in_the_protocol_s_shape(raw):
    assert_error(raw.get("/pooled/nothing"), 404, "/docs")
    wrong_method = raw.get("/pooled/infer")
    assert_error(wrong_method, 405)
    assert wrong_method.headers["allow"] == "POST"


@pytest.mark.parametrize("name", ["pooled", "steps", "tokens", "single"])
def test_the_openapi_examples_run(raw, server, name):
    paths = raw.get(f"{server.url}/openapi.json").json()["paths"]
    ours = {path: found for path, found in paths.items() if path.startswith("/v2/models")}
    assert len(ours) == 8
    for path, operations in ours.items():
        [(method, operation)] = operations.items()
        in_path = [one for one in operation["parameters"] if one["in"] == "path"]
        url = path.format(**{one["name"]: one["examples"][name]["value"] for one in in_path})
        refusal = operation["responses"]["4XX"]["content"]["application/json"]
        assert refusal["schema"]["$ref"].endswith("ProtocolError")
        if method == "get":
            assert raw.get(server.url + url).json()["name"] == name
        else:
            example = operation["requestBody"]["content"]["application/json"]["examples"][name]
            response = raw.post(server.url + url, json=example["value"])
            InferReply.model_validate_json(response.content, strict=True, extra="forbid")
