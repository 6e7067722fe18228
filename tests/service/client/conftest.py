import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat
from urllib.parse import urlsplit

import httpx
import pytest

from tcn_service.client import Client


@pytest.fixture
def client(server):
    with Client(server.url) as opened:
        yield opened


class FaultyRelay(BaseHTTPRequestHandler):
    """Stands before the real server, and gives each request the next of `faults`."""

    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.headers["Content-Type"], body))
        fault = next(self.server.faults, None)
        if fault == "lose the request":
            return
        reply = httpx.Response(502, html="<h1>Bad Gateway</h1>")
        if fault == "too many":
            reply = httpx.Response(429)
        elif fault != "bad gateway":
            headers = {"Content-Type": self.headers.get("Content-Type", "")}
            path = urlsplit(self.path)._replace(scheme="", netloc="").geturl()  # as a proxy, too
            reply = self.server.real.request(self.command, path, content=body, headers=headers)
        if fault == "hold the reply":
            self.server.holding.set()
            self.rfile.read(1)  # until the client goes away
        elif fault != "lose the reply":
            self.send_response_only(reply.status_code)
            self.send_header("Content-Type", reply.headers.get("Content-Type", ""))
            if fault == "too many":
                self.send_header("Retry-After", "1")
            self.send_header("Content-Length", len(reply.content))
            self.end_headers()
            self.wfile.write(reply.content)

    do_GET = do_PUT = do_POST = do_DELETE = relay


class RelayServer(ThreadingHTTPServer):
    tls = None

    def get_request(self):
        connection, address = super().get_request()
        if self.tls:
            connection = self.tls.wrap_socket(connection, server_side=True)
        return connection, address


@pytest.fixture
def network(server):
    with (
        RelayServer(("127.0.0.1", 0), FaultyRelay) as relay,
        httpx.Client(base_url=server.url, timeout=60) as relay.real,
    ):
        relay.faults, relay.seen, relay.holding = repeat(None), [], threading.Event()
        relay.url = f"http://127.0.0.1:{relay.server_port}"
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        yield relay
        relay.shutdown()
