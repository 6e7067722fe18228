"""Where the protocol's routes are, and which model a path names."""

from typing import Annotated

from fastapi import Path, Request

from tcn_model import Model
from tcn_service.api.routing import service_of
from tcn_service.problems import NotFound

TAG = "Open Inference Protocol"
ROOT = "/v2"
MODEL = ROOT + "/models/{name}"
MODEL_VERSION = MODEL + "/versions/{version}"

Version = Annotated[str, Path(description="The digest that the model's metadata lists.")]


def is_in_protocol(path: str) -> bool:
    return f"{path}/".startswith(f"{ROOT}/")


def find_model(request: Request, name: str, version: str | None) -> Model:
    model = service_of(request).registry.get(name)
    if version not in (None, model.version):
        raise NotFound(
            f"model {name!r} has no version {version!r:.80}; leave the version out, or ask for "
            f"{model.version!r}, the digest of its file"
        )
    return model
