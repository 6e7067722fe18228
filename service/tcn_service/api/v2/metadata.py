"""Answers the protocol's routes for health, and for what is being served."""

import json
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, Request
from fastapi.types import DecoratedCallable

from tcn_model import Model
from tcn_model.spec import ModelSpec
from tcn_service.api.routes.status import require_ready
from tcn_service.api.routing import ModelName, make_router, service_of
from tcn_service.api.v2.protocol import MODEL, MODEL_VERSION, ROOT, TAG, Version, find_model
from tcn_service.api.v2.schemas import (
    ConfigParameter,
    IndexEntry,
    InputConfig,
    ModelConfig,
    ModelMetadata,
    ModelReady,
    ServerLive,
    ServerMetadata,
    ServerReady,
    TensorConfig,
    TensorMetadata,
)
from tcn_service.limits import MOST_SEQUENCES

router = make_router(TAG)

_PLATFORM = "onnx_onnxv1"
_EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration", "sequence"]


async def _named_model(request: Request, name: ModelName) -> Model:
    return find_model(request, name, request.path_params.get("version"))


async def _describe_version(version: Version) -> None:
    """Puts `version` in the description of a route whose endpoint also serves a path without."""


NamedModel = Annotated[Model, Depends(_named_model)]


def _with_version(suffix: str, name: str) -> Callable[[DecoratedCallable], DecoratedCallable]:
    path, name = MODEL_VERSION + suffix, f"{name}_with_version"
    return router.get(path, name=name, dependencies=[Depends(_describe_version)])


@router.get(f"{ROOT}/", include_in_schema=False)  # clients follow no redirect
@router.get(ROOT)
async def server_metadata(request: Request) -> ServerMetadata:
    """The server's name and version, and the protocol's extensions that it has."""
    app = request.app
    return ServerMetadata(name=app.title, version=app.version, extensions=_EXTENSIONS)


@router.get(f"{ROOT}/health/live")
async def server_live() -> ServerLive:
    """The process is answering."""
    return ServerLive(live=True)


@router.get(f"{ROOT}/health/ready")
async def server_ready(request: Request) -> ServerReady:
    """At least one model is being served, and the server has not been told to stop."""
    require_ready(request)
    return ServerReady(ready=True)


@router.post(f"{ROOT}/repository/index")
async def repository_index(request: Request) -> list[IndexEntry]:
    """Every model that is being served."""
    registry = service_of(request).registry
    return [IndexEntry(name=name, version=model.version, state="READY") for name, model in registry]


@_with_version("/ready", "model_ready")
@router.get(f"{MODEL}/ready")
async def model_ready(name: ModelName, _: NamedModel) -> ModelReady:
    """A model that is being served is ready; any other is a 404."""
    return ModelReady(name=name, ready=True)


@_with_version("", "model_metadata")
@router.get(MODEL)
async def model_metadata(name: ModelName, model: NamedModel) -> ModelMetadata:
    """The tensors that a model takes and answers. `lengths` is optional."""
    *inputs, output = _tensors(model.spec)
    return ModelMetadata(
        name=name, versions=[model.version], platform=_PLATFORM, inputs=inputs, outputs=[output]
    )


@_with_version("/config", "model_config")
@router.get(f"{MODEL}/config")
async def model_config(name: ModelName, model: NamedModel) -> ModelConfig:
    """The tensors as Triton's configuration has them, and the names along their axes."""
    sequences, lengths, output = map(_as_config, _tensors(model.spec))
    names = model.spec.model_dump(include={"classes", "channels", "vocabulary"}, exclude_none=True)
    return ModelConfig(
        name=name,
        platform=_PLATFORM,
        max_batch_size=MOST_SEQUENCES,
        input=[InputConfig(**sequences, optional=False), InputConfig(**lengths, optional=True)],
        output=[TensorConfig(**output)],
        parameters={key: ConfigParameter(string_value=json.dumps(names[key])) for key in names},
    )


def _tensors(spec: ModelSpec) -> list[TensorMetadata]:
    step = [len(spec.channels)] if spec.channels else []
    time = [-1] if spec.readout == "per_step" else []
    return [
        TensorMetadata(
            name="sequences", datatype="FP32" if step else "BYTES", shape=[-1, -1, *step]
        ),
        # Triton requires an axis after the batch's, in every tensor.
        TensorMetadata(name="lengths", datatype="INT64", shape=[-1, 1]),
        TensorMetadata(name="probabilities", datatype="FP32", shape=[-1, *time, len(spec.classes)]),
    ]


def _as_config(tensor: TensorMetadata) -> dict[str, Any]:
    data_type = "TYPE_STRING" if tensor.datatype == "BYTES" else f"TYPE_{tensor.datatype}"
    return {"name": tensor.name, "data_type": data_type, "dims": tensor.shape[1:]}
