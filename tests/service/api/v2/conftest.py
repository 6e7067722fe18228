import httpx
import pytest
from tritonclient.http import InferenceServerClient


@pytest.fixture
def triton(server):
    """The stock client. It runs on gevent's own sockets, and patches nothing."""
    with InferenceServerClient(server.url.removeprefix("http://")) as opened:
        yield opened


@pytest.fixture
def raw(server):
    with httpx.Client(base_url=f"{server.url}/v2/models", timeout=60) as opened:
        yield opened
