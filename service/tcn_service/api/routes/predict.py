"""The batch route."""

from collections import defaultdict

from fastapi import Request, Response

from tcn_model import Model
from tcn_model.arrays import Floats
from tcn_service.api.admission.visit import make_room
from tcn_service.api.input_checks import check_input
from tcn_service.api.routes.reading import read_batch
from tcn_service.api.routing import (
    DataFile,
    DataFileRoute,
    ModelName,
    by_size,
    json_response,
    make_router,
    service_of,
)
from tcn_service.api.wire.schemas import PredictOptions, PredictReply, PredictRequest
from tcn_service.api.wire.uploads import Batch
from tcn_service.limits import MOST_EXPLAINED, require_at_most
from tcn_service.predictor import classify, explain, find_events, require_searchable
from tcn_service.replies import Reply, answer, answer_by_step
from tcn_service.telemetry.tally import count_batch, count_events

router = make_router("Batches", DataFileRoute)

_Extras = defaultdict[int, Reply]  # for some of the answers, their fields beside the verdict


@router.post("/v1/models/{name}/predict", response_model=PredictReply)
async def predict(request: Request, name: ModelName, body: PredictRequest) -> Response:
    """Classify whole sequences.

    The body may also be any data file that `tcn predict` reads, under that file's content type.
    The options then go in the query, each as JSON: `?top_k=1&explain=true`.
    """
    service = service_of(request)
    model = service.registry.get(name)
    options = body.options if isinstance(body, DataFile) else body
    batch = await read_batch(request, model, body)

    scheduler, sequences, is_abandoned = service.scheduler, batch.sequences, request.is_disconnected
    count, steps = len(sequences), sum(map(len, sequences))
    rows = steps if model.spec.readout == "per_step" else count
    if search := model.choose_event_search(options):
        require_searchable(search, sequences)
        rows = max(rows, search.points(sequences))
    if options.explain:
        require_at_most(MOST_EXPLAINED, count, "sequences to explain")
    size = make_room(request, steps, rows * len(model.classes))

    answers = await classify(scheduler, model, sequences, batch.locate, is_abandoned)
    extras: _Extras = defaultdict(dict)
    if options.explain:
        questions = model.explainer.questions(sequences, answers, options.focus, batch.locate)
        for index, why in enumerate(await explain(scheduler, model, questions, is_abandoned)):
            extras[index]["explanation"] = why.to_wire()
    if search:
        found = await find_events(scheduler, search, sequences, answers, is_abandoned)
        for index, events in enumerate(found):
            extras[index]["events"] = events
            count_events(name, events)
    sample_rate = options.sample_rate or batch.sample_rate
    for index, warnings in (await check_input(name, model, sequences, sample_rate)).items():
        extras[index]["warnings"] = warnings
    count_batch(name, model, answers, options.min_confidence)
    return await by_size(size, _respond, name, model, batch, answers, extras, options)


def _respond(
    name: str,
    model: Model,
    batch: Batch,
    answers: list[Floats],
    extras: _Extras,
    options: PredictOptions,
) -> Response:
    word = answer_by_step if model.spec.readout == "per_step" else answer
    predictions = [word(model, values, options.top_k, options.min_confidence) for values in answers]
    for index, fields in extras.items():
        predictions[index] |= fields
    if batch.ids:
        predictions = [{"id": id_, **one} for id_, one in zip(batch.ids, predictions, strict=True)]
    reply: Reply = {"model": name, "version": model.version, "predictions": predictions}
    if batch.warnings:
        reply["warnings"] = batch.warnings
    return json_response(reply)
