"""The routes that say what is being served, and whether the server is well."""

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from tcn_model import Model
from tcn_service.api.routing import ModelName, make_router, service_of
from tcn_service.api.wire.schemas import Health, ModelInfo, ModelList
from tcn_service.problems import Overloaded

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
async def readiness(request: Request) -> Health:
    """At least one model is being served, and the server has not been told to stop."""
    require_ready(request)
    return Health(status="ok")


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(request: Request) -> Response:
    """For Prometheus: the totals of all this server's workers."""
    return Response(request.state.exposition.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def require_ready(request: Request) -> None:
    if service_of(request).is_stopping:
        raise Overloaded("this server is stopping; send new work to another")
    if not service_of(request).registry:
        raise Overloaded("this server has no model; its log says why each file isn't served")


def _describe(name: str, model: Model) -> ModelInfo:
    facts = model.spec.model_dump(include=set(ModelInfo.model_fields))
    return ModelInfo(name=name, version=model.version, provider=model.provider.name, **facts)
