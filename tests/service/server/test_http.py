"""HTTP/1.1 on one connection: framing, pipelining, closing, and offers of another protocol."""

import json
import re
import socket
from http.client import HTTPConnection

import pytest

from tests.processes import serving
from tests.service.calls import (
    BATCH,
    CHUNK,
    PREDICT,
    STREAMS,
    client_of,
    head,
    plain_socket,
)

# As Java's client and `curl --http2` make it.
OFFER = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}


@pytest.fixture(scope="module")
def server(light_models):
    with serving("serve", light_models) as running:
        yield running


@pytest.mark.parametrize("is_chunked", [False, True])
def test_after_an_offer_the_body_is_read_and_the_connection_goes_on(server, is_chunked):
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


def everything_said_to(server, *parts):
    """The server must close the connection for this to return."""
    with plain_socket(server) as link, link.makefile("rb") as replies:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        for part in parts:
            link.sendall(part)
        return replies.read()


def statuses(replies):
    return list(map(int, re.findall(rb"HTTP/1.1 (\d+)", replies)))


LAST = b"GET /healthz HTTP/1.1\r\nconnection: close\r\n\r\n"


@pytest.mark.parametrize("piece", [1, 7, 10**6])
def test_requests_sent_ahead_are_answered_in_order_however_they_are_cut(server, piece):
    path, chunk = f"{STREAMS}/ahead{piece}", json.dumps(CHUNK).encode()
    chunked = f"POST {path} HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n".encode()
    sent = b"".join(
        [
            f"PUT {path} HTTP/1.1\r\n\r\n".encode(),
            head(path, len(chunk)) + chunk,
            head("/nowhere", len(chunk)) + chunk,
            chunked + b"%x\r\n%b\r\n0\r\norigin: http://a.test\r\n\r\n" % (len(chunk), chunk),
            head(path, len(chunk)) + chunk,
            LAST,
        ]
    )
    replies = everything_said_to(
        server, *(sent[at : at + piece] for at in range(0, len(sent), piece))
    )
    assert statuses(replies) == [201, 200, 404, 200, 200, 200]
    assert re.findall(rb'"offset":(\d+)', replies) == [b"0", b"1", b"2", b"3"]


def test_a_large_body_that_is_refused_unread_leaves_the_connection_usable(server):
    replies = everything_said_to(server, head("/nowhere", 10**6), bytes(10**6), LAST)
    assert statuses(replies) == [404, 200]


def test_a_large_file_arrives_whole_and_its_head_alone_has_no_body(server):
    path = "/static-offline-docs/swagger-ui-bundle.js"
    with client_of(server) as client:
        length = int(client.head(path).headers["content-length"])
        assert len(client.get(path).content) == length > 10**6
        assert "date" in client.post(PREDICT, json=BATCH).headers


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /healthz HTTP/1.0\r\n\r\n", 200),
        (LAST + LAST, 200),
        (b"not HTTP\r\n\r\n", 400),
        (b"GET /\xff HTTP/1.1\r\n\r\n", 400),
        (b"CONNECT / HTTP/1.1\r\n\r\n", 400),
        (b"POST / HTTP/1.1\r\ncontent-length: 1\r\ntransfer-encoding: chunked\r\n\r\n", 400),
    ],
)
def test_the_last_reply_says_so_and_the_connection_closes(server, sent, status):
    replies = everything_said_to(server, sent)
    assert statuses(replies) == [status]
    assert b"connection: close\r\n" in replies
