import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import repeat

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
            headers = {"Content-Type": self.headers["Content-Type"]}
            reply = self.server.real.request(self.command, self.path, content=body, headers=headers)
        if fault != "lose the reply":
            self.send_response_only(reply.status_code)
            self.send_header("Content-Type", reply.headers.get("Content-Type", ""))
            self.end_headers()
            self.wfile.write(reply.content)

    do_GET = do_PUT = do_POST = do_DELETE = relay


@pytest.fixture
def network(server):
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), FaultyRelay) as relay,
        httpx.Client(base_url=server.url, timeout=60) as relay.real,
    ):
        relay.faults, relay.seen = repeat(None), []
        relay.url = f"http://127.0.0.1:{relay.server_port}"
        threading.Thread(target=relay.serve_forever, args=[0.01]).start()
        yield relay
        relay.shutdown()
