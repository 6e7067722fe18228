"""Requests and frames as the bytes that go on the wire, so that a load writes each only once."""

import json
import os
import struct
from itertools import cycle

import numpy as np

from benchmarks.servers import LOOPBACK


def to_json(body: object) -> bytes:
    return json.dumps(body, separators=(",", ":"), default=np.ndarray.tolist).encode()


def request(method: str, path: str, body: object = None, **headers: object) -> bytes:
    """A body that isn't bytes goes as JSON. Write a header's hyphens as underscores."""
    content = b"" if body is None else body if isinstance(body, bytes) else to_json(body)
    usual = {"host": LOOPBACK, "content_type": "application/json", "content_length": len(content)}
    lines = [f"{name.replace('_', '-')}: {value}\r\n" for name, value in (usual | headers).items()]
    return f"{method} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + content


def inference(
    model: str, name: str, values: np.ndarray, binary: bool = False, **parameters: object
) -> bytes:
    """An Open Inference Protocol request for one tensor, as tritonclient writes it."""
    tensor = {"name": name, "shape": values.shape, "datatype": "FP32"}
    body, path = {"inputs": [tensor], "parameters": parameters}, f"/v2/models/{model}/infer"
    if not binary:
        tensor["data"] = values.ravel()
        return request("POST", path, body)
    content = values.astype("<f4").tobytes()
    tensor["parameters"] = {"binary_data_size": len(content)}
    parameters["binary_data_output"] = True
    text = to_json(body)
    return request(
        "POST",
        path,
        text + content,
        content_type="application/octet-stream",
        inference_header_content_length=len(text),
    )


def upgrade(path: str) -> bytes:
    key = "A" * 22 + "=="  # any 16 bytes
    headers = {"sec_websocket_key": key, "sec_websocket_version": 13}
    return request("GET", path, connection="upgrade", upgrade="websocket", **headers)


def frame(body: object) -> bytes:
    """A client's WebSocket frame: binary for bytes, and otherwise JSON text."""
    first, content = (0x82, body) if isinstance(body, bytes) else (0x81, to_json(body))
    if len(content) < 126:
        head = struct.pack("!BB", first, 0x80 | len(content))
    elif len(content) < 2**16:
        head = struct.pack("!BBH", first, 0x80 | 126, len(content))
    else:
        head = struct.pack("!BBQ", first, 0x80 | 127, len(content))
    mask = os.urandom(4)
    return head + mask + bytes(a ^ b for a, b in zip(content, cycle(mask)))
