import numpy as np
from tritonclient.http import InferenceServerClient

from tcn_model.spec import Description
from tests.linear_models import write_linear_model
from tests.processes import serving
from tests.service.api.v2.calls import ask, assert_close


def test_a_multi_label_model_gives_each_class_its_own_probability(tmp_path):
    description = Description(classes=("a", "b"), thresholds=(0.2, 0.9), channels=("x", "y"))
    for reduction in ("last", "none"):
        write_linear_model(tmp_path / f"{reduction}.onnx", description, np.eye(2), reduction)
    logits = np.float32([[[0, -9], [-1, -2], [1, 4]]])
    sigmoids = 1 / (1 + np.exp(-logits))
    with (
        serving("serve", tmp_path) as server,
        InferenceServerClient(server.url.removeprefix("http://")) as triton,
    ):
        for options in ({}, {"sequence_id": 1, "sequence_start": True}):
            assert_close(ask(triton, "none", logits, **options), sigmoids)
            assert_close(ask(triton, "last", logits, **options), sigmoids[:, -1])
