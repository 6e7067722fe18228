"""Keys, and what is refused without them."""

import json
import os
import re
from unittest.mock import Mock
from urllib.parse import quote

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from tritonclient.http import InferenceServerClient
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.commands import refusal
from tests.processes import serving, system_program
from tests.service.api.v2.calls import ask, refused
from tests.service.calls import BATCH, CHUNK, PREDICT, STREAMS, attach, client_of
from tests.service.checks import assert_problem
from tests.service.reference_page import assert_a_key_can_try_a_prediction

ALICE, BOB = "alice-0123456789abcdef", "bob/0123456789+abcdef=="
HEALTH = ["/healthz", "/readyz", "/v2/health/live", "/v2/health/ready"]
SITE = "https://app.example"


@pytest.fixture(scope="module")
def keyed(light_models, tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys"
    file.write_text(f"# Bob\n\n{BOB}\n")
    options = ["--api-key-file", file, "--access-log"]
    with serving("serve", light_models, *options, env=os.environ | {"TCN_API_KEYS": ALICE}) as one:
        yield one
        assert "0123456789" not in one.log.read_text()


@pytest.fixture(scope="module")
def keyless(light_models):
    allowed = {"TCN_ALLOW_HOST": "models.example,*.svc", "TCN_ALLOW_ORIGIN": SITE}
    with serving("serve", light_models, env=os.environ | allowed) as running:
        yield running


@pytest.mark.parametrize("key", [None, ALICE[:-1], ALICE + "0", ALICE.upper()])
def test_every_route_but_health_needs_a_key(keyed, key):
    with client_of(keyed, key) as client:
        paths = client.get("/openapi.json").json()["paths"]
        assert "/metrics" in paths
        for path, operations in paths.items():
            for method, operation in operations.items():
                response = client.request(method, re.sub(r"{\w+}", "last", path))
                assert response.status_code == (200 if path in HEALTH else 401), path
                assert ("security" in operation) == (path not in HEALTH)
        assert_problem(client.get("/no/such/route"), 401, "Authorization: Bearer")
        assert client.post(PREDICT).headers["www-authenticate"] == "Bearer"


def test_the_description_names_models_only_to_a_key(keyed):
    for key in (None, ALICE):
        with client_of(keyed, key) as client:
            assert ('"value":"wide"' in client.get("/openapi.json").text) == bool(key)


def test_a_socket_takes_its_key_from_a_header_or_a_subprotocol(keyed):
    path = f"{STREAMS}/socket"
    with client_of(keyed, BOB) as client:
        client.put(path)
    for options in [
        {"additional_headers": {"Authorization": f"Bearer {BOB}"}},
        {"subprotocols": ["tcn", f"key.{quote(BOB, safe='')}"]},
    ]:
        with attach(keyed, path, **options) as socket:
            assert json.loads(socket.recv())["offset"] == 0
            assert "0123456789" not in str(socket.response.headers)
    for options in ({}, {"subprotocols": ["tcn", "key.0123456789abcdefgh"]}):
        with pytest.raises(InvalidStatus, match="401"), attach(keyed, path, **options):
            pass
    with client_of(keyed, BOB) as client:
        client.delete(path)  # other tests list his streams


def assert_unseen_by_bob(server, stream):
    path = f"{STREAMS}/{stream}"
    tensor = {"name": "sequences", "shape": [1, 1, 3], "datatype": "FP32", "data": [0, 9, 0]}

    def infer(**parameters):
        body = {"inputs": [tensor], "parameters": {"sequence_id": stream, **parameters}}
        return bob.post("/v2/models/last/infer", json=body)

    with client_of(server, BOB) as bob:
        for response in (bob.get(path), bob.post(path, json=CHUNK), infer()):
            assert response.status_code == 404
        [result] = bob.post(STREAMS, json={"chunks": [{"stream": stream, **CHUNK}]}).json()[
            "results"
        ]
        assert result["status"] == 404
        with (
            attach(server, path, additional_headers={"Authorization": f"Bearer {BOB}"}) as socket,
            pytest.raises(ConnectionClosed, match="4404"),
        ):
            socket.recv()
        assert bob.delete(path).status_code == 204
        assert bob.put(path).status_code == 201
        listed = {one["stream"]: one["offset"] for one in bob.get(STREAMS).json()["streams"]}
        assert listed == {stream: 0}
        assert infer(sequence_start=True, sequence_end=True).is_success


def test_one_key_cannot_see_another_s_streams(keyed):
    with client_of(keyed, ALICE) as alice:
        alice.put(f"{STREAMS}/mine")
        answer = alice.post(f"{STREAMS}/mine", json=CHUNK).json()
        assert_unseen_by_bob(keyed, "mine")
        assert alice.delete(f"{STREAMS}/mine").json() == answer
        assert answer["stream"] == "mine"


def test_a_key_keeps_its_streams_across_replicas_and_out_of_the_store(light_models, empty_store):
    def replica(keys):
        environment = {"TCN_API_KEYS": keys, "TCN_STATE_URL": empty_store.url}
        return serving("serve", light_models / "last.onnx", env=os.environ | environment)

    with replica(f"{ALICE},{BOB}") as first, client_of(first, ALICE) as alice:
        alice.put(f"{STREAMS}/mine")
        alice.post(f"{STREAMS}/mine", json=CHUNK)
    with replica(f"{BOB}, {ALICE}") as second, client_of(second, ALICE) as alice:
        assert_unseen_by_bob(second, "mine")
        assert alice.post(f"{STREAMS}/mine", json=CHUNK).json()["offset"] == 2
    written = b"".join(file.read_bytes() for file in empty_store.log.parent.rglob("*.aof"))
    assert b"mine" in written
    assert b"0123456789" not in written


def test_the_stock_triton_client_sends_a_key(keyed):
    steps, headers = np.float32([[[0, 0, 9]]]), {"Authorization": f"Bearer {ALICE}"}
    with InferenceServerClient(keyed.url.removeprefix("http://")) as triton:
        assert triton.is_server_ready()
        assert ask(triton, "last", steps, headers=headers).argmax() == 2
        with refused(401, "expected one of this server's API keys"):
            ask(triton, "last", steps)


def test_a_browser_uses_its_key_on_the_docs_page_and_on_a_socket(keyed):
    with client_of(keyed, BOB) as client:
        client.put(f"{STREAMS}/page")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=system_program("chromium")).new_page()
        page.goto(f"{keyed.url}/docs")
        assert_a_key_can_try_a_prediction(page, BOB)
        script = """([path, key]) => new Promise(done => {
            const offers = ["tcn", "key." + encodeURIComponent(key)];
            const socket = new WebSocket(`ws://${location.host}${path}/ws`, offers);
            socket.onmessage = socket.onerror = event => done(event.data);
        })"""
        assert json.loads(page.evaluate(script, [f"{STREAMS}/page", BOB]))["stream"] == "page"


@pytest.mark.parametrize(
    ("headers", "words"),
    [
        ({"Host": "localhost:1"}, None),
        ({"Host": "[::1]:8000"}, None),
        ({"Host": "10.1.2.3"}, None),
        ({"Host": "Models.Example:443", "Origin": "https://models.example:443"}, None),
        ({"Host": "tcn.default.svc"}, None),
        ({"Origin": SITE}, None),
        ({"Host": "other.example", "Origin": "http://other.example"}, "--allow-host"),
        ({"Host": "localhost.other.example"}, "--allow-host"),
        ({"Host": "127.0.0.1.other.example"}, "--allow-host"),
        ({"Origin": "http://other.example", "Content-Type": "text/plain"}, "--allow-origin"),
        ({"Origin": "http://127.0.0.1:1"}, "--allow-origin"),
        ({"Origin": f"{SITE}.other.example"}, "--allow-origin"),
        ({"Origin": "null"}, "--allow-origin"),
    ],
    ids=str,
)
def test_without_keys_only_its_own_site_may_call(keyless, headers, words):
    with client_of(keyless) as client:
        response = client.post(PREDICT, json=BATCH, headers=headers)
        assert client.get("/readyz", headers=headers).is_success
    if words:
        assert_problem(response, 403, words)
    else:
        assert response.is_success


def test_cors_is_only_for_the_sites_that_were_named(keyless, keyed):
    for server, origin, allowed in [
        (keyless, SITE, SITE),
        (keyless, "https://other.example", None),
        (keyed, SITE, None),
    ]:
        with client_of(server, ALICE) as client:
            client.headers["Origin"] = origin
            asking = {"Access-Control-Request-Method": "PUT"}
            for response in (client.options(PREDICT, headers=asking), client.post(PREDICT)):
                assert response.headers.get("access-control-allow-origin") == allowed


def test_a_socket_on_any_other_path_is_a_404(keyless):
    with pytest.raises(InvalidStatus, match="404"), attach(keyless, "/static-offline-docs"):
        pass


@pytest.mark.parametrize("host", ["0.0.0.0", "::", ""])
def test_listening_beyond_loopback_takes_a_key_or_an_option(tmp_path, monkeypatch, host):
    monkeypatch.setattr("socket.create_server", opened := Mock())  # so nothing really listens
    assert "--allow-anonymous" in refusal("serve", tmp_path, "--host", host)
    assert not opened.called
    assert "no .onnx file" in refusal("serve", tmp_path, "--host", host, "--allow-anonymous")
    monkeypatch.setenv("TCN_API_KEYS", ALICE)
    assert "no .onnx file" in refusal("serve", tmp_path, "--host", host)


def test_unusable_keys_stop_it_and_are_not_shown(tmp_path, monkeypatch):
    file = tmp_path / "keys"
    for text, words in [("# none\n", "got none"), (f"{ALICE}\nhunter2\n", "line 2")]:
        file.write_text(text)
        said = refusal("serve", tmp_path, "--api-key-file", file)
        assert words in said
        assert "hunter2" not in said
    monkeypatch.setenv("TCN_API_KEYS", ",")
    assert "TCN_API_KEYS, entry 1" in refusal("serve", tmp_path)
