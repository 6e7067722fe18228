"""The batch route."""

from fastapi import Request, Response
from numpy.lib.format import MAGIC_PREFIX

from tcn_model import Model
from tcn_model.arrays import Floats
from tcn_service.api.routing import (
    DataFile,
    DataFileRoute,
    ModelName,
    body_size,
    by_size,
    json_response,
    make_router,
    service_of,
)
from tcn_service.api.schemas import PredictReply, PredictRequest
from tcn_service.api.visit import make_room, visit_of
from tcn_service.limits import MOST_SEQUENCES, require_at_most
from tcn_service.predictor import classify
from tcn_service.replies import Reply, answer, answer_by_step
from tcn_service.tally import count_batch
from tcn_service.uploads import Batch, Unpacker, is_packed, read_file

router = make_router("Batches", DataFileRoute)


@router.post("/v1/models/{name}/predict", response_model=PredictReply)
async def predict(request: Request, name: ModelName, body: PredictRequest) -> Response:
    """Classify whole sequences.

    The body may also be any data file that `tcn predict` reads, under that file's content type.
    """
    service = service_of(request)
    model = service.registry.get(name)
    if isinstance(body, DataFile):
        batch = await _read_file(request, model, body.content)
        visit_of(request).grow(sum(steps.nbytes for steps in batch.sequences))
    else:
        batch = Batch(
            await by_size(body_size(request), model.reader.read_sequences, body.sequences)
        )

    count, steps = len(batch.sequences), sum(map(len, batch.sequences))
    require_at_most(MOST_SEQUENCES, count, "sequences")
    rows = steps if model.spec.readout == "per_step" else count
    size = make_room(request, steps, rows * len(model.classes))
    answers = await classify(
        service.scheduler, model, batch.sequences, batch.locate, request.is_disconnected
    )
    count_batch(name, model, answers)
    return await by_size(size, _respond, name, model, batch, answers, body.top_k)


async def _read_file(request: Request, model: Model, content: bytes) -> Batch:
    if is_packed(content):
        unpacker: Unpacker = request.scope["state"]["unpacker"]
        return await unpacker.read(model.spec, content)
    most_bytes = service_of(request).settings.max_body_bytes
    # Only an array's size tells how long it will take.
    size = len(content) if content.startswith(MAGIC_PREFIX) else most_bytes
    return await by_size(size, read_file, model.spec, content, most_bytes)


def _respond(
    name: str, model: Model, batch: Batch, answers: list[Floats], top_k: int | None
) -> Response:
    word = answer_by_step if model.spec.readout == "per_step" else answer
    predictions = [word(model, values, top_k) for values in answers]
    if batch.ids:
        predictions = [{"id": id_, **one} for id_, one in zip(batch.ids, predictions, strict=True)]
    reply: Reply = {"model": name, "version": model.version, "predictions": predictions}
    if batch.warnings:
        reply["warnings"] = batch.warnings
    return json_response(reply)
