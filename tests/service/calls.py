import json
import socket
import time

import httpx
from prometheus_client.parser import text_string_to_metric_families
from websockets.sync.client import connect

PREDICT = "/v1/models/last/predict"
STREAMS = "/v1/models/last/streams"
BATCH = {"sequences": [[[9, 0, 0]]]}
CHUNK = {"steps": [[0, 0, 9]]}


def client_of(server, key=None):
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    return httpx.Client(base_url=server.url, headers=headers, timeout=60)


def attach(server, path, **options):
    return connect(f"{server.url.replace('http', 'ws')}{path}/ws", **options)


def plain_socket(server):
    """With a small buffer, so that what it doesn't read stays with the server."""
    link = socket.socket()
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    link.settimeout(30)
    link.connect(("127.0.0.1", server.port))
    return link


def head(path, length):
    return f"POST {path} HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-length: {length}\r\n\r\n".encode()


def post(link, path, body):
    content = json.dumps(body).encode()
    link.sendall(head(path, len(content)) + content)


def samples(client):
    text = client.get("/metrics").raise_for_status().text
    return [one for family in text_string_to_metric_families(text) for one in family.samples]


def metric(client, name, **labels):
    found = [one for one in samples(client) if one.name == name]
    return sum(one.value for one in found if labels.items() <= one.labels.items())


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


def log_lines(server):
    """Whatever follows the announcement must be JSON."""
    after = server.log.read_text().partition("Serving on")[2]
    return [json.loads(line) for line in after.split("\n")[1:-1]]
