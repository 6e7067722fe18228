"""The batch route."""

from collections.abc import Callable
from dataclasses import dataclass

from fastapi import Request, Response
from numpy.lib.format import MAGIC_PREFIX

from tcn_model import Model
from tcn_model.arrays import Floats, Steps
from tcn_model.data.files import read_content
from tcn_model.data.guide import Guide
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

router = make_router("Batches", DataFileRoute)


@dataclass(frozen=True)
class _Batch:
    sequences: list[Steps]
    locate: Callable[[int], str] = "sequences[{}]".format
    ids: list[str] | None = None
    warnings: tuple[str, ...] = ()


@router.post("/v1/models/{name}/predict", response_model=PredictReply)
async def predict(request: Request, name: ModelName, body: PredictRequest) -> Response:
    """Classify whole sequences.

    The body may also be any data file that `tcn predict` reads, under that file's content type.
    """
    service = service_of(request)
    model = service.registry.get(name)
    if isinstance(body, DataFile):
        most_bytes = service.settings.max_body_bytes
        # Only an array's size tells how long it will take; any other file may be packed.
        size = len(body.content) if body.content.startswith(MAGIC_PREFIX) else most_bytes
        batch = await by_size(size, _read_file, model, body.content, most_bytes)
        visit_of(request).grow(sum(steps.nbytes for steps in batch.sequences))
    else:
        batch = _Batch(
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


def _read_file(model: Model, content: bytes, most_bytes: int) -> _Batch:
    guide = Guide(with_labels=False).for_model(model.spec)
    dataset = read_content("the body", content, guide, most_bytes)
    sequences = dataset.as_input_of(model.spec)
    return _Batch(sequences, lambda index: dataset.locate(index, 0), dataset.ids, dataset.warnings)


def _respond(
    name: str, model: Model, batch: _Batch, answers: list[Floats], top_k: int | None
) -> Response:
    word = answer_by_step if model.spec.readout == "per_step" else answer
    predictions = [word(model, values, top_k) for values in answers]
    if batch.ids:
        predictions = [{"id": id_, **one} for id_, one in zip(batch.ids, predictions, strict=True)]
    reply: Reply = {"model": name, "version": model.version, "predictions": predictions}
    if batch.warnings:
        reply["warnings"] = batch.warnings
    return json_response(reply)
