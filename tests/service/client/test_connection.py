"""Retries, timeouts, proxies, TLS, threads and Ctrl-C."""

import asyncio
import os
import pickle
import signal
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat

import numpy as np
import pytest
from numpy.testing import assert_allclose

from benchmarks.servers import free_port
from tcn_model import InputError
from tcn_service.client import AsyncClient, Client, ModelInfo, Refused, Unreachable, asynchronous
from tests.architectures import CLASSES
from tests.processes import run, serving, system_program


def ask_blocking(url, **options):
    with Client(url, retry_for=0, **options) as client:
        return client.model("pooled").classes


def ask_async(url, **options):
    async def ask():
        async with AsyncClient(url, retry_for=0, **options) as client:
            return (await client.model("pooled")).classes

    return asyncio.run(ask())


EITHER_CLIENT = pytest.mark.parametrize("ask", [ask_blocking, ask_async])


def test_only_passing_faults_are_tried_again(network):
    network.faults = iter(["lose the request", "bad gateway", "lose the reply"])
    with Client(network.url) as client:
        assert client.model("pooled").classes == CLASSES
        assert len(network.seen) == 4
        with pytest.raises(Refused, match="nothing") as refused:
            client.predict("nothing", [[1]])
    assert (len(network.seen), pickle.loads(pickle.dumps(refused.value)).status) == (5, 404)


def test_it_gives_up_with_the_cause(network):
    network.faults = repeat("bad gateway")
    with Client(network.url, retry_for=0.1) as client, pytest.raises(Refused, match="Bad Gateway"):
        client.models()
    url = f"http://127.0.0.1:{free_port()}"
    with Client(url, retry_for=0.1) as client, pytest.raises(Unreachable, match=url):
        client.models()


@pytest.mark.parametrize(
    "url", ["127.0.0.1:8000", "", "http://host:port", "http://me:secret@127.0.0.1"]
)
def test_a_bad_address_is_refused_at_once(url):
    with pytest.raises(InputError, match="expected one like"):
        Client(url)


def test_the_key_is_presented(case_named, monkeypatch):
    monkeypatch.setenv("TCN_API_KEYS", key := "k" * 32)
    with serving("serve", case_named("last").path) as server:
        with Client(server.url, f"{key}\n") as client:
            assert [model.name for model in client.models()] == ["last"]
        with Client(server.url) as client, pytest.raises(Refused, match="401"):
            client.models()


def test_it_waits_as_long_as_it_is_asked_to(network, monkeypatch):
    network.faults, pauses = iter(["too many", "bad gateway"]), []
    monkeypatch.setattr(time, "sleep", pauses.append)
    with Client(network.url) as client:
        client.models()
    assert [pause > 1 for pause in pauses] == [True, False]


@EITHER_CLIENT
def test_a_reply_that_never_comes_times_out(network, ask):
    network.faults = iter(["hold the reply"])
    with pytest.raises(Unreachable, match="timed out"):
        ask(network.url, timeout=0.2)


@EITHER_CLIENT
@pytest.mark.parametrize("variable", ["HTTP_PROXY", "http_proxy", "ALL_PROXY"])
def test_the_environment_chooses_a_proxy(network, server, monkeypatch, ask, variable):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv(variable, network.url)
    assert (ask(server.url), len(network.seen)) == (CLASSES, 1)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    assert (ask(server.url), len(network.seen)) == (CLASSES, 1)


@EITHER_CLIENT
def test_a_certificate_must_be_trusted(network, tmp_path, monkeypatch, ask):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    run(system_program("openssl"), *request.split(), "-keyout", key, "-out", certificate)
    network.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    network.tls.load_cert_chain(certificate, key)
    url = network.url.replace("http:", "https:")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    with pytest.raises(Unreachable, match="certificate"):
        ask(url)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    assert ask(url) == CLASSES


def test_threads_that_share_a_client_get_their_own_answers(client, case_named):
    sequences = np.random.default_rng(0).normal(size=(64, 5, 3))
    with ThreadPoolExecutor(8) as threads:
        answers = threads.map(lambda steps: client.predict("pooled", [steps])[0], sequences)
    for answer, steps in zip(answers, sequences, strict=True):
        values = list(answer.probabilities.values())
        assert_allclose(values, case_named("pooled").expected(steps), atol=1e-4)


def test_ctrl_c_ends_a_wait_for_the_server(network):
    network.faults = iter(["hold the reply"])
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"from tcn_service.client import Client; Client({network.url!r}, timeout=120).models()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        assert network.holding.wait(60)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=60)[1].endswith(b"KeyboardInterrupt\n")


def test_a_call_that_waits_for_a_connection_still_has_its_whole_timeout(network, monkeypatch):
    monkeypatch.setattr(asynchronous, "_MOST_CONNECTIONS", 1)
    network.faults = iter(["hold the reply"] * 2)

    async def ask():
        async with AsyncClient(network.url, timeout=1, retry_for=0) as client:
            calls = [client.model("pooled") for _ in range(3)]
            return await asyncio.gather(*calls, return_exceptions=True)

    assert [type(one) for one in asyncio.run(ask())] == [Unreachable, Unreachable, ModelInfo]
