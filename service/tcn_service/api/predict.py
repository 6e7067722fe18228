"""The batch route."""

from fastapi import Request, Response

from tcn_model import Model
from tcn_model.arrays import Floats
from tcn_service.api.routing import (
    DirectRoute,
    ModelName,
    by_size,
    json_response,
    make_router,
    service_of,
)
from tcn_service.api.schemas import PredictReply, PredictRequest
from tcn_service.predictor import classify
from tcn_service.replies import answer, answer_by_step

router = make_router("Batches", DirectRoute)


@router.post("/v1/models/{name}/predict", response_model=PredictReply)
async def predict(request: Request, name: ModelName, body: PredictRequest) -> Response:
    """Classify whole sequences."""
    service = service_of(request)
    model = service.registry.get(name)
    size = request.scope["body_size"]
    sequences = await by_size(size, model.reader.read_sequences, body.sequences)
    answers = await classify(
        service.scheduler, model, sequences, is_abandoned=request.is_disconnected
    )
    return await by_size(size, _respond, name, model, answers, body.top_k)


def _respond(name: str, model: Model, answers: list[Floats], top_k: int | None) -> Response:
    word = answer_by_step if model.spec.readout == "per_step" else answer
    predictions = [word(model.classes, values, top_k) for values in answers]
    return json_response({"model": name, "version": model.version, "predictions": predictions})
