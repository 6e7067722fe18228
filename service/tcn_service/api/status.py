"""What is being served, and whether the server is well."""

from fastapi import Request

from tcn_model import Model
from tcn_service.api.routing import ModelName, make_router, service_of
from tcn_service.api.schemas import Health, ModelInfo, ModelList

router = make_router("Status")


@router.get("/v1/models")
async def list_models(request: Request) -> ModelList:
    """Every model that is being served."""
    return ModelList(models=[_describe(*entry) for entry in service_of(request).registry])


@router.get("/v1/models/{name}")
async def read_model(request: Request, name: ModelName) -> ModelInfo:
    """What a model takes and answers, and where it runs."""
    return _describe(name, service_of(request).registry.get(name))


@router.get("/healthz")
async def health() -> Health:
    """The process is answering."""
    return Health(status="ok")


@router.get("/readyz")
async def readiness() -> Health:
    """Every model has loaded and passed its check. The server listens only once they have."""
    return Health(status="ok")


def _describe(name: str, model: Model) -> ModelInfo:
    facts = model.spec.model_dump(include=set(ModelInfo.model_fields))
    return ModelInfo(name=name, version=model.version, provider=model.provider.name, **facts)
