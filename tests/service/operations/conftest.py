import numpy as np
import pytest

from tcn_model.spec import Description
from tests.linear_models import write_linear_model


@pytest.fixture(scope="session")
def light_models(tmp_path_factory):
    """`last` and `steps` name the largest channel; `wide` has 300 classes and names its value."""
    folder = tmp_path_factory.mktemp("light")
    description = Description(classes=("a", 'b "\\\n', "c"), channels=tuple("xyz"))
    for name, reduction in [("last", "last"), ("steps", "none")]:
        write_linear_model(folder / f"{name}.onnx", description, np.eye(3), reduction)
    wide = Description(classes=map(str, range(300)), channels=("x", "one"))
    weights = [np.arange(300), -(np.arange(300) ** 2) / 2]
    write_linear_model(folder / "wide.onnx", wide, weights, "none")
    return folder
