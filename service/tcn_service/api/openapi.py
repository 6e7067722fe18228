"""Completes FastAPI's description with our errors, and with examples that suit the models."""

from typing import Any

from tcn_model import Model
from tcn_model.runtime.selfcheck import plausible_steps
from tcn_service.api.errors import MEDIA_TYPE
from tcn_service.api.routing import DATA_FILE_TYPES
from tcn_service.api.schemas import ProblemDetails
from tcn_service.registry import Registry

EXAMPLE_STREAM = "example"


def complete(document: dict[str, Any], registry: Registry) -> dict[str, Any]:
    schemas = document["components"]["schemas"]
    del schemas["HTTPValidationError"], schemas["ValidationError"]
    schemas["ProblemDetails"] = ProblemDetails.model_json_schema()
    problem = {MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDetails"}}}
    bodies = {name: example_bodies(model) for name, model in registry}

    for operation in (found for path in document["paths"].values() for found in path.values()):
        if operation["responses"].pop("422", None):
            operation["responses"]["4XX"] = {"description": "Refused", "content": problem}
            operation["responses"]["503"] = {"description": "Overloaded", "content": problem}
        for parameter in operation.get("parameters", []):
            if parameter["name"] == "name":
                parameter["examples"] = {name: {"value": name} for name in bodies}
            elif parameter["name"] == "stream":
                parameter["example"] = EXAMPLE_STREAM
        if "requestBody" in operation:
            operation["requestBody"]["content"]["application/json"]["examples"] = {
                name: {"value": body[operation["operationId"]]} for name, body in bodies.items()
            }
        if operation["operationId"] == "predict":
            file = {"schema": {"type": "string", "format": "binary"}}
            operation["requestBody"]["content"] |= dict.fromkeys(DATA_FILE_TYPES, file)
    return document


def example_bodies(model: Model) -> dict[str, dict[str, Any]]:
    """A request body for each operation, made up on the scale of the model's training data."""
    steps: Any = model.reader.to_wire(plausible_steps(model.spec, 3))
    if model.spec.channels:
        steps = [[float(f"{value:.3g}") for value in step] for step in steps]
    return {
        "predict": {"sequences": [steps]},
        "open_stream": {"window": model.spec.window},
        "append": {"steps": steps},
        "append_to_many": {"chunks": [{"stream": EXAMPLE_STREAM, "steps": steps}]},
    }
