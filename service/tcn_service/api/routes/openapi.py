"""Completes FastAPI's description with our errors, and with examples that suit the models."""

from typing import Any

import numpy as np
import orjson
from fastapi import Request, Response

from tcn_model import Model
from tcn_model.engine.probes import plausible_steps
from tcn_service.api.admission.access import HEALTH_PATHS, NOBODY
from tcn_service.api.errors import MEDIA_TYPE
from tcn_service.api.routing import DATA_FILE_TYPES, context_of, encode, json_response, service_of
from tcn_service.api.v2.protocol import BINARY_TYPE, JSON_LENGTH, is_in_protocol
from tcn_service.api.v2.schemas import ProtocolError
from tcn_service.api.wire.arrow import MEDIA_TYPE as ARROW
from tcn_service.api.wire.schemas import ProblemDetails

EXAMPLE_STREAM = "example"
_FILE = {"schema": {"type": "string", "format": "binary"}}
_JSON_LENGTH = {
    "description": "With binary tensors: how many bytes of the uncompressed body are its JSON.",
    "schema": {"type": "integer"},
}


async def description(request: Request) -> Response:
    """Serve the description. It names the models only to a caller who may use them."""
    service = service_of(request)
    needs_key = bool(service.settings.api_keys)
    is_stranger = needs_key and context_of(request).owner == NOBODY
    document = orjson.loads(encode(request.app.openapi()))  # a copy
    _complete(document, {} if is_stranger else dict(service.registry))
    if needs_key:
        _describe_keys(document)
    return json_response(document)


def _complete(document: dict[str, Any], models: dict[str, Model]) -> None:
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas |= {kind.__name__: kind.model_json_schema() for kind in (ProblemDetails, ProtocolError)}
    bodies = {name: example_bodies(model) for name, model in models.items()}
    examples = {
        "name": {name: {"value": name} for name in bodies},
        "version": {name: {"value": model.version} for name, model in models.items()},
    }

    for path, operations in document["paths"].items():
        for operation in operations.values():
            _describe_errors(operation, path)
            for parameter in operation.get("parameters", []):
                if parameter["name"] in examples:
                    parameter["examples"] = examples[parameter["name"]]
                elif parameter["name"] == "stream":
                    parameter["example"] = EXAMPLE_STREAM
            if "requestBody" in operation:
                _describe_bodies(operation, bodies)


def _describe_keys(document: dict[str, Any]) -> None:
    document["components"]["securitySchemes"] = {"apiKey": {"type": "http", "scheme": "bearer"}}
    for path in document["paths"].keys() - HEALTH_PATHS:
        for operation in document["paths"][path].values():
            operation["security"] = [{"apiKey": []}]


def _describe_errors(operation: dict[str, Any], path: str) -> None:
    media_type, kind = MEDIA_TYPE, ProblemDetails.__name__
    if is_in_protocol(path):
        media_type, kind = "application/json", ProtocolError.__name__
    content = {media_type: {"schema": {"$ref": f"#/components/schemas/{kind}"}}}
    operation["responses"].pop("422", None)
    operation["responses"]["4XX"] = {"description": "Refused", "content": content}
    operation["responses"]["503"] = {"description": "Unavailable for now", "content": content}


def _describe_bodies(operation: dict[str, Any], bodies: dict[str, dict[str, Any]]) -> None:
    kind = operation["operationId"].removesuffix("_with_version")
    content = operation["requestBody"]["content"]
    content["application/json"]["examples"] = {
        name: {"value": body[kind]} for name, body in bodies.items()
    }
    if kind in ("predict", "read_sequences"):
        content |= dict.fromkeys(DATA_FILE_TYPES, _FILE)
    elif kind == "append_to_many":
        content[ARROW] = operation["responses"]["200"]["content"][ARROW] = _FILE
    elif kind == "infer":
        reply = operation["responses"]["200"]
        content[BINARY_TYPE] = reply["content"][BINARY_TYPE] = _FILE
        operation["parameters"].append({"name": JSON_LENGTH, "in": "header", **_JSON_LENGTH})
        reply["headers"] = {JSON_LENGTH: _JSON_LENGTH}


def example_bodies(model: Model) -> dict[str, dict[str, Any]]:
    """Make up a request body for each operation, on the scale of the model's training data."""
    steps: Any = model.reader.to_wire(plausible_steps(model.spec, 3))
    if model.spec.channels:
        steps = [[float(f"{value:.3g}") for value in step] for step in steps]
    datatype = "FP32" if model.spec.channels else "BYTES"
    tensor = {"name": "sequences", "shape": [1, *np.shape(steps)], "datatype": datatype}
    return {
        "predict": {"sequences": [steps]},
        "read_sequences": {"sequences": [steps]},
        "open_stream": {"window": model.spec.window},
        "open_many": {"streams": [{"stream": EXAMPLE_STREAM}]},
        "append": {"steps": steps},
        "append_to_many": {"chunks": [{"stream": EXAMPLE_STREAM, "steps": steps}]},
        "infer": {"inputs": [tensor | {"data": [steps]}]},
    }
