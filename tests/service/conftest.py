import httpx
import pytest

from tests.architectures import FORMS
from tests.processes import serving


@pytest.fixture(scope="session")
def server(case_named, model_folder, touchy_model, heavy_model):
    for name in FORMS:
        case_named(name)
    with serving("serve", model_folder) as running:
        yield running


@pytest.fixture
def client(server):
    with httpx.Client(base_url=f"{server.url}/v1/models", timeout=60) as opened:
        yield opened
