import httpx
import pytest

from benchmarks.cluster import Store
from tests.architectures import FORMS
from tests.processes import serving, system_program


@pytest.fixture(scope="session")
def served_folder(case_named, model_folder, touchy_model, heavy_model):
    for name in FORMS:
        case_named(name)
    return model_folder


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
