import os
from functools import cache
from pathlib import Path

import pytest
import torch
from torch import nn

from tcn_model.spec import ChannelStatistics, Description
from tcn_model.training.export import export
from tcn_model.training.network.scaling import Scaling
from tcn_model.training.network.tcn import Classifier, Trunk
from tests.architectures import CLASSES, FORMS, random_case


@pytest.fixture(scope="session")
def model_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("models")


@pytest.fixture(scope="session")
def case_named(model_folder):
    """Exports each form once. Set TCN_SEED to try other architectures."""
    base = 100 * int(os.environ.get("TCN_SEED", "0"))

    @cache
    def build(name):
        seed = base + list(FORMS).index(name)
        return random_case(model_folder / f"{name}.onnx", seed, **FORMS[name])

    return build


@pytest.fixture(params=FORMS)
def case(request, case_named):
    return case_named(request.param)


def _plain_model(path, spread, widths, reduction):
    torch.manual_seed(0)
    statistics = ChannelStatistics(mean=(0,), spread=(spread,))
    trunk = Trunk(Scaling(statistics, gaps=False), widths, 3, "batch")
    network = Classifier(trunk, [(0, reduction)], nn.Linear(widths[-1], len(CLASSES)))
    description = Description(classes=CLASSES, channels=("x",))
    export(network, description, path, pooled_window=64)
    return path


@pytest.fixture(scope="session")
def touchy_model(model_folder):
    """Its gain of 1e25 is not in its metadata, so input within the stated range overflows it."""
    return _plain_model(model_folder / "touchy.onnx", 1e-25, [8, 8], "mean")


@pytest.fixture(scope="session")
def heavy_model(model_folder):
    return _plain_model(model_folder / "heavy.onnx", 1, [128] * 4, "mean")


@pytest.fixture(scope="session")
def public_data():
    if "TCN_DATA" not in os.environ:
        pytest.skip("set TCN_DATA to the folder of public data sets")
    return Path(os.environ["TCN_DATA"])
