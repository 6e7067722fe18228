"""An offer of another protocol, which Java's client and `curl --http2` make, is declined."""

import json
from http.client import HTTPConnection

import pytest

from tests.processes import serving
from tests.service.operations.calls import CHUNK, STREAMS, head, plain_socket

OFFER = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}


@pytest.fixture(scope="module")
def server(light_models):
    with serving("serve", light_models) as running:
        yield running


@pytest.mark.parametrize("is_chunked", [False, True])
def test_the_body_is_read_and_the_connection_goes_on(server, is_chunked):
    def call(method, body):
        content = json.dumps(body).encode()
        connection.request(method, path, iter([content]) if is_chunked else content, OFFER)
        return json.load(connection.getresponse())

    connection, path = HTTPConnection("127.0.0.1", server.port), f"{STREAMS}/{is_chunked}"
    assert call("PUT", {"hop": 2})["hop"] == 2
    assert call("POST", {"steps": CHUNK["steps"] * 50_000})["offset"] == 50_000
    assert call("POST", CHUNK)["offset"] == 50_001
    connection.close()


def test_requests_that_come_in_one_read_are_each_answered_once(server):
    def request(connection):
        content = json.dumps({"sequences": [CHUNK["steps"]]}).encode()
        offer = f"\r\nupgrade: h2c\r\nconnection: {connection}\r\n\r\n".encode()
        return head("/v1/models/last/predict", len(content)).rstrip() + offer + content

    with plain_socket(server) as link, link.makefile("rb") as replies:
        link.sendall(request("upgrade") * 2 + request("close\r\nconnection: upgrade"))
        assert replies.read().count(b'"label":"c"') == 3
