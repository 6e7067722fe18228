import httpx
import numpy as np
import pytest

from benchmarks.cluster import Store
from tcn_model.spec import Description
from tests.architectures import FORMS
from tests.linear_models import write_linear_model
from tests.processes import serving, system_program


@pytest.fixture(scope="session")
def served_folder(case_named, model_folder, touchy_model, heavy_model):
    for name in FORMS:
        case_named(name)
    return model_folder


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


@pytest.fixture(scope="session")
def server_in_memory(served_folder):
    with serving("serve", served_folder) as running:
        yield running


@pytest.fixture(scope="session")
def server_with_store(served_folder, tmp_path_factory):
    with (
        Store(tmp_path_factory.mktemp("store"), program=system_program("redis-server")) as store,
        serving("serve", served_folder, "--state-url", store.ready().url) as running,
    ):
        yield running


@pytest.fixture(scope="session")
def server(server_in_memory):
    return server_in_memory


@pytest.fixture(params=["in_memory", "with_store"])
def either_server(request):
    """A module on streams makes this its `server`, and so covers both stores."""
    return request.getfixturevalue(f"server_{request.param}")


@pytest.fixture
def empty_store(tmp_path):
    with Store(tmp_path, program=system_program("redis-server")) as store:
        yield store.ready()


@pytest.fixture(params=["in_memory", "with_store"])
def state_url(request):
    return request.getfixturevalue("empty_store").url if request.param == "with_store" else None


@pytest.fixture
def client(server):
    with httpx.Client(base_url=f"{server.url}/v1/models", timeout=60) as opened:
        yield opened
